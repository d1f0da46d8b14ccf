//! The handle on a vault: unlocking it, and keeping an engine running on it.
//!
//! On a folder, an instance keeps its turn, and with it its caches, until another asks for it. It then closes
//! its engine between two accesses, and opens a new one when its own turn comes again.
//! On a shared vault it needs a new engine only after a failure, or when it was left behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use veilram_crypto::{Entropy, Key};
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Turn;

use crate::batch::Batch;
use crate::context::{Context, Settings, vault_id};
use crate::engine::{Engine, Load, make_room};
use crate::geometry::{Geometry, Shape};
use crate::manifest::Manifest;
use crate::record::BlockId;
use crate::recovery::RecoveryKey;
use crate::root::{KeySlot, Root};
use crate::schedule::Timeline;
use crate::server::VaultServer;

const POLL: Duration = Duration::from_millis(20);
/// A busy instance keeps its turn this long, since a hand-over costs a checkpoint.
const TIME_SLICE: Duration = Duration::from_secs(1);

/// How often one call starts a new engine because the other instances left the last behind.
const RESTARTS: usize = 32;

/// What opens a vault.
#[derive(Clone, Copy)]
pub enum Secret<'a> {
    /// Its password.
    Password(&'a [u8]),
    /// The content of its recovery file.
    Recovery(&'a RecoveryKey),
}

/// An oblivious store of blocks, for any number of threads.
pub struct Vault {
    inner: Arc<Inner>,
    watcher: Option<JoinHandle<()>>,
    block_size: u64,
}

struct Inner {
    context: Arc<Context>,
    /// Accesses share it. Whoever changes `turn` holds it alone.
    engine: RwLock<Option<Engine>>,
    turn: Mutex<Option<(Box<dyn Turn>, Instant)>>,
    uses: AtomicU64,
    is_dropped: AtomicBool,
}

impl Vault {
    /// Makes an empty vault. Its period follows from the shape and the memory budget.
    pub fn create(
        server: Arc<dyn VaultServer>,
        password: &[u8],
        shape: Shape,
        settings: Settings,
    ) -> Result<Self> {
        let geometry = Geometry::choose(shape, settings.ram)?;
        server.check_vacant()?;
        let master = Key::from_bytes(settings.entropy.bytes());
        let slot = KeySlot::new(&master, password, &settings)?;
        let timeline = Timeline::new(geometry, shape.capacity, 0, 0);
        let manifest = Manifest::empty(settings.entropy.bytes(), timeline);
        let vault = Self::new(Context::new(server, settings, master), shape.block_size)?;
        let root = |context: &Arc<Context>| Root::seal(context, &slot, &manifest);
        match vault.at_rest(|context| context.server.commit(None, &root(context)))? {
            true => crate::place::note_created(vault.context()).map(|()| vault),
            false => Err(Error::new(ErrorKind::AlreadyExists, "there is a vault there already")),
        }
    }

    /// Checks the secret. The vault's logs are read and verified at the first use.
    pub fn open(
        server: Arc<dyn VaultServer>,
        secret: Secret<'_>,
        settings: Settings,
    ) -> Result<Self> {
        let root = Root::parse_either(&server.root()?)?;
        let master = match secret {
            Secret::Password(password) => root.slot.unlock(password)?,
            Secret::Recovery(key) if vault_id(&key.0) == root.vault_id => key.0.clone(),
            Secret::Recovery(_) => {
                return Err(Error::new(
                    ErrorKind::Unauthorized,
                    "that recovery file is another vault's",
                ));
            }
        };
        let context = Context::new(server, settings, master);
        let block_size = root.manifest(&context)?.timeline.geometry.block_size;
        Self::new(context, block_size)
    }

    fn new(context: Context, block_size: u64) -> Result<Self> {
        let inner = Arc::new(Inner {
            context: Arc::new(context),
            engine: RwLock::default(),
            turn: Mutex::default(),
            uses: AtomicU64::default(),
            is_dropped: AtomicBool::default(),
        });
        let watched = inner.clone();
        let watcher = (inner.context.settings.threads && !inner.context.is_shared())
            .then(|| {
                std::thread::Builder::new()
                    .name("veilram-turn".into())
                    .spawn(move || watched.watch())
            })
            .transpose()
            .map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { inner, watcher, block_size })
    }

    /// The most bytes in one block.
    pub fn block_size(&self) -> usize {
        self.block_size as usize
    }

    /// The instance's source of fresh secrets.
    pub fn entropy(&self) -> &Entropy {
        &self.inner.context.settings.entropy
    }

    /// Reads, changes and writes a batch of blocks in one atomic, durable step.
    ///
    /// The batch is the first `at_least` of `ids`, and as many more as are cheap to add. `act`
    /// must not use the vault. If it fails, or its writes do not fit, nothing changes. It runs again
    /// if another instance took this one for dead, and only its last run counts.
    pub fn access<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        self.confirmed(self.access_unconfirmed(ids, at_least, act))
    }

    /// Makes all accesses so far part of this machine's durable head, and then gives `outcome`.
    /// That is done after reads and refusals too, or the delay would tell them from writes.
    pub(crate) fn confirmed<T>(&self, outcome: Result<T>) -> Result<T> {
        let confirmed = self.inner.context.confirm();
        outcome.and_then(|value| confirmed.map(|()| value))
    }

    /// [`Vault::access`] with one sync less, for a step whose writes are promised to nobody yet.
    /// They are durable on the storage, but only the next access makes their loss detectable.
    pub fn access_unconfirmed<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        mut act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        if !(1..=ids.len()).contains(&at_least) {
            return Err(Error::invalid("an access needs at least one block"));
        }
        self.running(|engine| engine.access(ids, at_least, &mut act))
    }

    /// Takes in what the other instances have done. It makes no access.
    pub fn refresh(&self) -> Result<()> {
        self.running(Engine::catch_up)
    }

    /// Downloads now what the first access would: the logs and the indexes.
    pub fn warm_up(&self) -> Result<()> {
        self.running(Engine::load_indexes)
    }

    /// Whether other instances work at the same time as this one, and not in turns.
    pub fn is_shared(&self) -> bool {
        self.inner.context.is_shared()
    }

    /// The round trips that batches have waited for, each counted for every batch that it served.
    pub fn round_trips(&self) -> u64 {
        self.inner.context.round_trips.load(Relaxed)
    }

    /// How many accesses this instance has made.
    pub fn accesses(&self) -> u64 {
        self.inner.context.accesses.load(Relaxed)
    }

    /// The most blocks in one atomic update, and how many the next can have at no extra cost.
    pub fn room(&self) -> Result<(u64, u64)> {
        self.running(|engine| Ok(engine.room()))
    }

    /// The blocks in use, and the capacity.
    pub fn usage(&self) -> Result<(u64, u64)> {
        self.running(|engine| Ok(engine.usage()))
    }

    /// Whether no other instance has the vault open.
    pub fn is_alone(&self) -> Result<bool> {
        self.running(|_| Ok(self.inner.context.server.is_alone()))
    }

    /// Adds blocks by rebuilding the vault, all or none. The storage sees how many.
    pub fn load(&self, load: Load<'_>) -> Result<()> {
        self.load_padded(load, 0)
    }

    /// [`Vault::load`], for which the storage sees `padded` blocks if that is more.
    pub fn load_padded(&self, mut load: Load<'_>, padded: u64) -> Result<()> {
        // An engine is left behind before it takes a block from the load, or not at all.
        self.exclusively(|engine| engine.rebuild(Some((&mut load, padded)), None))
    }

    /// Raises the capacity to so many blocks.
    pub fn grow(&self, capacity: u64) -> Result<()> {
        self.exclusively(|engine| engine.grow(capacity))
    }

    /// Wraps the master key under a new password.
    pub fn change_password(&self, password: &[u8]) -> Result<()> {
        let context = &self.inner.context;
        let slot = KeySlot::new(&context.master, password, &context.settings)?;
        self.exclusively(|engine| engine.set_key_slot(slot.clone()))
    }

    /// What opens this vault when its password is lost.
    pub fn recovery_key(&self) -> RecoveryKey {
        RecoveryKey(self.inner.context.master.clone())
    }

    /// Takes the stored state as the true one, whatever this machine remembers.
    pub fn accept_rollback(&self) -> Result<()> {
        self.at_rest(|context| Engine::open_rolled_back(context)?.close())
    }

    /// Does the merging that is due and gives up the turn. The next use takes it again.
    pub fn rest(&self) -> Result<()> {
        self.inner.rest(&mut self.inner.engine.write())
    }

    pub(crate) fn context(&self) -> &Context {
        &self.inner.context
    }

    pub(crate) fn running<T>(&self, mut act: impl FnMut(&Engine) -> Result<T>) -> Result<T> {
        self.inner.uses.fetch_add(1, Relaxed);
        until_not_behind(|| {
            let mut seat = self.inner.engine.read();
            if seat.as_ref().is_none_or(Engine::has_failed) {
                drop(seat);
                let mut exclusive = self.inner.engine.write();
                self.inner.start(&mut exclusive)?;
                seat = RwLockWriteGuard::downgrade(exclusive);
            }
            let engine = seat.as_ref().expect("it was just started");
            let outcome = act(engine);
            Ok((outcome.is_err() && engine.is_behind(), outcome))
        })
    }

    fn exclusively<T>(&self, mut act: impl FnMut(&mut Engine) -> Result<T>) -> Result<T> {
        until_not_behind(|| {
            let mut seat = self.inner.engine.write();
            let engine = self.inner.start(&mut seat)?;
            let outcome = self.confirmed(act(engine));
            Ok((outcome.is_err() && engine.is_behind(), outcome))
        })
    }

    /// Runs `act` with the turn, and no engine to change the storage.
    pub(crate) fn at_rest<T>(&self, act: impl FnOnce(&Arc<Context>) -> Result<T>) -> Result<T> {
        let mut seat = self.inner.engine.write();
        stop(&mut seat)?;
        self.inner.take_turn()?;
        act(&self.inner.context)
    }
}

