//! Fairness on a bucket, where nobody orders the writers.
//!
//! Whoever appended last knows the log's end, and so would win every race. One that keeps losing
//! says so in an object of its own, and the others then pause. Safety does not rest on it.

use std::time::{Duration, Instant};

use veilram_error::Result;
use veilram_store::Store;

use super::Session;

const WANTED: &str = "lock/wanted";
/// How often the object is read or written at most.
const INTERVAL: Duration = Duration::from_millis(500);
const LOSSES_TO_ASK: u32 = 2;
/// The pause, in the quickest append's time: enough to catch up with the log and add to it.
const PAUSE_APPENDS: u32 = 12;

pub(super) struct Courtesy {
    session: Session,
    seen: Option<Vec<u8>>,
    looked_at: Instant,
    asked_at: Option<Instant>,
    losses: u32,
    requests: u64,
    quickest: Duration,
}

impl Courtesy {
    pub fn new(session: Session) -> Self {
        Self {
            session,
            seen: None,
            looked_at: Instant::now(),
            asked_at: None,
            losses: 0,
            requests: 0,
            quickest: INTERVAL,
        }
    }

    /// Makes one attempt to append, which says whether it won.
    pub fn take_part(
        &mut self,
        store: &dyn Store,
        attempt: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        if self.losses == 0 && self.looked_at.elapsed() > INTERVAL {
            let now = store.get(WANTED, 16)?;
            if std::mem::replace(&mut self.seen, now) != self.seen {
                std::thread::sleep(self.quickest * PAUSE_APPENDS);
            }
            self.looked_at = Instant::now();
        }
        let start = Instant::now();
        let has_won = attempt()?;
        self.quickest = if has_won { self.quickest.min(start.elapsed()) } else { self.quickest };
        self.losses = if has_won { 0 } else { self.losses + 1 };
        if self.losses >= LOSSES_TO_ASK && self.asked_at.is_none_or(|at| at.elapsed() > INTERVAL) {
            self.requests += 1;
            let request = [self.session, self.requests].map(u64::to_le_bytes).concat();
            store.put(WANTED, &request)?;
            (self.seen, self.asked_at) = (Some(request), Some(Instant::now()));
        }
        Ok(has_won)
    }
}
