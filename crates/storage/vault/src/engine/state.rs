//! The parts of an engine, and the transitions that concern several of them. Nothing here does I/O.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use veilram_crypto::checksum;
use veilram_error::{Error, ErrorKind, Result};

use super::callers::{Callers, Outcomes};
use super::exchange_state::ExchangeState;
use super::query::Query;
use crate::checkpoint::{CheckpointState, Manifest, Needs, StoredRoot};
use crate::context::{Context, Epoch};
use crate::format::{Cursor, Group};
use crate::history::{Head, VerifiedHistory};
use crate::keys::Keys;
use crate::layout::{Layout, Pace, Rebuilt, Steps, WentLive};
use crate::log::{Applied, Author, Entry, Kind, LogState, Outbox, PendingBatch, Ticket};
use crate::names::WriterName;
use crate::numbers::{EntryNumber, Generation, Period, QueryNumber};
use crate::sharing::{self, Sharing, Workload};
use crate::{layouts, record};

pub(super) struct State {
    pub epoch: Arc<Epoch>,
    pub log: LogState,
    pub history: VerifiedHistory,
    pub layout: Box<dyn Layout>,
    pub checkpoints: CheckpointState,
    pub sharing: Box<dyn Sharing>,

    pub outbox: Outbox,
    pub exchange: ExchangeState,
    pub callers: Callers,
    pub merging: Merging,
    pub rebuild: RebuildPhase,
    /// The last log entry that the rebuild under way includes.
    pub rebuilt_from: Option<EntryNumber>,
    pub lifecycle: Lifecycle,
}

/// How this engine's own merge steps stand.
#[derive(Default)]
pub(super) struct Merging {
    pub is_in_step: bool,
    /// The bytes that the step under way has moved.
    pub step_bytes: f64,
    /// No step starts while the vault is being rebuilt.
    pub is_paused: bool,
    /// How many queries this engine has made since it started.
    pub queries_made: u64,
}

/// How far this instance is with rebuilding the vault.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RebuildPhase {
    None,
    /// It waits to become the builder.
    Claiming,
    /// It writes the new epoch's runs.
    Building,
    /// The state is the new epoch's, and no root names that yet.
    Committing,
}

#[derive(Default)]
pub(super) struct Lifecycle {
    pub has_threads: bool,
    pub is_stopping: bool,
    pub failure: Option<Error>,
    /// The failure is only that the others have moved on, and no answer is in doubt.
    pub is_left_behind: bool,
    /// The call that met the failure must not be made again, even so.
    pub is_final: bool,
}

impl State {
    /// Returns the state before the first log that the root's manifest needs.
    pub fn new(context: &Arc<Context>, root: Arc<StoredRoot>) -> Self {
        let manifest = &root.manifest;
        let epoch = Epoch::new(context, &manifest.keys.master, manifest.epoch, manifest.geometry);
        let layout = layouts::open(&epoch, manifest);
        let start = (manifest.first_period, manifest.before_first_period);
        let writer = WriterName(context.new_name());
        let needs = Needs::new(epoch.name, manifest.first_period, layout.groups());
        Self {
            log: LogState::new(epoch.geometry, manifest.position(), start, manifest.keys.clone()),
            history: VerifiedHistory::new(manifest.history.clone(), manifest.head(), writer),
            sharing: sharing::choose(context, manifest.builder),
            checkpoints: CheckpointState::new(root, needs, context.mode),
            epoch,
            layout,
            outbox: Outbox::default(),
            exchange: ExchangeState::default(),
            callers: Callers::default(),
            merging: Merging::default(),
            rebuild: RebuildPhase::None,
            rebuilt_from: None,
            lifecycle: Lifecycle::default(),
        }
    }

    /// Fails if the engine has.
    pub fn check(&self) -> Result<()> {
        self.lifecycle.failure.clone().map_or(Ok(()), Err)
    }

    /// The most live blocks that this instance's accesses may leave.
    pub fn block_limit(&self) -> u64 {
        let position = self.log.position();
        let is_frozen = self.epoch.context.is_capacity_frozen.load(Relaxed);
        if is_frozen { position.capacity } else { position.limit() }
    }

    pub fn head(&self) -> Head {
        self.history.head(self.log.end().last_entry)
    }

    pub fn author(&self) -> Author {
        Author {
            writer: self.history.own_writer(),
            generation: self.history.generation(),
            is_sharing: self.sharing.has_peers(),
        }
    }

