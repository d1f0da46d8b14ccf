//! Deciding how long a mount may answer from its cache without asking what others have changed.

use std::time::{Duration, Instant};

/// If a round trip is shorter than this, every look at an attribute refreshes.
const NEAR: Duration = Duration::from_micros(250);

/// Otherwise a refresh serves for the time of so many round trips, and for a second at most.
const FRESH_TRIPS: u32 = 200;

pub(super) struct Freshness {
    /// When the latest refresh began.
    refreshed_at: Instant,
    /// The time that the quickest refresh has taken.
    round_trip: Duration,
}

impl Freshness {
    pub fn new() -> Self {
        Self { refreshed_at: Instant::now(), round_trip: Duration::MAX }
    }

    /// Notes a refresh that has just ended.
    pub fn note_refresh(&mut self, began_at: Instant) {
        self.refreshed_at = self.refreshed_at.max(began_at);
        self.round_trip = self.round_trip.min(began_at.elapsed());
    }

    pub fn is_old(&self) -> bool {
        let lifetime = Duration::from_secs(1).min(self.round_trip.saturating_mul(FRESH_TRIPS));
        self.round_trip < NEAR || self.refreshed_at.elapsed() > lifetime
    }
}
