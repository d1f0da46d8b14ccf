//! Working beside other instances: who merges, and taking over from one that is silent.
//!
//! Safety rests on none of this. A batch that two instances finish gets the same probes from both,
//! and the first result wins. A step that two make gets the same bytes. Time only decides when
//! that waste is better than waiting.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use veilram_error::{ErrorKind, Result};

use super::probe::Query;
use super::state::State;
use super::{Guard, Shared};
use crate::manifest::Builder;
use crate::record::word;
use crate::server::{Name, Session};

/// The patience for a batch grows by the time that its results take at so many bytes a second.
const SLOWEST_RATE: f64 = 512.0 * 1024.0;
/// The builder commits once in a patience, and is taken for dead after so many.
const MISSED_COMMITS: u32 = 5;
/// The server is asked whether somebody has gone after this, and a few round trips.
const SUSPICION: Duration = Duration::from_millis(40);

/// How far this instance is with rebuilding the vault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rebuild {
    No,
    Claiming,
    Building,
    Committing,
}

pub(super) struct Team {
    /// What the root calls this engine while it is the builder.
    pub name: Name,
    /// The session whose [`Hold`](crate::log::Notice::Hold) only results have followed.
    pub holder: Option<Session>,
    pub rebuild: Rebuild,
    /// Sessions that count as dead until they write again.
    pub gone: Vec<Session>,
    /// Since when the oldest pending batch has been the oldest.
    pub oldest_since: Instant,
    pub builder_seen_at: Instant,
    /// When this engine last wrote an entry or made a step.
    pub active_at: Instant,
    /// When it last saw the log's end.
    pub heard_at: Instant,
    asked_at: Instant,
    pub is_leaving: bool,
}

impl Team {
    pub fn new(name: Name) -> Self {
        let now = Instant::now();
        Self {
            name,
            holder: None,
            rebuild: Rebuild::No,
            gone: Vec::new(),
            oldest_since: now,
            builder_seen_at: now,
            active_at: now,
            heard_at: now,
            asked_at: now,
            is_leaving: false,
        }
    }
}

impl State {
    pub fn is_shared(&self) -> bool {
        self.epoch.context.is_shared()
    }

    fn patience(&self) -> Duration {
        self.epoch.context.settings.patience
    }

    fn builder(&self) -> Option<Name> {
        self.stored.manifest.builder.map(|builder| builder.name)
    }

    fn builder_session(&self) -> Option<Session> {
        self.builder().map(|name| word(&name, 0))
    }

    pub fn is_builder(&self) -> bool {
        self.builder() == Some(self.team.name)
    }

    /// Whether another instance is rebuilding the vault.
    pub fn is_held(&self) -> bool {
        let is_in_force = self.team.holder.is_some() && self.team.holder == self.builder_session();
        self.is_shared() && is_in_force && !self.is_builder()
    }

    /// What an earlier engine of this session left is nobody's, and so is all outside our turn.
    fn is_gone(&self, session: Option<Session>) -> bool {
        let own = self.epoch.context.server.session();
        own.is_none()
            || session.is_none_or(|other| Some(other) == own || self.team.gone.contains(&other))
    }

    /// Whom the next root should name.
    pub fn next_builder(&self) -> Option<Builder> {
        let team = &self.team;
        let wants_it = if self.is_builder() {
            let lingers = !team.is_leaving && team.active_at.elapsed() < self.patience() / 8;
            team.rebuild != Rebuild::No || self.is_stepping || self.owes_data() || lingers
        } else {
            let is_free = self.is_gone(self.builder_session())
                || team.builder_seen_at.elapsed() > self.patience() * MISSED_COMMITS;
            match (self.is_held(), team.rebuild != Rebuild::No) {
                (true, rebuilds) => is_free && (rebuilds || !self.outbox.requests.is_empty()),
                (false, rebuilds) => rebuilds || (is_free && self.owes_data()),
            }
        };
        match wants_it {
            _ if !self.is_shared() => None,
            true => Some(Builder { name: team.name, generation: self.generation() + 1 }),
            false => self.stored.manifest.builder.filter(|_| !self.is_builder()),
        }
    }

    /// Whether to commit in order to become the builder, to stay it, or to stop being it.
    pub fn is_claim_due(&self) -> bool {
        self.next_builder().map(|builder| builder.name) != self.builder()
            || (self.is_builder() && self.team.builder_seen_at.elapsed() > self.patience())
    }

    /// Whether only another instance can end a wait, so that the log has to be watched.
    pub fn waits_for_others(&self) -> bool {
        self.is_shared()
            && match self.pending.get(self.outbox.posted.len()) {
                Some(batch) => !batch.is_attended,
                None => {
                    self.is_held()
                        || (self.owes_data() && !self.is_builder() && !self.is_claim_due())
                }
            }
    }
}

impl Shared {
    /// Finishes the next batch as reads, if its owner will not. Says whether it tried.
    pub(super) fn take_over(&self, state: &mut Guard<'_>) -> Result<bool> {
        let next = state.outbox.posted.len();
        let Some(batch) = state.pending.get(next).filter(|batch| !batch.is_attended).cloned()
        else {
            return Ok(false);
        };
        let size = batch.keys.len() * state.epoch.geometry.record_size();
        let patience = state.patience() + Duration::from_secs_f64(size as f64 / SLOWEST_RATE);
        if next == 0
            && !state.is_gone(batch.session)
            && state.team.oldest_since.elapsed() > patience
        {
            state.team.gone.extend(batch.session);
        }
        if !state.is_gone(batch.session)
            || state.outbox.has_adopted()
            || !state.is_ready_for(state.timeline.clock)
        {
            return Ok(false);
        }
        state.pending[next].is_attended = true;
        let (query, head) = (Query::plan(state, &batch), state.head());
        MutexGuard::unlocked(state, || {
            // As for our own batches: the registration is in the durable head before any probe.
            self.context.remember(head, true)?;
            self.finish(&query, true, |_| Ok(()))
        })?;
        Ok(true)
    }

    /// A server that saw a connection close spares us the patience.
    pub(super) fn ask_after_the_silent(&self, state: &mut Guard<'_>) {
        let suspicion = SUSPICION + state.outbox.round_trip.unwrap_or_default() * 4;
        let (session, since) = match state.pending.front() {
            Some(batch) => (batch.session, state.team.oldest_since),
            None => (state.builder_session(), state.team.builder_seen_at),
        };
        if let Some(session) = session.filter(|_| !state.is_gone(session))
            && since.max(state.team.asked_at).elapsed() > suspicion
        {
            state.team.asked_at = Instant::now();
            if MutexGuard::unlocked(state, || self.context.server.has_ended(session)) {
                state.team.gone.push(session);
                self.syncer.notify_one();
            }
        }
    }

    /// What looks like tampering is not, if the others have `finished` the work and deleted what
    /// it read.
    pub(super) fn excuse(
        &self,
        state: &mut Guard<'_>,
        outcome: Result<()>,
        finished: impl FnOnce(&State) -> bool,
    ) -> Result<()> {
        match outcome {
            Err(error) if error.kind() == ErrorKind::Tampered && state.is_shared() => {
                self.catch_up(state)?;
                if finished(state) { Ok(()) } else { Err(error) }
            }
            outcome => outcome,
        }
    }
}