    /// Returns the period of the next entry, and the place where it goes.
    pub fn cursor(&self) -> (Period, Cursor) {
        let (period, offset) = self.log.next_place();
        let root = self.sharing.has_peers().then(|| checksum(&self.checkpoints.root().bytes));
        (period, Cursor { log: self.epoch.log(period), offset, root })
    }

    /// Whether queries of the current tick can be probed.
    pub fn is_ready(&self) -> bool {
        self.layout.is_ready_for(self.log.position().tick_start)
    }

    /// The oldest pending batch for which this instance has no result ready.
    pub fn next_batch(&self) -> Option<&PendingBatch> {
        self.log.pending().get(self.outbox.result_count())
    }

    pub fn plan_query(&self, batch: &PendingBatch) -> Query {
        Query::plan(batch, self.epoch.geometry, &self.log, &*self.layout)
    }
}

/// Following the log.
impl State {
    /// Takes in the next entry, whose tick has been reached.
    pub fn apply(&mut self, entry: &Entry<'_>) -> Result<()> {
        let oldest = self.log.pending().front().cloned();
        let applied = self.log.apply(entry)?;
        self.sharing.note_entry(applied, entry.author.session(), oldest.is_some());
        if let Some(batch) = self.log.pending().back().filter(|_| applied == Applied::Registration)
        {
            self.layout.note_registration(batch);
        }
        let mut results = &[][..];
        if let Some(batch) = oldest.filter(|_| applied == Applied::Result) {
            results = entry.payload;
            self.layout.add_results(results);
            self.callers.leave(&batch);
        }
        self.checkpoints.note_groups([Group::Log(self.epoch.name, self.log.period())]);
        let records = record::in_results(results, self.epoch.geometry.result_size());
        self.epoch.context.cache.lock().follow(entry.number, records);
        Ok(())
    }

    /// Takes in an entry that this instance has appended for the caller with this ticket.
    pub fn apply_own(
        &mut self,
        entry: &Entry<'_>,
        ticket: Option<Ticket>,
        outcomes: &mut Outcomes,
    ) -> Result<()> {
        self.apply(entry)?;
        self.history.note_entry(entry.number, entry.author.writer);
        self.checkpoints.note_change();
        self.sharing.note_own_activity();
        let Some(ticket) = ticket else { return Ok(()) };
        self.outbox.remove(ticket);
        match (entry.kind, self.log.pending().back()) {
            (Kind::Registration { .. }, Some(batch)) => {
                self.callers.attend(batch);
                self.merging.queries_made += batch.keys.len() as u64;
                self.epoch.context.accesses.fetch_add(batch.keys.len() as u64, Relaxed);
                outcomes.registered.push((ticket, self.plan_query(batch)));
            }
            _ => outcomes.logged.push(ticket),
        }
        Ok(())
    }

    /// Takes in an entry of another instance that shares the vault.
    pub fn apply_foreign(&mut self, entry: &Entry<'_>, outcomes: &mut Outcomes) -> Result<()> {
        match entry.kind.query() {
            Some(query) => self.reach_on_trust(query),
            // The first result wins, and ours were all worked out on top of the one that lost.
            None => {
                for (ticket, batch) in
                    self.outbox.discard_results().into_iter().zip(self.log.pending())
                {
                    outcomes.overtaken.push(ticket);
                    self.callers.leave(batch);
                }
            }
        }
        self.apply(entry)?;
        self.history.note_entry(entry.number, entry.author.writer);
        Ok(())
    }

    /// Moves on to the tick of `query`. An instance that shares the vault registers there only once
    /// the runs that it probes are durable, so they need not be built again.
    pub fn reach_on_trust(&mut self, query: QueryNumber) {
        while self.log.tick_end() <= query {
            self.log.skip_to(self.log.tick_end());
            self.layout.trust_built_for(self.log.tick_end());
            self.start_next_tick();
        }
    }

    /// Whether a caller waits for the next tick, and that can start.
    pub fn should_start_next_tick(&self) -> bool {
        self.outbox.request_count() > 0
            && self.log.final_tag().is_some()
            && self.layout.is_ready_for(self.log.tick_end())
            && !self.checkpoints.is_overdue()
            && !self.is_garbage_overdue()
    }

