//! Waiting for other instances, and finishing the batches of those that are gone.

use std::time::Duration;

use parking_lot::MutexGuard;
use veilram_error::{ErrorKind, Result};

use super::core::{Core, Guard};
use super::lingering::Posting;
use super::state::State;

/// How long one look at the log waits for the other instances.
const POLL: Duration = Duration::from_millis(40);

impl Core {
    /// Finishes the next batch as reads, if its owner will not. Returns whether it tried.
    pub(super) fn take_over(&self, state: &mut Guard<'_>) -> Result<bool> {
        let Some(batch) =
            state.next_batch().filter(|batch| !state.callers.is_attended(batch)).cloned()
        else {
            return Ok(false);
        };
        let size = batch.keys.len() * state.epoch.geometry.record_size();
        let oldest_size = (state.outbox.result_count() == 0).then_some(size);
        if !state.sharing.is_abandoned(&batch, oldest_size)
            || !state.outbox.can_be_built_on()
            || !state.is_ready()
        {
            return Ok(false);
        }
        state.callers.attend(&batch);
        let query = state.plan_query(&batch);
        let head = state.head();
        MutexGuard::unlocked(state, || {
            let head = self.context.heads.remember_durably(head)?;
            self.finish_batch(&query, head, Posting::TakenOver, |_| Ok(()))
        })?;
        Ok(true)
    }

    /// Looks at the log for a while. Returns false if another thread is doing so.
    pub(super) fn watch_others(&self, state: &mut Guard<'_>) -> Result<bool> {
        let has_looked = self.exchange(state, Some(POLL))?;
        if has_looked && state.waits_for_others() {
            self.ask_about_silence(state);
        }
        Ok(has_looked)
    }

    /// A server that has seen a connection close spares this instance the whole timeout.
    fn ask_about_silence(&self, state: &mut Guard<'_>) {
        let State { sharing, log, exchange, .. } = &mut **state;
        if let Some(session) = sharing.suspect(log.pending().front(), exchange.round_trip())
            && MutexGuard::unlocked(state, || self.context.server.has_ended(session))
        {
            state.sharing.note_ended(session);
            self.syncer.notify_one();
        }
    }

    /// A read that fails looks like tampering. It is none if the others have finished the same work
    /// and deleted what it read, which `is_done` judges from the latest state.
    pub(super) fn excuse_if_done_by_others(
        &self,
        state: &mut Guard<'_>,
        outcome: Result<()>,
        is_done: impl FnOnce(&State) -> bool,
    ) -> Result<()> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Tampered => {
                state.sharing.allow_foreign_change(error.clone())?;
                self.catch_up(state)?;
                if is_done(state) { Ok(()) } else { Err(error) }
            }
            // The cell of a waiting record goes to another once this instance has seen its work done.
            Err(error) if error.kind() == ErrorKind::Other && is_done(state) => Ok(()),
            outcome => outcome,
        }
    }
}
