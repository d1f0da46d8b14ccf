//! All that an engine does differently beside other instances, behind one trait.

use std::time::{Duration, Instant};

use veilram_error::{Error, Result};

use super::election::{Election, Workload};
use super::liveness::Liveness;
use crate::clock::Clock;
use crate::context::{Context, Mode};
use crate::format::Builder;
use crate::log::{Applied, PendingBatch};
use crate::names::{BuilderName, SessionId};
use crate::numbers::Generation;

/// Makes the choice, for an engine that starts from a root with this builder.
pub(crate) fn choose(context: &Context, builder: Option<Builder>) -> Box<dyn Sharing> {
    let own_name = BuilderName(context.new_name());
    let Mode::Shared(session) = context.mode else { return Box::new(Alone) };
    let clock = context.clock().clone();
    let timeout = context.settings.takeover_timeout;
    Box::new(AmongOthers {
        election: Election::new(clock.clone(), timeout, own_name, builder),
        liveness: Liveness::new(clock.clone(), timeout, session),
        log_end_seen_at: clock.now(),
        clock,
        timeout,
    })
}

/// The provided methods are those of an instance that has the vault to itself.
pub(crate) trait Sharing: Send {
    /// Whether others may append and commit at any time, and wait for this instance's commits.
    fn has_peers(&self) -> bool {
        false
    }

    /// Judges a change that this instance did not make. `error` is what it means if nobody else
    /// may work on the vault.
    fn allow_foreign_change(&self, error: Error) -> Result<()> {
        Err(error)
    }

    /// The longest that a thread may sleep, if the mere passing of time can call for work.
    fn wake_interval(&self) -> Option<Duration> {
        None
    }

    /// Notes the builder in a new root.
    fn note_root(&mut self, _builder: Option<Builder>) {}

    /// Notes a log entry by this session. `had_pending` says whether a batch was pending before it.
    fn note_entry(&mut self, _entry: Applied, _author: Option<SessionId>, _had_pending: bool) {}

    /// Notes that this instance has written an entry or made a step.
    fn note_own_activity(&mut self) {}

    /// Notes that this instance has read the log to its end.
    fn note_log_end_seen(&mut self) {}

    /// Notes that a new epoch has begun, with which any announced rebuild is over.
    fn note_rebuilt(&mut self) {}

    /// Notes that the server has seen a session end.
    fn note_ended(&mut self, _session: SessionId) {}

    /// Notes that this instance is closing, so that it resigns as soon as it can.
    fn note_leaving(&mut self) {}

    /// Whether the log has to be looked at before a commit. If an old copy of the vault was put
    /// back meanwhile, this instance's manifest would not go with that copy's log.
    fn is_view_stale(&self) -> bool {
        false
    }

    /// Whether the root names this instance as the builder.
    fn is_builder(&self) -> bool {
        false
    }

    /// Whether the merges are this instance's to do, since it is alone or is the builder.
    fn does_the_merges(&self) -> bool {
        true
    }

    /// Whether another instance is rebuilding the vault, so that nobody may register.
    fn is_other_rebuilding(&self) -> bool {
        false
    }

    /// Returns whom a root of this generation should name as the builder.
    fn next_builder(&self, _work: Workload, _generation: Generation) -> Option<Builder> {
        None
    }

    /// Whether the election calls for a commit by this instance.
    fn is_commit_due(&self, _work: Workload) -> bool {
        false
    }

    /// Whether this instance should finish a batch that none of its threads attends to.
    /// `oldest_size` has the bytes of its results if no earlier batch is pending. The owner of such a
    /// batch counts as dead from now on if it is late, which also frees its role as the builder.
    fn is_abandoned(&mut self, _batch: &PendingBatch, _oldest_size: Option<usize>) -> bool {
        true
    }

    /// Returns a session that holds this instance up, if it is time to ask the server about it.
    /// That is the owner of the oldest pending batch, or else the builder.
    fn suspect(
        &mut self,
        _oldest: Option<&PendingBatch>,
        _round_trip: Duration,
    ) -> Option<SessionId> {
        None
    }
}

struct Alone;

impl Sharing for Alone {}

struct AmongOthers {
    election: Election,
    liveness: Liveness,
    log_end_seen_at: Instant,
    clock: Clock,
    timeout: Duration,
}

impl AmongOthers {
    fn is_builder_gone(&self) -> bool {
        self.liveness.is_gone(self.election.builder_session())
    }
}

impl Sharing for AmongOthers {
    fn has_peers(&self) -> bool {
        true
    }

    fn allow_foreign_change(&self, _: Error) -> Result<()> {
        Ok(())
    }

    fn wake_interval(&self) -> Option<Duration> {
        Some(self.timeout / 16)
    }

    fn note_root(&mut self, builder: Option<Builder>) {
        self.election.note_root(builder);
    }

    fn note_entry(&mut self, entry: Applied, author: Option<SessionId>, had_pending: bool) {
        self.liveness.note_alive(author);
        if !had_pending || entry == Applied::Result {
            self.liveness.note_new_oldest_batch();
        }
        match entry {
            Applied::RebuildNotice => self.election.set_rebuilder(author),
            // The batches that were pending at the notice still get their results.
            Applied::Result => {}
            Applied::Registration | Applied::OtherNotice => self.election.set_rebuilder(None),
        }
    }

    fn note_own_activity(&mut self) {
        self.election.note_own_activity();
    }

    fn note_log_end_seen(&mut self) {
        self.log_end_seen_at = self.clock.now();
    }

    fn note_rebuilt(&mut self) {
        self.election.set_rebuilder(None);
    }

    fn note_ended(&mut self, session: SessionId) {
        self.liveness.presume_dead(session);
    }

    fn note_leaving(&mut self) {
        self.election.note_leaving();
    }

    fn is_view_stale(&self) -> bool {
        self.clock.since(self.log_end_seen_at) > self.timeout / 8
    }

    fn is_builder(&self) -> bool {
        self.election.is_builder()
    }

    fn does_the_merges(&self) -> bool {
        self.election.is_builder()
    }

    fn is_other_rebuilding(&self) -> bool {
        self.election.is_other_rebuilding()
    }

    fn next_builder(&self, work: Workload, generation: Generation) -> Option<Builder> {
        self.election.next_builder(work, self.is_builder_gone(), generation)
    }

    fn is_commit_due(&self, work: Workload) -> bool {
        self.election.is_commit_due(work, self.is_builder_gone())
    }

    fn is_abandoned(&mut self, batch: &PendingBatch, oldest_size: Option<usize>) -> bool {
        // A later batch has to wait for the earlier ones, so its owner's silence says nothing.
        if let Some(session) = batch.session.filter(|_| !self.liveness.is_gone(batch.session))
            && oldest_size.is_some_and(|bytes| self.liveness.is_oldest_batch_late(bytes))
        {
            self.liveness.presume_dead(session);
        }
        self.liveness.is_gone(batch.session)
    }

    fn suspect(
        &mut self,
        oldest: Option<&PendingBatch>,
        round_trip: Duration,
    ) -> Option<SessionId> {
        let (session, heard_at) = match oldest {
            Some(batch) => (batch.session, self.liveness.oldest_batch_since()),
            None => (self.election.builder_session(), self.election.builder_seen_at()),
        };
        session.filter(|_| {
            !self.liveness.is_gone(session) && self.liveness.should_ask(heard_at, round_trip)
        })
    }
}
