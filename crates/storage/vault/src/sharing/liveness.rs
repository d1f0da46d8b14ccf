//! Deciding which other instances count as dead.

use std::time::{Duration, Instant};

use crate::clock::Clock;
use crate::names::SessionId;

/// A batch's timeout grows by the time that its results take at so many bytes a second.
const SLOWEST_RATE: f64 = 512.0 * 1024.0;
/// The server is asked whether a session has ended after this much silence, and a few round trips.
const SUSPICION: Duration = Duration::from_millis(40);

pub(super) struct Liveness {
    clock: Clock,
    timeout: Duration,
    own_session: SessionId,
    /// These count as dead until they write again.
    presumed_dead: Vec<SessionId>,
    /// Since when the oldest pending batch has been the oldest, and so free to post its result.
    oldest_batch_since: Instant,
    /// When the server was last asked about a session.
    asked_at: Instant,
}

impl Liveness {
    pub fn new(clock: Clock, timeout: Duration, own_session: SessionId) -> Self {
        let now = clock.now();
        Self {
            clock,
            timeout,
            own_session,
            presumed_dead: Vec::new(),
            oldest_batch_since: now,
            asked_at: now,
        }
    }

    /// Whether work that this session left is nobody's. That is also so for what an earlier engine
    /// of this process left, and for what an instance left that had the vault to itself.
    pub fn is_gone(&self, session: Option<SessionId>) -> bool {
        session.is_none_or(|other| other == self.own_session || self.presumed_dead.contains(&other))
    }

    pub fn note_alive(&mut self, session: Option<SessionId>) {
        self.presumed_dead.retain(|&dead| Some(dead) != session);
    }

    pub fn presume_dead(&mut self, session: SessionId) {
        self.presumed_dead.push(session);
    }

    pub fn note_new_oldest_batch(&mut self) {
        self.oldest_batch_since = self.clock.now();
    }

    pub fn oldest_batch_since(&self) -> Instant {
        self.oldest_batch_since
    }

    /// Whether the oldest batch, whose results have so many bytes, has had its time.
    pub fn is_oldest_batch_late(&self, bytes: usize) -> bool {
        let transfer = Duration::from_secs_f64(bytes as f64 / SLOWEST_RATE);
        self.clock.since(self.oldest_batch_since) > self.timeout + transfer
    }

    /// Whether to ask the server now about a session that was last heard of at `heard_at`.
    pub fn should_ask(&mut self, heard_at: Instant, round_trip: Duration) -> bool {
        let is_due = self.clock.since(heard_at.max(self.asked_at)) > SUSPICION + round_trip * 4;
        if is_due {
            self.asked_at = self.clock.now();
        }
        is_due
    }
}
