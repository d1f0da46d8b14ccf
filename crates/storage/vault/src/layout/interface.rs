//! What a layout has to provide.
//!
//! The engine calls a layout under its lock, so once it has started, no method of [`Layout`] may use the
//! storage. Work that needs it is handed out as a value, such as [`Probes`] or a [`Step`], which runs without the lock.

use std::ops::Range;
use std::sync::Arc;

use veilram_error::Result;
use veilram_store::Traffic;

use super::workspace::{Sink, Workspace};
use crate::context::Epoch;
use crate::format::{Group, StoredLayout};
use crate::geometry::Geometry;
use crate::log::{LogPosition, PendingBatch};
use crate::names::{EntryTag, RunName};
use crate::numbers::{Period, QueryNumber};
use crate::record::{BlockId, BlockKey, Record};

/// Where the blocks lie, and how they move.
///
/// All that it stores and probes has to follow from the log alone. Then any instance can finish
/// another's batch with the same probes, and another's step with the same bytes.
pub(crate) trait Layout: Inspect + Send {
    /// Reads what it has to know before the logs are replayed, from `first_period` on.
    fn load(&mut self, _position: LogPosition, _first_period: Period) -> Result<()> {
        Ok(())
    }

    /// Notes that the replay has had all entries before `query`. Up to the manifest's tick, that is all
    /// that a layout hears of the ticks.
    fn note_replayed_to(&mut self, _query: QueryNumber) {}

    /// Hears of every registration in the log's order, whoever made it. A layout whose dummies follow
    /// from the query's number alone has no use for that.
    fn note_registration(&mut self, _batch: &PendingBatch) {}

    /// Takes in the results of the next batch.
    fn add_results(&mut self, results: &[u8]);

    /// Notes that later results belong to the next period's log.
    fn start_next_period(&mut self);

    /// Moves past the tick at `position`, which ended with `tag`. Every run that goes live has its
    /// data.
    fn start_next_tick(&mut self, position: LogPosition, tag: EntryTag);

    /// Tells what has gone live with the current tick.
    fn went_live(&self, position: LogPosition) -> WentLive;

    /// For how many queries garbage may pile up before they wait for it to be deleted, if that is limited.
    fn garbage_window(&self) -> Option<u64> {
        None
    }

    /// The oldest period whose log it could not do without.
    fn first_needed_period(&self) -> Period;

    /// The newest record of a key, if it is among the results and a batch's probes do not find it.
    fn recent_record(&self, key: BlockKey) -> Option<Record<'_>>;

    /// Whether everything that query number `query` would probe has been built.
    fn is_ready_for(&self, query: QueryNumber) -> bool;

    /// Notes that another instance has built, durably, the data that `query` would probe.
    fn trust_built_for(&mut self, query: QueryNumber);

    /// Decides what a batch that has just been registered probes.
    fn plan_probes(&self, position: LogPosition, lookup: Lookup<'_>) -> Box<dyn Probes>;

    /// Lists the downloads that the next batch would otherwise have to wait for.
    fn preloads(&self, position: LogPosition) -> Vec<Preload>;

    /// Whether any of these steps is due.
    fn has_due_step(&self, pace: Pace, steps: Steps) -> bool;

    /// Hands out the one of these steps that is due first.
    fn next_step(&self, pace: Pace, steps: Steps) -> Option<Box<dyn Step>>;

    /// By how many bytes of work the steps are behind their schedule.
    fn debt(&self, pace: Pace) -> f64;

    /// Notes that a step was made.
    fn finish_step(&mut self, step: StepId);

    /// Whether a step still has to be made, by this instance or another.
    fn is_step_open(&self, step: StepId) -> bool;

    /// Whether a step has finished something that other instances may be waiting for.
    fn is_milestone(&self, step: StepId) -> bool;

    /// Whether a run is live or being built.
    fn has_run(&self, run: RunName) -> bool;

    /// Returns what a manifest has to hold of it.
    fn to_stored(&self) -> StoredLayout;

    /// Takes over the steps that another manifest shows as done. That manifest may be a fork's.
    fn adopt_steps(&mut self, stored: &StoredLayout);

    /// Lists the groups that it needs now.
    fn groups(&self) -> Vec<Group>;

    /// Lists the groups that [`Layout::start_next_tick`] would add.
    fn groups_of_next_tick(&self, position: LogPosition, tag: EntryTag) -> Vec<Group>;

    /// Returns the sizes for a rebuild, if growing from `old_capacity` to `capacity` calls for one.
    fn geometry_for(&self, old_capacity: u64, capacity: u64) -> Result<Option<Geometry>>;

    /// Whether it has grown so far by itself that it should be rebuilt.
    fn is_outgrown(&self, _capacity: u64) -> bool {
        false
    }

    /// Plans to move every block to `epoch` under a new label, with room for `added` more. The
    /// layout takes no more results after this.
    fn plan_rebuild(
        &mut self,
        position: LogPosition,
        epoch: Arc<Epoch>,
        added: u64,
    ) -> Box<dyn Rebuild>;
}

/// What the start of a tick has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum WentLive {
    Nothing,
    SmallRun,
    /// Enough has died with it to be worth a checkpoint.
    LargeRun,
}

