//! Keeping an engine running on a vault.
//!
//! On a folder, an instance keeps the store's lock, and with it its caches, until another process
//! asks for it. It then closes its engine between two accesses, and opens a new one when it has the
//! lock again. On a shared vault it needs a new engine only after a failure, or when the other
//! instances have left it behind.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Mutex, RwLock, RwLockWriteGuard};
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::StoreLock;

use crate::context::{Context, Mode};
use crate::engine::{Engine, make_room};

/// How often the watcher looks whether another process wants the lock.
const POLL: Duration = Duration::from_millis(20);
/// A busy instance keeps the lock this long, since a hand-over costs a checkpoint.
const TIME_SLICE: Duration = Duration::from_secs(1);
/// How often one call starts a new engine because the other instances left the last behind.
const RESTARTS: usize = 32;

pub(crate) struct Supervisor {
    instance: Arc<Instance>,
    /// The thread that hands the store's lock to a process that waits for it.
    watcher: Option<JoinHandle<()>>,
}

type Turn = (Box<dyn StoreLock>, Option<Instant>);

struct Instance {
    context: Arc<Context>,
    /// Accesses share this lock. Whoever changes `store_lock` holds it alone.
    engine: RwLock<Option<Engine>>,
    /// The store's lock, and when this instance's turn with it began.
    store_lock: Mutex<Option<Turn>>,
    /// Counts the calls, so that the watcher can tell an idle instance.
    uses: AtomicU64,
    is_dropped: AtomicBool,
}

impl Supervisor {
    pub fn start(context: Context) -> Result<Self> {
        let needs_watcher = context.settings.threads && context.mode == Mode::Exclusive;
        let instance = Arc::new(Instance {
            context: Arc::new(context),
            engine: RwLock::default(),
            store_lock: Mutex::default(),
            uses: AtomicU64::default(),
            is_dropped: AtomicBool::default(),
        });
        let watched = instance.clone();
        let spawn = || {
            std::thread::Builder::new().name("veilram-lock".into()).spawn(move || watched.watch())
        };
        let watcher = needs_watcher
            .then(spawn)
            .transpose()
            .map_err(|cause| Error::io("cannot start a thread", cause))?;
        Ok(Self { instance, watcher })
    }

    pub fn context(&self) -> &Context {
        &self.instance.context
    }

    pub fn with_engine<T>(&self, mut act: impl FnMut(&Engine) -> Result<T>) -> Result<T> {
        let instance = &self.instance;
        instance.uses.fetch_add(1, Relaxed);
        until_not_left_behind(|| {
            let mut slot = instance.engine.read();
            if slot.as_ref().is_none_or(Engine::has_failed) {
                drop(slot);
                let mut exclusive = instance.engine.write();
                instance.ensure_engine(&mut exclusive)?;
                slot = RwLockWriteGuard::downgrade(exclusive);
            }
            let engine = slot.as_ref().expect("it was just started");
            let outcome = act(engine);
            Ok((outcome.is_err() && engine.may_start_over(), outcome))
        })
    }

    /// Runs `act` only if a sound engine is running. It never starts one, and does not count as a use.
    pub fn if_running<T>(&self, act: impl FnOnce(&Engine) -> T) -> Option<T> {
        self.instance.engine.read().as_ref().filter(|engine| !engine.has_failed()).map(act)
    }

    pub fn with_engine_alone<T>(&self, mut act: impl FnMut(&mut Engine) -> Result<T>) -> Result<T> {
        until_not_left_behind(|| {
            let mut slot = self.instance.engine.write();
            let engine = self.instance.ensure_engine(&mut slot)?;
            let outcome = engine.settle().and_then(|()| act(engine));
            Ok((outcome.is_err() && engine.may_start_over(), outcome))
        })
    }

    pub fn without_engine<T>(&self, act: impl FnOnce(&Arc<Context>) -> Result<T>) -> Result<T> {
        let mut slot = self.instance.engine.write();
        // A failed engine has nothing to save. The next one recovers from the storage.
        slot.take().filter(|engine| !engine.has_failed()).map_or(Ok(()), Engine::close)?;
        self.instance.ensure_store_lock()?;
        self.instance.start_turn(Duration::ZERO);
        act(&self.instance.context)
    }

