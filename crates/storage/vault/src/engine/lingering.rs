//! Results of lone reads, which wait a moment to share the next registration's append and sync.
//!
//! Such a read has its answer before its result is in the log. That is safe, since whoever takes the
//! batch over finishes it as reads, which gives the same result.

use std::time::Duration;

use veilram_error::Result;

use super::core::{Core, Guard};
use super::state::State;

/// How long a result waits for the next access. Other instances may have to wait for it as long.
pub(super) const LINGER: Duration = Duration::from_millis(1);

/// When a batch's result goes to the log. The storage can see which it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Posting {
    /// It is there before the access returns.
    AtOnce,
    /// It may linger. This is only for batches that change nothing.
    Lingering,
    /// The batch is another instance's.
    TakenOver,
}

impl State {
    /// A read must not answer with a write that could yet fail, and nobody may be kept waiting for good.
    pub(super) fn may_linger(&self) -> bool {
        self.outbox.has_only_lingering_results()
            && (self.lifecycle.has_threads || !self.sharing.has_peers())
    }
}

impl Core {
    /// Posts results that have lingered long enough. Returns whether there are any.
    pub(super) fn post_lingering(&self, state: &mut Guard<'_>) -> Result<bool> {
        let Some(deadline) = state.outbox.lingering_until() else { return Ok(false) };
        match self.context.clock().now() < deadline {
            true => self.sleep(&self.poster, state, Some(deadline)),
            false => self.make_progress(state, None)?,
        }
        Ok(true)
    }
}
