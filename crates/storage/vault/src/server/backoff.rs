//! Fairness on a bucket, where nobody puts the writers in order.
//!
//! Whoever appended last knows the log's end, and so would win every race. An instance that keeps
//! losing says so in a small object, and the others pause when they see that object change. Safety
//! does not rest on this.

use std::time::{Duration, Instant};

use veilram_error::Result;
use veilram_store::Store;

use crate::clock::Clock;
use crate::names::SessionId;

const REQUEST_OBJECT: &str = "lock/wanted";
/// The object is read or written at most once in this time.
const INTERVAL: Duration = Duration::from_millis(500);
const LOSSES_TO_ASK: u32 = 2;
/// A pause lasts as long as so many appends, which is enough to catch up with the log and add to it.
const PAUSE_APPENDS: u32 = 12;

pub(super) struct AppendBackoff {
    clock: Clock,
    session: SessionId,
    /// The object as this instance last saw or wrote it.
    last_request: Option<Vec<u8>>,
    looked_at: Instant,
    asked_at: Option<Instant>,
    losses_in_a_row: u32,
    requests_made: u64,
    quickest_append: Duration,
}

impl AppendBackoff {
    pub fn new(session: SessionId, clock: Clock) -> Self {
        Self {
            looked_at: clock.now(),
            clock,
            session,
            last_request: None,
            asked_at: None,
            losses_in_a_row: 0,
            requests_made: 0,
            quickest_append: INTERVAL,
        }
    }

    /// Makes one attempt to append, after a pause if another instance has asked for one. The
    /// attempt says whether it won.
    pub fn append(
        &mut self,
        store: &dyn Store,
        attempt: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        if self.losses_in_a_row == 0 && self.clock.since(self.looked_at) > INTERVAL {
            let request = store.get(REQUEST_OBJECT, 16)?;
            if request != self.last_request {
                self.clock.sleep(self.quickest_append * PAUSE_APPENDS);
            }
            self.last_request = request;
            self.looked_at = self.clock.now();
        }
        let start = self.clock.now();
        if attempt()? {
            self.quickest_append = self.quickest_append.min(self.clock.since(start));
            self.losses_in_a_row = 0;
            return Ok(true);
        }
        self.losses_in_a_row += 1;
        let may_ask = self.asked_at.is_none_or(|at| self.clock.since(at) > INTERVAL);
        if self.losses_in_a_row >= LOSSES_TO_ASK && may_ask {
            self.requests_made += 1;
            let request = [self.session.0, self.requests_made].map(u64::to_le_bytes).concat();
            store.put(REQUEST_OBJECT, &request)?;
            self.last_request = Some(request);
            self.asked_at = Some(self.clock.now());
        }
        Ok(false)
    }
}
