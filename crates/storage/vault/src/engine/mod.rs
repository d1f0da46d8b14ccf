//! An instance at work, for the length of one turn at the vault, or beside others that share it.
//!
//! Callers' threads make the accesses. Others merge, sync and delete; without them (see
//! `Settings::threads`) the callers do that work in line. After any failure the engine refuses
//! further work, and a new one recovers from the storage as if this one had crashed.

mod access;
mod chores;
mod journal;
mod ledger;
mod open;
mod outbox;
mod pace;
mod probe;
mod rebuild;
mod roots;
mod state;
mod team;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub(crate) use ledger::CHECKPOINT_PERIODS;
pub(crate) use open::make_room;
use outbox::Request;
use parking_lot::{Condvar, Mutex, MutexGuard};
pub use rebuild::Load;
pub(crate) use rebuild::RebuildPlan;
use state::State;
use veilram_error::{Error, ErrorKind, Result};

use crate::context::Context;
use crate::log::Notice;
use crate::merge::Workspace;
use crate::record::BlockId;
use crate::root::KeySlot;
use crate::run::Run;

/// How long one look at the log waits for the other instances.
const POLL: Duration = Duration::from_millis(40);

pub(crate) struct Engine {
    shared: Arc<Shared>,
    threads: Vec<JoinHandle<()>>,
}

type Guard<'a> = MutexGuard<'a, State>;
/// Does one piece of background work, and says whether there was any.
type Duty = fn(&Shared, &mut Guard<'_>) -> Result<bool>;

/// Lock `workspace` before `state`, never after.
struct Shared {
    context: Arc<Context>,

    state: Mutex<State>,

    workspace: Mutex<Workspace>,
    /// Signals that a query, a merge or a checkpoint got further.
    progress: Condvar,
    merger: Condvar,
    syncer: Condvar,
    sweeper: Condvar,
}

impl Shared {
    fn wake_all(&self) {
        for waiters in [&self.progress, &self.merger, &self.syncer, &self.sweeper] {
            waiters.notify_all();
        }
    }

    /// Stops the engine if `outcome` is a failure.
    fn guard<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            self.state.lock().failure.get_or_insert_with(|| error.clone());
            self.wake_all();
        })
    }

    fn wake_who_has_work(&self, state: &State) {
        self.progress.notify_all();
        if !state.is_stepping && state.next_step().is_some() {
            self.merger.notify_one();
        }
        if state.is_shared() && (state.ledger.is_checkpoint_open() || state.is_claim_due()) {
            self.syncer.notify_one();
        }
    }

    /// Beside other instances, the mere passing of time can call for work.
    fn sleep(&self, signal: &Condvar, state: &mut Guard<'_>, until: Option<Instant>) {
        let tick = state.is_shared().then(|| Instant::now() + self.context.settings.patience / 16);
        match until.into_iter().chain(tick).min() {
            Some(end) => drop(signal.wait_until(state, end)),
            None => signal.wait(state),
        }
    }

    /// Waits for the background threads, or does their work if there are none.
    fn wait(&self, state: &mut Guard<'_>) -> Result<()> {
        state.check()?;
        if state.has_threads || !self.work_in_line(state)? {
            self.sleep(&self.progress, state, None);
        }
        state.check()
    }

    /// Does one thing that brings the callers' batches further, or waits for somebody else to.
    fn drive(&self, state: &mut Guard<'_>, until: Option<Instant>) -> Result<()> {
        state.check()?;
        if state.should_advance() {
            state.advance();
            self.wake_all();
            return Ok(());
        }
        if self.exchange(state, None)?
            || self.take_over(state)?
            || (!state.has_threads && self.work_in_line(state)?)
            || (state.waits_for_others() && self.watch_others(state)?)
        {
            return Ok(());
        }
        if !state.outbox.is_exchanging {
            self.merger.notify_one();
            self.syncer.notify_one();
        }
        self.sleep(&self.progress, state, until);
        Ok(())
    }

    fn watch_others(&self, state: &mut Guard<'_>) -> Result<bool> {
        let has_looked = self.exchange(state, Some(POLL))?;
        if has_looked && state.waits_for_others() {
            self.ask_after_the_silent(state);
        }
        Ok(has_looked)
    }

    fn work_in_line(&self, state: &mut Guard<'_>) -> Result<bool> {
        let mut worked = false;
        while self.sweep(state)? || self.sync_some(state)? || self.merge_step(state)? {
            worked = true;
        }
        Ok(worked)
    }

    fn serve(&self, duty: Duty, signal: &Condvar) -> Result<()> {
        let mut state = self.state.lock();
        while !state.is_stopping && state.failure.is_none() {
            if !duty(self, &mut state)? {
                self.sleep(signal, &mut state, None);
            }
        }
        Ok(())
    }
}

