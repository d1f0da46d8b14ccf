//! The state under its lock, and how threads wait for it to change.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};
use veilram_error::Result;

use super::state::State;
use crate::context::Context;
use crate::layout::Workspace;

pub(super) type Guard<'a> = MutexGuard<'a, State>;

/// Does one piece of background work, and returns whether there was any.
pub(super) type Job = fn(&Core, &mut Guard<'_>) -> Result<bool>;

/// What the threads of an engine share. Lock `workspace` before `state`, never after.
pub(super) struct Core {
    pub context: Arc<Context>,
    pub state: Mutex<State>,
    pub workspace: Mutex<Workspace>,
    /// Signals that a query, a merge or a checkpoint got further.
    pub progress: Condvar,
    pub merger: Condvar,
    pub syncer: Condvar,
    pub deleter: Condvar,
    pub poster: Condvar,
}

impl Core {
    pub fn new(context: &Arc<Context>, state: State) -> Self {
        Self {
            context: context.clone(),
            state: Mutex::new(state),
            workspace: Mutex::new(Workspace::new(context)),
            progress: Condvar::new(),
            merger: Condvar::new(),
            syncer: Condvar::new(),
            deleter: Condvar::new(),
            poster: Condvar::new(),
        }
    }

    pub fn wake_all(&self) {
        for waiters in [&self.progress, &self.merger, &self.syncer, &self.deleter, &self.poster] {
            waiters.notify_all();
        }
    }

    pub fn wake_those_with_work(&self, state: &State) {
        self.progress.notify_all();
        if !state.merging.is_in_step && state.has_due_step(state.own_steps()) {
            self.merger.notify_one();
        }
        if state.sharing.has_peers()
            && (state.checkpoints.is_open() || state.is_election_commit_due())
        {
            self.syncer.notify_one();
        }
    }

    /// Stops the engine if `outcome` is a failure. The caller must not hold the lock.
    pub fn stop_on_failure<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.inspect_err(|error| {
            self.state.lock().lifecycle.failure.get_or_insert_with(|| error.clone());
            self.wake_all();
        })
    }

    /// Sleeps until `signal` is notified, and at most until the deadline.
    pub fn sleep(&self, signal: &Condvar, state: &mut Guard<'_>, deadline: Option<Instant>) {
        let clock = self.context.clock();
        let next_look = state.sharing.wake_interval().map(|interval| clock.now() + interval);
        clock.wait(signal, state, deadline.into_iter().chain(next_look).min());
    }

    /// Waits for the background threads, or does their work if there are none.
    pub fn wait_for_background(&self, state: &mut Guard<'_>) -> Result<()> {
        state.check()?;
        if !self.work_in_line(state)? {
            self.sleep(&self.progress, state, None);
        }
        state.check()
    }

    /// Does all the background work, unless that has threads. Returns whether it did any.
    pub fn work_in_line(&self, state: &mut Guard<'_>) -> Result<bool> {
        let mut has_worked = false;
        while !state.lifecycle.has_threads
            && (self.delete_garbage(state)?
                || self.sync_or_commit(state)?
                || self.merge_step(state)?)
        {
            has_worked = true;
        }
        Ok(has_worked)
    }

    /// Does one thing that brings the callers' batches further, or waits for another thread to.
    pub fn make_progress(&self, state: &mut Guard<'_>, deadline: Option<Instant>) -> Result<()> {
        state.check()?;
        if state.should_start_next_tick() {
            state.start_next_tick();
            self.wake_all();
            return Ok(());
        }
        if self.exchange(state, None)?
            || self.take_over(state)?
            || self.work_in_line(state)?
            || (state.waits_for_others() && self.watch_others(state)?)
        {
            return Ok(());
        }
        if !state.exchange.is_running() {
            self.merger.notify_one();
            self.syncer.notify_one();
        }
        self.sleep(&self.progress, state, deadline);
        Ok(())
    }

    /// The body of a background thread.
    pub fn run_until_stopped(&self, job: Job, signal: &Condvar) -> Result<()> {
        let mut state = self.state.lock();
        while !state.lifecycle.is_stopping && state.lifecycle.failure.is_none() {
            if !job(self, &mut state)? {
                self.sleep(signal, &mut state, None);
            }
        }
        Ok(())
    }
}
