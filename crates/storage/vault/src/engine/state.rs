//! What the threads of an engine share, and how it moves on. Nothing here does I/O.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use veilram_crypto::checksum;
use veilram_error::{Error, Result};

use super::ledger::Ledger;
use super::outbox::Outbox;
use super::team::Team;
use crate::context::{Context, Epoch};
use crate::history::{Head, History};
use crate::log::{self, Author, Kind, Link, Notice, PeriodLog};
use crate::manifest::{Manifest, Needs, StoredRun, decode};
use crate::merge::Inputs;
use crate::record::{BlockKey, Record};
use crate::root::{KeySlot, Stored};
use crate::run::Run;
use crate::schedule::Timeline;
use crate::server::{Cursor, Group, Name, Session};

/// A batch that is registered and has no result yet.
#[derive(Clone)]
pub(super) struct Pending {
    pub first: u64,
    pub keys: Arc<[BlockKey]>,
    /// Its owner's, if that shares the vault.
    pub session: Option<Session>,
    /// Whether a thread of this engine is finishing it.
    pub is_attended: bool,
}

/// Up to `pending`, it follows from the durable entries of the log, alike for every instance.
pub(super) struct State {
    pub epoch: Arc<Epoch>,
    pub timeline: Timeline,

    pub key_slot: KeySlot,
    pub history: History,
    /// Those that are live, and those being built.
    pub runs: Vec<Arc<Run>>,

    /// Full periods that no live run covers yet, oldest first.
    pub sealed: Vec<Arc<PeriodLog>>,
    pub current: PeriodLog,
    /// The stored size of the current period's log.
    pub log_size: u64,
    pub link: Link,
    pub next_query: u64,
    pub pending: VecDeque<Pending>,

    /// The latest root, and whether it is known to belong to this history.
    pub stored: Arc<Stored>,
    pub is_root_checked: bool,
    pub writer: Name,
    pub outbox: Outbox,
    pub team: Team,
    /// By this engine.
    pub queries_made: u64,

    pub is_stepping: bool,
    /// The bytes that the step under way has moved.
    pub step_progress: f64,
    /// Keeps merges from starting a step.
    pub is_paused: bool,
    pub ledger: Ledger,
    /// Whether there is anything that the stored manifest lacks.
    pub is_dirty: bool,

    pub has_threads: bool,
    pub is_stopping: bool,
    pub failure: Option<Error>,
    /// The failure is only that others moved on, and no answer is in doubt.
    pub is_behind: bool,
}

impl State {
    /// The state before the manifest's first log.
    pub fn new(context: &Arc<Context>, stored: Arc<Stored>) -> Self {
        let manifest = &stored.manifest;
        let (epoch, runs) = manifest.open_runs(context);
        let (period, link) = manifest.first_log;
        let needs = Needs::new(epoch.name, &runs, period);
        Self {
            ledger: Ledger::new(needs, manifest.timeline.clock, context.is_shared()),
            current: PeriodLog::new(epoch.geometry, period, link),
            epoch,
            timeline: manifest.timeline.clone(),
            key_slot: stored.slot.clone(),
            history: manifest.history.clone(),
            runs,
            sealed: Vec::new(),
            log_size: 0,
            link,
            next_query: manifest.timeline.clock,
            pending: VecDeque::new(),
            stored,
            is_root_checked: true,
            writer: context.new_writer(),
            outbox: Outbox::default(),
            team: Team::new(context.new_writer()),
            queries_made: 0,
            is_stepping: false,
            step_progress: 0.0,
            is_paused: false,
            is_dirty: false,
            has_threads: false,
            is_stopping: false,
            failure: None,
            is_behind: false,
        }
    }

    pub fn check(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub fn head(&self) -> Head {
        self.history.head(self.link.sequence, self.generation())
    }

    pub fn author(&self) -> Author {
        Author { writer: self.writer, generation: self.generation(), is_shared: self.is_shared() }
    }

    /// No entry can be added to a complete tick. So all agree on where a period's log ends, and on
    /// the names of the runs that follow.
    pub fn is_tick_complete(&self) -> bool {
        self.next_query == self.timeline.tick_end() && self.pending.is_empty()
    }

    /// The period of the next entry, and its place.
    pub fn cursor(&self) -> (u64, Cursor) {
        let (period, offset) = match self.next_query / self.epoch.geometry.period {
            next if next > self.current.period && self.is_tick_complete() => (next, 0),
            _ => (self.current.period, self.log_size),
        };
        let root = self.is_shared().then(|| checksum(&self.stored.bytes));
        (period, Cursor { log: self.epoch.log(period), offset, root })
    }

    /// Takes in the next entry, whose tick has been reached.
    pub fn apply(&mut self, kind: Kind, payload: &[u8], tag: Name, author: Author) -> Result<()> {
        let (geometry, mut results) = (self.epoch.geometry, &[][..]);
        if self.pending.is_empty() || matches!(kind, Kind::Result { .. }) {
            self.team.oldest_since = Instant::now();
        }
        match kind {
            Kind::Registration { first } => {
                let keys = payload.as_chunks().0.iter().copied().map(u128::from_le_bytes);
                self.next_query = self.next_query.max(first + keys.len() as u64);
                let (keys, session) = (keys.collect(), author.session());
                self.pending.push_back(Pending { first, keys, session, is_attended: false });
                self.team.holder = None;
            }
            Kind::Result { .. } => {
                let stray = || Error::tampered("the vault's log holds a result without a query");
                self.pending.pop_front().ok_or_else(stray)?;
                self.current.add(payload);
                results = payload;
            }
            Kind::Notice { at } => {
                self.team.holder = None;
                match decode(payload)? {
                    Notice::Skip => self.next_query = self.next_query.max(geometry.tick_end(at)),
                    Notice::Grow(blocks) => {
                        self.timeline.capacity = self.timeline.capacity.max(blocks)
                    }
                    Notice::Password(slot) => self.key_slot = slot,
                    Notice::Hold => self.team.holder = author.session(),
                }
            }
        }
        self.link.follow(kind, tag);
        self.ledger.note_groups([Group::Log(self.epoch.name, self.current.period)]);
        self.epoch.context.cache.lock().follow(self.link.sequence, log::records(geometry, results));
        Ok(())
    }

    /// Moves on to the tick of query number `query`, where somebody has made sure that the live
    /// runs are durable.
    pub fn reach_on_trust(&mut self, query: u64) {
        while self.timeline.tick_end() <= query {
            self.next_query = self.timeline.tick_end();
            let due = self.runs.iter().filter(|run| run.spec.life.live_from <= self.next_query);
            due.for_each(|run| run.finish_steps(run.job.data_steps));
            self.advance();
        }
    }

    /// The newest record of a key in the logs.
    pub fn logged(&self, key: BlockKey) -> Option<Record<'_>> {
        self.current.get(key).or_else(|| self.sealed.iter().rev().find_map(|log| log.get(key)))
    }