impl Engine {
    fn spawn(&mut self, name: &str, duty: Duty, signal: fn(&Shared) -> &Condvar) -> Result<()> {
        let shared = self.shared.clone();
        let body = move || {
            let served = catch_unwind(AssertUnwindSafe(|| shared.serve(duty, signal(&shared))));
            let panicked = |_| Err(Error::other("a background thread of the vault panicked"));
            let _ = shared.guard(served.unwrap_or_else(panicked));
        };
        let thread = std::thread::Builder::new().name(name.into()).spawn(body);
        self.threads.push(thread.map_err(|cause| Error::io("cannot start a thread", cause))?);
        Ok(())
    }

    pub fn has_failed(&self) -> bool {
        self.shared.state.lock().failure.is_some()
    }

    /// Whether it failed for want of room on the storage.
    pub fn has_filled_storage(&self) -> bool {
        self.shared.state.lock().failure.as_ref().is_some_and(|e| e.kind() == ErrorKind::Full)
    }

    /// Whether it failed only because the others moved on, so that a new one can do the work.
    pub fn is_behind(&self) -> bool {
        self.shared.state.lock().is_behind
    }

    pub fn catch_up(&self) -> Result<()> {
        self.shared.catch_up(&mut self.shared.state.lock())
    }

    /// Downloads the indexes that the next access would.
    pub fn load_indexes(&self) -> Result<()> {
        let (shared, live) = (&self.shared, self.shared.state.lock().live_runs());
        live.iter().filter(|run| run.job.held).try_for_each(|run| {
            let loaded = run.index().map(drop);
            shared.excuse(&mut shared.state.lock(), loaded, |state| !state.has_run(run))
        })
    }

    /// The most blocks in one atomic update, and how many fit without a number going unused.
    pub fn room(&self) -> (u64, u64) {
        let state = self.shared.state.lock();
        let geometry = state.epoch.geometry;
        let most = geometry.longest_update(state.is_shared());
        (most, most.min(geometry.tick_end(state.next_query) - state.next_query))
    }

    /// The live blocks and the capacity.
    pub fn usage(&self) -> (u64, u64) {
        let state = self.shared.state.lock();
        (state.link.live_blocks, state.timeline.capacity)
    }

    pub fn runs(&self) -> Vec<Arc<Run>> {
        self.shared.state.lock().runs.clone()
    }

    pub fn set_key_slot(&mut self, slot: KeySlot) -> Result<()> {
        self.announce(Notice::Password(slot))
    }

    /// Puts a change into the log, and from there into the root. No older root goes with the
    /// access after that.
    fn announce(&self, notice: Notice) -> Result<()> {
        let shared = &self.shared;
        let logged = shared.request(&mut shared.state.lock(), Request::Notice(notice));
        shared.guard(logged.and_then(|_| shared.checkpoint()))?;
        self.access(&[BlockId::default()], 1, |_| Ok(()))
    }

    /// Does the merging that is due, and makes the manifest catch up with the log.
    pub fn close(self) -> Result<()> {
        self.shared.close().or_else(|error| if self.is_behind() { Ok(()) } else { Err(error) })
    }
}

impl Shared {
    fn close(&self) -> Result<()> {
        let mut state = self.state.lock();
        state.check()?;
        state.team.is_leaving = true;
        self.wake_all();
        loop {
            while state.is_stepping
                || state.next_step().is_some()
                || (state.owes_data() && state.is_claim_due())
            {
                self.wait(&mut state)?;
            }
            if !std::mem::take(&mut state.is_dirty) && !state.is_builder() {
                return Ok(());
            }
            MutexGuard::unlocked(&mut state, || self.checkpoint())?;
            // Not the state's own: nothing may have checked a root that another committed since.
            let head = *self.context.last_head.lock();
            head.map_or(Ok(()), |head| self.context.remember(head, true))?;
            if !state.is_builder() {
                return Ok(());
            }
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.shared.state.lock().is_stopping = true;
        self.shared.wake_all();
        for thread in self.threads.drain(..) {
            // A panic there was recorded as the engine's failure.
            let _ = thread.join();
        }
    }
}
