//! Instances that share a vault in memory, each through a server that a test can meddle with.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::{Observed, Turn};
use veilram_vault::server::*;
use veilram_vault::{MemoryMemo, Secret, Vault};

use super::Rig;

type Hook<T> = Mutex<Option<Box<dyn FnMut(&mut T) + Send>>>;
type Gate = Box<dyn FnMut(&str) -> Result<()> + Send>;

pub struct Meddler {
    pub seat: Mutex<Arc<Seat>>,
    /// Hears the name of each request, and may fail it or do other things first.
    pub before: Mutex<Option<Gate>>,
    pub on_news: Hook<News>,
    pub on_slots: Hook<[u8]>,
    /// Sends each append and commit twice, as after a lost answer.
    pub repeats: Mutex<bool>,
}

pub struct Instance {
    pub vault: Vault,
    pub server: Arc<Meddler>,
}

impl Rig {
    pub fn hub(&self) -> Arc<Hub> {
        let store = Observed::wrap(self.store.clone(), self.recorder.clone());
        Hub::new(store, Duration::from_secs(60)).unwrap()
    }

    /// On a machine of its own.
    pub fn join(&mut self, hub: &Arc<Hub>, patience: Duration) -> Result<Instance> {
        self.join_with(hub, patience, Arc::default())
    }

    pub fn join_with(
        &mut self,
        hub: &Arc<Hub>,
        patience: Duration,
        memo: Arc<MemoryMemo>,
    ) -> Result<Instance> {
        self.memo = memo;
        let seat = Mutex::new(Arc::new(hub.seat(self.random.word().into())));
        let (before, on_news, on_slots, repeats) = Default::default();
        let server = Arc::new(Meddler { seat, before, on_news, on_slots, repeats });
        let mut settings = self.settings();
        settings.patience = patience;
        let vault = Vault::open(server.clone(), Secret::Password(b"password"), settings)?;
        Ok(Instance { vault, server })
    }
}

impl Meddler {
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
        *self.seat.lock() = Arc::new(hub.seat(session));
    }

    fn seat(&self, request: &str) -> Result<Arc<Seat>> {
        self.before.lock().as_mut().map_or(Ok(()), |hook| hook(request))?;
        Ok(self.seat.lock().clone())
    }

    fn news(&self, mut news: News) -> News {
        self.on_news.lock().iter_mut().for_each(|hook| hook(&mut news));
        news
    }

    fn slots(&self, bytes: &mut [u8]) {
        self.on_slots.lock().iter_mut().for_each(|hook| hook(bytes));
    }
}

impl VaultServer for Meddler {
    fn session(&self) -> Option<Session> {
        self.seat.lock().session()
    }

    fn take_turn(&self, _: Duration) -> Result<Box<dyn Turn>> {
        Ok(Box::new(()))
    }

    fn is_alone(&self) -> bool {
        false
    }

    fn has_ended(&self, session: Session) -> bool {
        self.seat("has_ended").is_ok_and(|seat| seat.has_ended(session))
    }

    fn root(&self) -> Result<Vec<u8>> {
        self.seat("root")?.root()
    }

    fn check_vacant(&self) -> Result<()> {
        self.seat("check_vacant")?.check_vacant()
    }

    fn commit(&self, expected: Option<&[u8]>, root: &[u8]) -> Result<bool> {
        if *self.repeats.lock() {
            self.seat("commit")?.commit(expected, root)?;
        }
        self.seat("commit")?.commit(expected, root)
    }

    fn append(&self, at: Cursor, entries: &[u8]) -> Result<News> {
        if *self.repeats.lock() {
            self.seat("append")?.append(at, entries)?;
        }
        Ok(self.news(self.seat("append")?.append(at, entries)?))
    }

    fn follow(&self, at: Cursor, wait: Duration) -> Result<News> {
        Ok(self.news(self.seat("follow")?.follow(at, wait / 20)?))
    }

    fn cut(&self, at: Cursor, torn: Checksum) -> Result<()> {
        self.seat("cut")?.cut(at, torn)
    }

    fn probe(&self, fetches: &mut [Fetch<'_>]) -> Result<()> {
        self.seat("probe")?.probe(fetches)?;
        fetches.iter_mut().for_each(|fetch| self.slots(fetch.buffer));
        Ok(())
    }

    fn prefers_sums(&self) -> bool {
        true
    }

    fn probe_sums(&self, slots: &[(Object, u64)], size: usize, sums: &mut [u8]) -> Result<()> {
        self.seat("sums")?.probe_sums(slots, size, sums).map(|()| self.slots(sums))
    }

    fn write(&self, object: Object, bytes: &[u8]) -> Result<()> {
        self.seat("write")?.write(object, bytes)
    }

    fn persist(&self, _: &[Object]) -> Result<()> {
        Ok(())
    }

    fn size(&self, object: Object) -> Result<u64> {
        self.seat("size")?.size(object)
    }

    fn groups(&self) -> Result<Vec<Group>> {
        self.seat("groups")?.groups()
    }

    fn remove(&self, group: Group) -> Result<()> {
        self.seat("remove")?.remove(group)
    }
}
