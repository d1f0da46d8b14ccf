//! Making the layout's steps, and keeping the queries in step with them (section 6 of the paper).
//! The pace follows from public numbers alone.

use std::time::Duration;

use parking_lot::MutexGuard;
use veilram_error::Result;

use super::core::{Core, Guard};
use super::state::State;
use crate::format::Object;
use crate::layout::{Sink, Steps};

/// Queries go on while merges are behind by no more than this many logs' worth of bytes.
const TOLERATED_PERIODS: f64 = 4.0;
/// Up to this far behind, a batch waits only for a short time. A merge that the disk stalls for a
/// second then slows many batches a little, and not one by a second.
const TRICKLE_PERIODS: f64 = 32.0;
const TRICKLE_WAIT: Duration = Duration::from_millis(50);
/// The queries that one such wait lets through.
const TRICKLE_QUERIES: u64 = 64;

/// Returns the work that merges owe, in logs' worth of bytes. The step under way counts byte by
/// byte, which lets queries through evenly.
fn debt(state: &State) -> f64 {
    if !state.merging.is_in_step && !state.has_due_step(Steps::All) {
        return 0.0;
    }
    let bytes = state.layout.debt(state.pace()) - state.merging.step_bytes;
    bytes / state.epoch.geometry.period_bytes() as f64
}

impl Core {
    /// Waits until the merges can bear `count` more queries.
    pub(super) fn wait_for_merges(&self, state: &mut Guard<'_>, count: u64) -> Result<()> {
        let clock = self.context.clock();
        let trickle_at = clock.now() + TRICKLE_WAIT * count.div_ceil(TRICKLE_QUERIES) as u32;
        loop {
            state.check()?;
            self.work_in_line(state)?;
            let debt = debt(state);
            let may_trickle = state.lifecycle.has_threads && debt <= TRICKLE_PERIODS;
            // A rebuild replaces every run, so no merge is overdue while one is under way.
            if debt <= TOLERATED_PERIODS
                || (may_trickle && clock.now() >= trickle_at)
                || state.sharing.is_other_rebuilding()
            {
                return Ok(());
            }
            self.make_progress(state, may_trickle.then_some(trickle_at))?;
        }
    }

    /// Makes the step that is due first, if there is one. Returns whether there was.
    pub(super) fn merge_step(&self, state: &mut Guard<'_>) -> Result<bool> {
        if state.merging.is_in_step || state.merging.is_paused {
            return Ok(false);
        }
        let Some(step) = state.layout.next_step(state.pace(), state.own_steps()) else {
            return Ok(false);
        };
        let id = step.id();
        state.merging.is_in_step = true;
        match MutexGuard::unlocked(state, || step.perform(&mut self.workspace.lock(), self)) {
            Ok(()) => state.layout.finish_step(id),
            // An engine that is still replaying the logs cannot look at their end.
            Err(error) if !state.checkpoints.is_enabled() => return Err(error),
            failed => self
                .excuse_if_done_by_others(state, failed, |state| !state.layout.is_step_open(id))?,
        }
        state.merging.is_in_step = false;
        state.merging.step_bytes = 0.0;
        state.checkpoints.note_change();
        state.sharing.note_own_activity();
        if state.sharing.has_peers() && state.layout.is_milestone(id) {
            // The others learn only from a root that the run can be probed.
            state.ask_for_checkpoint();
            self.syncer.notify_one();
        }
        self.progress.notify_all();
        self.deleter.notify_all();
        Ok(true)
    }
}

impl Sink for Core {
    fn write(&self, object: Object, bytes: &[u8], is_long_lived: bool) -> Result<()> {
        self.context.server.write(object, bytes)?;
        let mut state = self.state.lock();
        state.checkpoints.note_write(object, bytes.len() as u64, is_long_lived);
        state.merging.step_bytes += bytes.len() as f64;
        self.progress.notify_all();
        if is_long_lived {
            self.syncer.notify_one();
            while state.lifecycle.has_threads
                && state.checkpoints.is_backlog_full()
                && !state.lifecycle.is_stopping
            {
                self.wait_for_background(&mut state)?;
            }
        }
        state.check()
    }

    fn note_read(&self, bytes: u64) {
        self.state.lock().merging.step_bytes += bytes as f64;
        self.progress.notify_all();
    }
}
