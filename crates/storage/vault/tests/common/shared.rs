//! Instances that share a vault in memory, each through a server that a test can make misbehave.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::{Observed, StoreLock};
use veilram_vault::server::*;
use veilram_vault::{MemoryHeadStore, Secret, Settings, Vault};

use super::Rig;

type Hook<T> = Mutex<Option<Box<dyn FnMut(&mut T) + Send>>>;
type Gate = Box<dyn FnMut(&str) -> Result<()> + Send>;

pub struct FaultyServer {
    pub connection: Mutex<Arc<HubConnection>>,
    /// Hears the name of each request, and may fail it or do other things first.
    pub before: Mutex<Option<Gate>>,
    pub on_news: Hook<LogReply>,
    pub on_slots: Hook<[u8]>,
    /// Sends each append and commit twice, as after a lost answer.
    pub repeats: Mutex<bool>,
}

pub struct Instance {
    pub vault: Vault,
    pub server: Arc<FaultyServer>,
}

impl Rig {
    pub fn hub(&self) -> Arc<Hub> {
        let store = Observed::wrap(self.store.clone(), self.recorder.clone());
        Hub::with_clock(store, Duration::from_secs(60), self.clock()).unwrap()
    }

    /// On a machine of its own.
    pub fn join(&mut self, hub: &Arc<Hub>, takeover_timeout: Duration) -> Result<Instance> {
        self.join_with(hub, takeover_timeout, Arc::default())
    }

    pub fn join_with(
        &mut self,
        hub: &Arc<Hub>,
        takeover_timeout: Duration,
        heads: Arc<MemoryHeadStore>,
    ) -> Result<Instance> {
        let (server, settings) = self.connect(hub, takeover_timeout, heads);
        let vault = Vault::open(server.clone(), Secret::Password(b"password"), settings)?;
        Ok(Instance { vault, server })
    }

    /// Makes no request yet.
    pub fn connect(
        &mut self,
        hub: &Arc<Hub>,
        takeover_timeout: Duration,
        heads: Arc<MemoryHeadStore>,
    ) -> (Arc<FaultyServer>, Settings) {
        self.heads = heads;
        let connection = Mutex::new(Arc::new(hub.connect(SessionId(self.random.word().into()))));
        let (before, on_news, on_slots, repeats) = Default::default();
        let server = Arc::new(FaultyServer { connection, before, on_news, on_slots, repeats });
        let mut settings = self.settings();
        settings.takeover_timeout = takeover_timeout;
        (server, settings)
    }
}

impl FaultyServer {
    /// Runs `act` once, before the request called `name` that comes after `skipped` others of it.
    pub fn stall(&self, name: &'static str, skipped: usize, act: impl FnOnce() + Send + 'static) {
        let (mut act, mut seen) = (Some(act), 0);
        *self.before.lock() = Some(Box::new(move |request| {
            seen += usize::from(request == name);
            act.take_if(|_| seen > skipped).into_iter().for_each(|act| act());
            Ok(())
        }));
    }

    /// Fails every request from the first for which `is_fatal` holds.
    pub fn die(&self, mut is_fatal: impl FnMut(&str) -> bool + Send + 'static) {
        let mut is_dead = false;
        *self.before.lock() = Some(Box::new(move |request| {
            is_dead = is_dead || is_fatal(request);
            if is_dead { Err(Error::new(ErrorKind::Unreachable, "injected fault")) } else { Ok(()) }
        }));
    }

    pub fn switch_to(&self, hub: &Arc<Hub>) {
        let session = self.session().unwrap();
        *self.connection.lock() = Arc::new(hub.connect(session));
    }

    fn connection(&self, request: &str) -> Result<Arc<HubConnection>> {
        self.before.lock().as_mut().map_or(Ok(()), |hook| hook(request))?;
        Ok(self.connection.lock().clone())
    }

    fn news(&self, mut news: LogReply) -> LogReply {
        self.on_news.lock().iter_mut().for_each(|hook| hook(&mut news));
        news
    }

    fn slots(&self, bytes: &mut [u8]) {
        self.on_slots.lock().iter_mut().for_each(|hook| hook(bytes));
    }
}

impl VaultServer for FaultyServer {
    fn session(&self) -> Option<SessionId> {
        self.connection.lock().session()
    }

    fn acquire_lock(&self, _: Duration) -> Result<Box<dyn StoreLock>> {
        Ok(Box::new(()))
    }

    fn is_alone(&self) -> bool {
        false
    }

    fn has_ended(&self, session: SessionId) -> bool {
        self.connection("has_ended").is_ok_and(|connection| connection.has_ended(session))
    }

    fn root(&self) -> Result<Vec<u8>> {
        self.connection("root")?.root()
    }

    fn check_vacant(&self) -> Result<()> {
        self.connection("check_vacant")?.check_vacant()
    }

    fn commit(&self, expected: Option<&[u8]>, root: &[u8]) -> Result<bool> {
        if *self.repeats.lock() {
            self.connection("commit")?.commit(expected, root)?;
        }
        self.connection("commit")?.commit(expected, root)
    }

    fn append(&self, at: Cursor, entries: &[u8]) -> Result<LogReply> {
        if *self.repeats.lock() {
            self.connection("append")?.append(at, entries)?;
        }
        Ok(self.news(self.connection("append")?.append(at, entries)?))
    }

    fn follow(&self, at: Cursor, wait: Duration) -> Result<LogReply> {
        Ok(self.news(self.connection("follow")?.follow(at, wait)?))
    }

    fn cut(&self, at: Cursor, torn: Checksum) -> Result<()> {
        self.connection("cut")?.cut(at, torn)
    }

    fn probe(&self, fetches: &mut [Fetch<'_>]) -> Result<()> {
        self.connection("probe")?.probe(fetches)?;
        fetches.iter_mut().for_each(|fetch| self.slots(fetch.buffer));
        Ok(())
    }

    fn prefers_sums(&self) -> bool {
        true
    }

    fn probe_sums(&self, slots: &[(Object, u64)], counts: &[u8], sums: &mut [u8]) -> Result<()> {
        self.connection("sums")?.probe_sums(slots, counts, sums).map(|()| self.slots(sums))
    }

    fn write(&self, object: Object, bytes: &[u8]) -> Result<()> {
        self.connection("write")?.write(object, bytes)
    }

    fn persist(&self, _: &[Object]) -> Result<()> {
        Ok(())
    }

    fn size(&self, object: Object) -> Result<u64> {
        self.connection("size")?.size(object)
    }

    fn groups(&self) -> Result<Vec<Group>> {
        self.connection("groups")?.groups()
    }

    fn remove(&self, group: Group) -> Result<()> {
        self.connection("remove")?.remove(group)
    }
}