/// `attempt` says whether its engine was left behind, and what came of it.
fn until_not_behind<T>(mut attempt: impl FnMut() -> Result<(bool, Result<T>)>) -> Result<T> {
    for _ in 0..RESTARTS {
        if let (false, outcome) = attempt()? {
            return outcome;
        }
    }
    attempt()?.1
}

/// A failed engine has nothing to save: the next one recovers from the storage.
fn stop(seat: &mut Option<Engine>) -> Result<()> {
    seat.take().filter(|engine| !engine.has_failed()).map_or(Ok(()), Engine::close)
}

impl Inner {
    fn take_turn(&self) -> Result<()> {
        if self.turn.lock().is_none() {
            let turn = self.context.server.take_turn(self.context.settings.timeout)?;
            *self.turn.lock() = Some((turn, Instant::now()));
        }
        Ok(())
    }

    fn start<'a>(&self, seat: &'a mut Option<Engine>) -> Result<&'a mut Engine> {
        let engine = match seat.take().filter(|engine| !engine.has_failed()) {
            Some(engine) => engine,
            None => self
                .take_turn()
                .and_then(|()| Engine::open(&self.context))
                .inspect_err(|error| self.give_back_room(error.kind() == ErrorKind::Full))?,
        };
        Ok(seat.insert(engine))
    }

    fn rest(&self, seat: &mut Option<Engine>) -> Result<()> {
        let is_full = seat.as_ref().is_some_and(Engine::has_filled_storage);
        let closed = seat.take().map_or(Ok(()), Engine::close);
        self.give_back_room(is_full || closed.as_ref().is_err_and(|e| e.kind() == ErrorKind::Full));
        *self.turn.lock() = None;
        closed
    }

    /// Deletes what a merge or a load wrote before the disk filled up. No engine is running.
    fn give_back_room(&self, is_full: bool) {
        if is_full && !self.context.is_shared() {
            // The full disk is the error to report, and the next opening tries this again.
            let _ = make_room(&self.context);
        }
    }

    /// Asking whether the turn is wanted is also the heartbeat, so that goes on meanwhile.
    fn hand_over(&self) {
        let watcher = std::thread::current();
        std::thread::scope(|scope| {
            let closing = std::thread::Builder::new().spawn_scoped(scope, || {
                // Nothing is lost if this fails, and the next engine meets the cause again.
                let _ = self.rest(&mut self.engine.write());
                watcher.unpark();
            });
            while closing.as_ref().is_ok_and(|thread| !thread.is_finished()) {
                self.turn.lock().iter().for_each(|(turn, _)| {
                    turn.is_wanted();
                });
                std::thread::park_timeout(POLL);
            }
        });
    }

    fn watch(&self) {
        let mut last_uses = 0;
        while !self.is_dropped.load(Relaxed) {
            std::thread::park_timeout(POLL);
            let uses = self.uses.load(Relaxed);
            let is_idle =
                std::mem::replace(&mut last_uses, uses) == uses && !self.engine.is_locked();
            let should_yield = self.turn.lock().as_ref().is_some_and(|(turn, since)| {
                turn.is_wanted() && (is_idle || since.elapsed() > TIME_SLICE)
            });
            if should_yield {
                self.hand_over();
            }
        }
    }
}

impl Drop for Vault {
    fn drop(&mut self) {
        // Every access was durable when it returned. `rest` is for those who want this error.
        let _ = self.rest();
        self.inner.is_dropped.store(true, Relaxed);
        if let Some(watcher) = self.watcher.take() {
            watcher.thread().unpark();
            let _ = watcher.join();
        }
    }
}