    /// Whether this instance is still committing or deleting, and has got too far ahead of that.
    fn is_garbage_overdue(&self) -> bool {
        let since_clean = self.log.tick_end().0.saturating_sub(self.checkpoints.clean_at().0);
        self.layout.garbage_window().is_some_and(|window| since_clean > window)
            && (self.checkpoints.is_open() || self.checkpoints.is_deleting())
    }

    /// Moves to the next tick. This one is complete, and the runs that go live have their data.
    pub fn start_next_tick(&mut self) {
        let finished = self.log.position();
        self.log.start_next_tick();
        let position = self.log.position();
        if self.epoch.geometry.period_of(position.tick_start) > self.log.period() {
            self.start_next_period();
        }
        self.layout.start_next_tick(finished, self.log.end().tag);
        self.layout.adopt_steps(&self.checkpoints.root().manifest.layout);
        self.log.retire_before(self.layout.first_needed_period());
        if self.sharing.has_peers() {
            // Another instance may write these runs, and this one may have to delete them.
            let runs =
                self.layout.groups().into_iter().filter(|group| matches!(group, Group::Run(_)));
            self.checkpoints.note_groups(runs);
        }
        // Others replay from the manifest when they join, so a builder commits for every new run.
        let is_worthwhile = match self.layout.went_live(position) {
            WentLive::Nothing => false,
            WentLive::SmallRun => self.sharing.is_builder(),
            WentLive::LargeRun => true,
        };
        self.checkpoints.note_tick(position.tick_start, self.epoch.geometry, is_worthwhile);
    }

    pub fn start_next_period(&mut self) {
        self.log.start_next_period();
        self.layout.start_next_period();
    }

    /// Replaces the epoch by one that this instance has built, with `added` more blocks and this capacity.
    pub fn start_epoch(
        &mut self,
        epoch: Arc<Epoch>,
        rebuilt: Rebuilt,
        added: u64,
        capacity: u64,
        keys: Keys,
    ) {
        self.log =
            self.log.after_rebuild(epoch.geometry, rebuilt.first_period, added, capacity, keys);
        let entry = self.log.end().last_entry;
        self.history.note_entry(entry, self.history.own_writer());
        epoch.context.cache.lock().resume(epoch.name, entry);
        self.epoch = epoch;
        self.layout = rebuilt.layout;
        self.rebuild = RebuildPhase::Committing;
        self.sharing.note_rebuilt();
        self.merging.is_paused = false;
        self.merging.step_bytes = 0.0;
        self.checkpoints.set_rebuilding(Vec::new());
        self.checkpoints.note_change();
        self.checkpoints.enable();
    }
}

/// Merges, and the builder's role.
impl State {
    pub fn pace(&self) -> Pace {
        Pace { position: self.log.position(), queries_made: self.merging.queries_made }
    }

    /// The steps that this instance makes. While it replays the logs, it cannot wait for a builder.
    pub fn own_steps(&self) -> Steps {
        if self.sharing.does_the_merges() || !self.checkpoints.is_enabled() {
            Steps::All
        } else {
            Steps::Own
        }
    }

    pub fn has_due_step(&self, steps: Steps) -> bool {
        !self.merging.is_paused && self.layout.has_due_step(self.pace(), steps)
    }

    pub fn workload(&self) -> Workload {
        Workload {
            is_rebuilding: self.rebuild != RebuildPhase::None,
            is_merging: self.merging.is_in_step,
            has_due_merges: self.has_due_step(Steps::Common),
            has_requests: self.outbox.request_count() > 0,
        }
    }

    /// Whether this instance has to commit in order to become the builder, to stay it, or to resign.
    pub fn is_election_commit_due(&self) -> bool {
        self.sharing.is_commit_due(self.workload())
    }

    /// Whether only another instance can end a wait, so that the log has to be watched.
    pub fn waits_for_others(&self) -> bool {
        let waits_for_builder = || {
            self.has_due_step(Steps::Common)
                && !self.sharing.is_builder()
                && !self.is_election_commit_due()
        };
        self.sharing.has_peers()
            && match self.next_batch() {
                Some(batch) => !self.callers.is_attended(batch),
                None => self.sharing.is_other_rebuilding() || waits_for_builder(),
            }
    }
}