    /// Closes the engine, and gives up the store's lock.
    pub fn rest(&self) -> Result<()> {
        self.instance.rest()
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // Every access was durable when it returned. `rest` is for those who want this error.
        let _ = self.rest();
        self.instance.is_dropped.store(true, Relaxed);
        if let Some(watcher) = self.watcher.take() {
            watcher.thread().unpark();
            let _ = watcher.join();
        }
    }
}

/// `attempt` returns whether its engine was left behind, and what came of it.
fn until_not_left_behind<T>(mut attempt: impl FnMut() -> Result<(bool, Result<T>)>) -> Result<T> {
    for _ in 0..RESTARTS {
        if let (false, outcome) = attempt()? {
            return outcome;
        }
    }
    attempt()?.1
}

impl Instance {
    fn ensure_store_lock(&self) -> Result<()> {
        if self.store_lock.lock().is_none() {
            let lock = self.context.server.acquire_lock(self.context.settings.timeout)?;
            *self.store_lock.lock() = Some((lock, None));
        }
        Ok(())
    }

    fn ensure_engine<'a>(&self, slot: &'a mut Option<Engine>) -> Result<&'a mut Engine> {
        let engine = match slot.take().filter(|engine| !engine.has_failed()) {
            Some(engine) => engine,
            None => (self.ensure_store_lock().and_then(|()| self.open_engine()))
                .inspect_err(|error| self.give_back_room(error.kind() == ErrorKind::Full))?,
        };
        Ok(slot.insert(engine))
    }

    /// The turn at the store's lock starts only once the engine runs, and a slow start makes it longer.
    fn open_engine(&self) -> Result<Engine> {
        let clock = self.context.clock();
        let start = clock.now();
        let engine = Engine::open(&self.context);
        self.start_turn(clock.since(start));
        engine
    }

    /// There is one turn each time that the lock is taken, so that nobody can keep it for ever.
    fn start_turn(&self, extra: Duration) {
        if let Some((_, since)) = &mut *self.store_lock.lock() {
            since.get_or_insert(self.context.clock().now() + extra);
        }
    }

    fn rest(&self) -> Result<()> {
        let mut slot = self.engine.write();
        let is_full = slot.as_ref().is_some_and(Engine::has_filled_storage);
        let closed = slot.take().map_or(Ok(()), Engine::close);
        self.give_back_room(is_full || closed.as_ref().is_err_and(|e| e.kind() == ErrorKind::Full));
        *self.store_lock.lock() = None;
        closed
    }

    /// Deletes what a merge or a load wrote before the disk filled up. No engine is running.
    fn give_back_room(&self, is_full: bool) {
        if is_full && self.context.mode == Mode::Exclusive {
            // The full disk is the error to report, and the next opening tries this again.
            let _ = make_room(&self.context);
        }
    }

    /// Closes the engine on another thread. This one goes on asking whether the lock is wanted,
    /// since that is also how the waiting process knows that this one is alive.
    fn hand_over(&self) {
        let watcher = std::thread::current();
        std::thread::scope(|scope| {
            let closing = std::thread::Builder::new().spawn_scoped(scope, || {
                // Nothing is lost if this fails, and the next engine meets the cause again.
                let _ = self.rest();
                watcher.unpark();
            });
            while closing.as_ref().is_ok_and(|thread| !thread.is_finished()) {
                if let Some((lock, _)) = &*self.store_lock.lock() {
                    lock.is_wanted();
                }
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
            let should_yield = self.store_lock.lock().as_ref().is_some_and(|(lock, since)| {
                let is_over = since.is_some_and(|at| self.context.clock().since(at) > TIME_SLICE);
                lock.is_wanted() && (is_idle || is_over)
            });
            if should_yield {
                self.hand_over();
            }
        }
    }
}