    /// Newest first.
    pub fn live_runs(&self) -> Vec<Arc<Run>> {
        let is_live = |run: &&Arc<Run>| run.spec.is_live(self.timeline.clock);
        let mut live: Vec<_> = self.runs.iter().filter(is_live).cloned().collect();
        live.sort_by_key(|run| std::cmp::Reverse(run.spec.periods.end));
        live
    }

    pub fn has_run(&self, run: &Run) -> bool {
        self.runs.iter().any(|other| other.name == run.name)
    }

    pub fn inputs_of(&self, run: &Run) -> Inputs {
        let spec = &run.spec;
        let is_its_log =
            |log: &&Arc<PeriodLog>| spec.is_from_log() && log.period == spec.periods.start;
        Inputs {
            epoch: self.epoch.clone(),
            runs: self.runs.iter().filter(|input| input.spec.feeds(spec)).cloned().collect(),
            logs: self.sealed.iter().filter(is_its_log).cloned().collect(),
            payload: spec.payload,
            first_version: (!spec.is_base).then_some(spec.periods.start * spec.geometry.period),
        }
    }

    pub fn seal_log(&mut self) {
        let next = PeriodLog::new(self.epoch.geometry, self.current.period + 1, self.link);
        self.sealed.push(Arc::new(std::mem::replace(&mut self.current, next)));
        self.log_size = 0;
    }

    /// Whether every run that is live at query number `query` can be probed.
    pub fn is_ready_for(&self, query: u64) -> bool {
        self.runs.iter().all(|run| run.spec.life.live_from > query || run.is_ready())
    }

    /// Moves to the next tick. This one is complete, and the runs that go live have their data.
    pub fn advance(&mut self) {
        let planned = self.timeline.advance();
        let now = self.timeline.clock;
        if self.timeline.period() > self.current.period {
            self.seal_log();
        }
        for spec in planned {
            let name = self.epoch.run_name(&spec, &self.link.tag);
            self.runs.push(Arc::new(Run::new(self.epoch.clone(), name, spec, 0)));
        }
        self.adopt_steps();
        if self.is_shared() {
            self.ledger.note_groups(self.runs.iter().map(|run| Group::Run(run.name)));
        }
        self.runs.retain(|run| run.spec.life.live_until > now);
        let live = self.live_runs();
        let covered = live.first().map_or(0, |run| run.spec.periods.end);
        self.sealed.retain(|log| log.period >= covered);
        let frees_much = |run: &Arc<Run>| {
            // Others replay from the manifest when they join, so a builder keeps it fresh.
            run.spec.life.live_from == now && (run.spec.frees_much() || self.is_builder())
        };
        let is_due = live.iter().any(frees_much);
        self.ledger.tick(now, self.epoch.geometry, is_due);
        self.is_dirty = true;
    }

    fn first_log(&self) -> (u64, Link) {
        let oldest = self.sealed.first().map_or(&self.current, |log| log);
        (oldest.period, oldest.start)
    }

    pub fn needs(&self) -> Needs {
        let mut needs = Needs::new(self.epoch.name, &self.runs, self.first_log().0);
        if self.is_tick_complete() {
            // Another instance may be building these already.
            for spec in self.timeline.clone().advance() {
                needs.add(self.epoch.run_name(&spec, &self.link.tag));
            }
        }
        needs
    }

    /// The next manifest.
    pub fn manifest(&self) -> Manifest {
        let store = |run: &Arc<Run>| StoredRun {
            name: run.name,
            spec: run.spec.clone(),
            steps_done: run.steps_done(),
        };
        Manifest {
            generation: self.generation() + 1,
            builder: self.next_builder(),
            epoch: self.epoch.name,
            timeline: self.timeline.clone(),
            runs: self.runs.iter().map(store).collect(),
            first_log: self.first_log(),
            sequence: self.link.sequence,
            history: self.history.clone(),
        }
    }
}