/// Roots. The log alone decides what the vault holds. From a root an instance learns only how far
/// the merges are, who does them, and which logs are retired.
impl State {
    pub fn ask_for_checkpoint(&mut self) {
        self.checkpoints.ask(self.log.position().tick_start);
    }

    pub fn needs(&self) -> Needs {
        let mut groups = self.layout.groups();
        if let Some(tag) = self.log.final_tag() {
            // Another instance may be building these already.
            groups.extend(self.layout.groups_of_next_tick(self.log.position(), tag));
        }
        Needs::new(self.epoch.name, self.log.first_period().0, groups)
    }

    pub fn deletable(&self) -> Vec<Group> {
        self.checkpoints.deletable(|| self.needs())
    }

    pub fn next_manifest(&self) -> Manifest {
        let generation = self.history.generation() + 1;
        let (first_period, before_first_period) = self.log.first_period();
        Manifest {
            generation,
            epoch: self.epoch.name,
            geometry: self.epoch.geometry,
            capacity: self.log.position().capacity,
            tick_start: self.log.position().tick_start,
            layout: self.layout.to_stored(),
            // A new master key must not change which block an id stands for.
            block_key: (self
                .log
                .keys()
                .roster
                .as_ref()
                .map(|_| self.epoch.context.block_key.clone()))
            .or_else(|| self.checkpoints.root().manifest.block_key.clone()),
            first_period,
            before_first_period,
            keys: self.log.keys().clone(),
            last_entry: self.log.end().last_entry,
            history: self.history.writers().clone(),
            builder: self.sharing.next_builder(self.workload(), generation),
        }
    }

    /// Takes in a root, whoever committed it. `asked_with` was the latest generation when the
    /// request that brought it was sent.
    pub fn take_root(&mut self, bytes: Vec<u8>, asked_with: Generation) -> Result<()> {
        let root = StoredRoot::open(&self.epoch.context, bytes)?;
        if root.manifest.epoch == self.epoch.name
            && root.manifest.keys.master.expose() != self.epoch.master.expose()
        {
            return Err(Error::tampered(
                "the vault's root has a master key that no member has made",
            ));
        }
        if !self.history.accept_root(root.manifest.head(), asked_with)? {
            return Ok(());
        }
        self.sharing.note_root(root.manifest.builder);
        self.checkpoints.set_root(root);
        let is_committed = self.is_rebuild_committed();
        let has_role = self.sharing.does_the_merges();
        let root_entry = self.checkpoints.root().manifest.last_entry;
        if has_role && !is_committed && self.rebuilt_from.is_some_and(|entry| entry < root_entry) {
            // Nobody appends after a rebuild's notice without first taking the role away.
            return Err(Error::tampered(
                "the vault was forked: its log went on while it was being rebuilt",
            ));
        }
        match self.rebuild {
            RebuildPhase::Claiming if has_role => self.rebuild = RebuildPhase::Building,
            RebuildPhase::Building | RebuildPhase::Committing if !has_role && !is_committed => {
                return Err(broken_off());
            }
            RebuildPhase::Committing if !is_committed => self.history.ignore_root(),
            _ => {}
        }
        self.layout.adopt_steps(&self.checkpoints.root().manifest.layout);
        self.check_root()
    }

    /// Whether the latest root is of the epoch that this instance has just built.
    pub fn is_rebuild_committed(&self) -> bool {
        self.rebuild == RebuildPhase::Committing
            && self.checkpoints.root().manifest.epoch == self.epoch.name
    }

    /// Once the log is read as far as the latest root knows it, the two have to agree.
    pub fn check_root(&mut self) -> Result<()> {
        let root = self.checkpoints.root().clone();
        let manifest = &root.manifest;
        if manifest.epoch == self.epoch.name
            && self.history.check_root(&manifest.history, self.log.end().last_entry)?
        {
            self.reach_on_trust(manifest.tick_start);
            if !self.sharing.does_the_merges() {
                self.checkpoints.leave_to_others(self.needs());
            }
        }
        Ok(())
    }

    /// Whether the log of `period` may have been deleted.
    pub fn is_retired(&self, period: Period) -> bool {
        let manifest = &self.checkpoints.root().manifest;
        manifest.epoch != self.epoch.name || manifest.first_period > period
    }
}

pub(super) fn broken_off() -> Error {
    Error::new(
        ErrorKind::Unreachable,
        "another instance broke off the rebuilding of the vault, and nothing was changed; try again",
    )
}