/// The queries of one batch.
pub(crate) struct Lookup<'a> {
    pub first: QueryNumber,
    pub keys: &'a [BlockKey],
    /// For each query, an earlier one with the same key that has no result yet. That is the first in
    /// this batch, or else the one in the latest pending batch that has the key.
    pub repeats: &'a [Option<QueryNumber>],
}

/// The reads of one batch.
pub(crate) trait Probes: Send {
    /// Makes them, and gives `found` each record that was sought, with its query's position.
    fn fetch(&self, found: &mut dyn FnMut(usize, Record<'_>)) -> Result<()>;
}

/// A download that belongs to one run.
pub(crate) struct Preload {
    pub run: RunName,
    pub load: Box<dyn FnOnce() -> Result<()>>,
}

/// The public numbers by which steps fall due.
#[derive(Clone, Copy)]
pub(crate) struct Pace {
    pub position: LogPosition,
    /// How many queries this engine has made. One that has made many may merge ahead.
    pub queries_made: u64,
}

/// Which steps are meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Steps {
    All,
    /// The steps whose output every instance needs. On a shared vault they are the builder's.
    Common,
    /// The steps that this instance makes for itself, such as a filter for want of memory.
    Own,
}

#[derive(Clone, Copy)]
pub(crate) struct StepId {
    pub run: RunName,
    pub number: u64,
}

/// A piece of background work that fits in memory.
pub(crate) trait Step {
    fn id(&self) -> StepId;

    fn perform(self: Box<Self>, workspace: &mut Workspace, sink: &dyn Sink) -> Result<()>;
}

/// Blocks to add in bulk. Their ids must be distinct, and absent from the vault.
pub struct Load<'a> {
    /// How many there are.
    pub count: u64,
    /// Puts the next value in the (empty) buffer, and returns its id.
    pub next: &'a mut dyn FnMut(&mut Vec<u8>) -> Result<BlockId>,
}

/// The same, with the keys that stand for the ids.
pub(crate) struct KeyedLoad<'a> {
    pub count: u64,
    pub next: &'a mut dyn FnMut(&mut Vec<u8>) -> Result<BlockKey>,
}

/// The writing of a whole new epoch.
pub(crate) trait Rebuild {
    /// Lists the groups that it writes.
    fn groups(&self) -> Vec<Group>;

    fn perform(
        self: Box<Self>,
        load: Option<&mut KeyedLoad<'_>>,
        workspace: &mut Workspace,
        sink: &dyn Sink,
    ) -> Result<Rebuilt>;
}

pub(crate) struct Rebuilt {
    pub layout: Box<dyn Layout>,
    /// The period with which the new epoch's log starts.
    pub first_period: Period,
}

/// Reading all of a layout while no engine runs on it. The order of the reads must not depend on
/// the content.
pub(crate) trait Inspect {
    fn stored_bytes(&self) -> u64;

    /// The bytes of the headers that an instance downloads before its first access.
    fn index_bytes(&self) -> u64;

    /// About how many blocks an access moves in the long run.
    fn blocks_per_access(&self) -> u64;

    /// What [`Inspect::scan`] moves.
    fn scan_traffic(&self, now: QueryNumber) -> Traffic;

    /// Gives `take` the records of all runs that are live at `now`, and tells `progress` of the bytes. Of
    /// a key's records there and in the logs, the newest is the key's state.
    fn scan(
        &mut self,
        now: QueryNumber,
        take: &ScanSink<'_>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()>;

    /// Verifies every byte, and tells `progress` of each part's size. Beside other instances,
    /// `later` gives the layout of a later manifest, which excuses what has since been replaced.
    fn check(
        &self,
        later: &dyn Fn() -> Result<Option<StoredLayout>>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()>;

    /// Gives `sink` every intact record. If any record or log entry is lost, returns what each
    /// part of the layout still proves.
    fn salvage(
        &self,
        are_logs_whole: bool,
        sink: &mut SalvageSink<'_>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<Box<dyn Evidence>>>;
}

/// A scan reads so many segments between two reports of its progress.
pub(crate) const SCAN_TASKS: usize = 64;

/// Takes the records of one segment, and the number of its slots.
pub(crate) type ScanSink<'a> = dyn Fn(&[Record<'_>], usize) -> Result<()> + Sync + 'a;

/// Takes a record, and what is known of it.
pub(crate) type SalvageSink<'a> = dyn FnMut(Record<'_>, Standing) -> Result<()> + 'a;

#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    /// No query before this one has replaced the record.
    pub safe_until: QueryNumber,
    /// A later one is known to have done so. Its record may be lost, or may have been a tombstone.
    pub is_replaced: bool,
}

impl Standing {
    pub fn safe_until(query: QueryNumber) -> Self {
        Self { safe_until: query, is_replaced: false }
    }
}

/// What one part of a damaged vault proves about the queries that it covers.
pub(crate) trait Evidence: Send + Sync {
    fn queries(&self) -> Range<QueryNumber>;

    /// Before this query, a key of which no record is left may still have had one.
    fn forgets_until(&self) -> QueryNumber {
        QueryNumber(0)
    }

    /// Whether none of those queries can have replaced the newest intact record of `key`.
    /// `version` is that record's, or `None` if no record of the key is intact.
    fn shows_untouched(&self, key: BlockKey, version: Option<QueryNumber>) -> bool;
}
