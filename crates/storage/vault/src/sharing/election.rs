//! The election of the *builder*: the one instance that does the merges of a shared vault.
//!
//! The root names the builder, and a commit succeeds only if the root is still the one that its
//! instance has seen. So an instance stands for election by committing a root that names it. Of two
//! that do so at once, one commit fails, and that instance finds the winner in the root.
//!
//! - An instance stands when merges are due and the role is free. The role is free if the root
//!   names nobody, or a builder that counts as dead.
//! - The builder commits at least once in every `takeover_timeout`, as a sign of life. The others
//!   count it as dead after five such times without a commit. They do so at once if the server has
//!   seen its connection close, or if one of its batches was late.
//! - The builder resigns, by committing a root that names nobody, once it has nothing to do.
//! - An instance that wants to rebuild the vault takes the role even from a living builder. It then
//!   puts a notice into the log, which stops the others' queries for as long as it has the role. If
//!   it dies, they take the role as usual, and its final commit can no longer succeed.

use std::time::{Duration, Instant};

use crate::clock::Clock;
use crate::format::Builder;
use crate::names::{BuilderName, SessionId};
use crate::numbers::Generation;

/// The builder counts as dead after so many timeouts without a commit.
const MISSED_COMMITS: u32 = 5;

/// What this instance has to do, as far as the election depends on it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Workload {
    /// It is rebuilding the vault, or wants to.
    pub is_rebuilding: bool,
    /// It is in the middle of a merge step.
    pub is_merging: bool,
    /// A step is due that only the builder makes.
    pub has_due_merges: bool,
    /// Its callers wait to register queries.
    pub has_requests: bool,
}

pub(super) struct Election {
    clock: Clock,
    timeout: Duration,
    /// What the root calls this instance while it is the builder.
    own_name: BuilderName,
    /// The builder in the latest root.
    builder: Option<Builder>,
    /// When that entry of the root last changed, which it does with each of the builder's commits.
    builder_seen_at: Instant,
    /// The session that has announced a rebuild, if only results have followed in the log since.
    rebuilder: Option<SessionId>,
    /// When this instance last wrote an entry or made a step.
    active_at: Instant,
    is_leaving: bool,
}

impl Election {
    pub fn new(
        clock: Clock,
        timeout: Duration,
        own_name: BuilderName,
        builder: Option<Builder>,
    ) -> Self {
        let now = clock.now();
        Self {
            clock,
            timeout,
            own_name,
            builder,
            builder_seen_at: now,
            rebuilder: None,
            active_at: now,
            is_leaving: false,
        }
    }

    pub fn note_root(&mut self, builder: Option<Builder>) {
        if builder != self.builder {
            self.builder = builder;
            self.builder_seen_at = self.clock.now();
        }
    }

    pub fn set_rebuilder(&mut self, session: Option<SessionId>) {
        self.rebuilder = session;
    }

    pub fn note_own_activity(&mut self) {
        self.active_at = self.clock.now();
    }

    pub fn note_leaving(&mut self) {
        self.is_leaving = true;
    }

    pub fn is_builder(&self) -> bool {
        self.builder.is_some_and(|builder| builder.name == self.own_name)
    }

    pub fn builder_session(&self) -> Option<SessionId> {
        self.builder.map(|builder| SessionId::of_name(builder.name.0))
    }

    pub fn builder_seen_at(&self) -> Instant {
        self.builder_seen_at
    }

    /// Whether another instance has announced a rebuild, and still has the role that it needs.
    pub fn is_other_rebuilding(&self) -> bool {
        self.rebuilder.is_some() && self.rebuilder == self.builder_session() && !self.is_builder()
    }

    /// Whether the next root should name this instance. `is_builder_gone` says that the root names
    /// nobody, or a session that is known to have ended.
    fn wants_role(&self, work: Workload, is_builder_gone: bool) -> bool {
        if self.is_builder() {
            // A busy instance keeps the role between two merges, which saves two commits each time.
            let was_just_active =
                !self.is_leaving && self.clock.since(self.active_at) < self.timeout / 8;
            return work.is_rebuilding || work.is_merging || work.has_due_merges || was_just_active;
        }
        let is_free = is_builder_gone
            || self.clock.since(self.builder_seen_at) > self.timeout * MISSED_COMMITS;
        if self.is_other_rebuilding() {
            // Taking the role breaks the rebuild off. That is done only to a dead instance, and only
            // by one that it blocks.
            return is_free && (work.is_rebuilding || work.has_requests);
        }
        work.is_rebuilding || (is_free && work.has_due_merges)
    }

    /// Returns whom a root of this generation should name, if this instance commits it.
    pub fn next_builder(
        &self,
        work: Workload,
        is_builder_gone: bool,
        generation: Generation,
    ) -> Option<Builder> {
        match self.wants_role(work, is_builder_gone) {
            true => Some(Builder { name: self.own_name, generation }),
            false => self.builder.filter(|_| !self.is_builder()),
        }
    }

    /// Whether this instance has to commit in order to take the role, to resign, or to show that it
    /// is alive.
    pub fn is_commit_due(&self, work: Workload, is_builder_gone: bool) -> bool {
        self.wants_role(work, is_builder_gone) != self.is_builder()
            || (self.is_builder() && self.clock.since(self.builder_seen_at) > self.timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(2);
    const OWN: Builder = Builder { name: BuilderName([1; 16]), generation: Generation(8) };
    const OTHER: Builder = Builder { name: BuilderName([2; 16]), generation: Generation(7) };

    #[test]
    fn a_silent_builder_is_replaced_and_an_idle_one_resigns() {
        let clock = Clock::manual();
        let mut election = Election::new(clock.clone(), TIMEOUT, OWN.name, Some(OTHER));
        let merges = Workload { has_due_merges: true, ..Workload::default() };
        clock.sleep(TIMEOUT * MISSED_COMMITS);
        assert_eq!(election.next_builder(merges, false, OWN.generation), Some(OTHER));
        clock.sleep(TIMEOUT);
        assert_eq!(election.next_builder(merges, false, OWN.generation), Some(OWN));
        election.note_root(Some(OWN));
        assert!(!election.is_commit_due(merges, true));
        assert_eq!(election.next_builder(Workload::default(), true, Generation(9)), None);
    }

    #[test]
    fn a_rebuild_takes_the_role_from_a_builder_but_not_from_another_rebuild() {
        let mut election = Election::new(Clock::manual(), TIMEOUT, OWN.name, Some(OTHER));
        let rebuild = Workload { is_rebuilding: true, ..Workload::default() };
        assert!(election.is_commit_due(rebuild, false));
        election.set_rebuilder(election.builder_session());
        assert!(!election.is_commit_due(rebuild, false) && election.is_commit_due(rebuild, true));
    }
}
