//! What an engine remembers from one exchange with the log to the next.

use std::time::{Duration, Instant};

use crate::log::Offer;

/// On a link that is quicker than this, waiting for more callers costs more than it saves.
const SLOW_LINK: Duration = Duration::from_millis(8);

/// Only one exchange runs at a time. They are numbered from 1.
#[derive(Default)]
pub(super) struct ExchangeState {
    is_running: bool,
    last_begun: u64,
    /// The last exchange that read the log to its end.
    last_caught_up: u64,
    /// The first exchange that will do for the threads that want to catch up.
    catch_up_wanted: u64,
    /// Entries that were refused with no other in their place, and so may be in the log after all.
    /// Only as the very same bytes can they be offered again, and be recognised later.
    pub undecided: Option<Offer>,
    /// How many appends in a row were refused with no entry to show for it.
    pub fruitless_appends: u32,
    quickest_append: Option<Duration>,
    /// How many callers there were when the last append went in.
    expected_callers: usize,
    gathering_since: Option<Instant>,
}

impl ExchangeState {
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    pub fn begin(&mut self) {
        self.is_running = true;
        self.gathering_since = None;
        self.last_begun += 1;
    }

    pub fn end(&mut self) {
        self.is_running = false;
    }

    /// Asks for an exchange that begins after now and reaches the log's end. Returns its number.
    pub fn want_catch_up(&mut self) -> u64 {
        self.catch_up_wanted = self.last_begun + 1;
        self.catch_up_wanted
    }

    pub fn is_catch_up_wanted(&self) -> bool {
        !self.has_caught_up(self.catch_up_wanted)
    }

    pub fn has_caught_up(&self, exchange: u64) -> bool {
        self.last_caught_up >= exchange
    }

    /// Notes that the running exchange has read the log to its end.
    pub fn note_caught_up(&mut self) {
        self.last_caught_up = self.last_begun;
    }

    /// Notes how long an append took, and how many callers the next one should wait for.
    pub fn note_append(&mut self, time: Duration, expected_callers: usize) {
        self.quickest_append =
            Some(self.quickest_append.map_or(time, |quickest| quickest.min(time)));
        self.expected_callers = expected_callers;
    }

    pub fn round_trip(&self) -> Duration {
        self.quickest_append.unwrap_or_default()
    }

    /// Returns until when to wait for more callers, if only `ready` have something to append. One
    /// that just misses an append loses a whole round trip.
    pub fn gather_until(&mut self, ready: usize, now: Instant) -> Option<Instant> {
        if ready >= self.expected_callers || self.round_trip() <= SLOW_LINK {
            return None;
        }
        let end = *self.gathering_since.get_or_insert(now) + self.round_trip() / 16;
        (now < end).then_some(end)
    }
}
