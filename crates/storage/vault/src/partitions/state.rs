//! The index, the partitions and the evictions of a running engine.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use veilram_crypto::Key;
use veilram_error::Result;

use super::eviction::Contents;
use super::index::Index;
use super::partition::{HeldRun, Partition};
use super::plan::Memory;
use super::probes::PartitionProbes;
use super::run::Run;
use super::schedule::Schedule;
use super::waiting::{FreeCells, WaitingRecords};
use crate::context::Epoch;
use crate::format::{self, PartitionPlan, PartitionRunShape, StoredPartition, encode};
use crate::geometry::Geometry;
use crate::layout::{Pace, Steps, StoredLayout};
use crate::names::{EntryTag, RunName};
use crate::numbers::QueryNumber;
use crate::record::BlockKey;
use crate::shape::Shape;

pub(crate) struct Partitions {
    pub(super) epoch: Arc<Epoch>,
    pub(super) schedule: Schedule,
    pub(super) tick_start: QueryNumber,
    pub(super) partitions: Vec<Partition>,
    pub(super) index: Index,
    pub(super) records: Arc<WaitingRecords>,
    pub(super) cells: FreeCells,
    /// The batches without a result, oldest first.
    pub(super) pending: VecDeque<Pending>,
    /// The results on which a later query is already waiting.
    pub(super) awaited: HashMap<BlockKey, Vec<u8>>,
    /// The evictions whose lag is not over, by rising cut.
    pub(super) evictions: Vec<UnderWay>,
    /// Draws the partition of a query that has no label to go by.
    pub(super) fresh_key: Key,
}

/// A batch that has no result yet.
pub(super) struct Pending {
    pub first: QueryNumber,
    /// Each key with the version that the index had for it before.
    pub replaced: Vec<(BlockKey, Option<QueryNumber>)>,
    /// This is `None` for a batch that was finished before the manifest's tick.
    pub probes: Option<Arc<PartitionProbes>>,
}

pub(super) struct UnderWay {
    pub run: Arc<Run>,
    pub is_built: bool,
    pub due_at: QueryNumber,
    /// This is `None` while the logs are still being replayed up to the cut.
    pub contents: Option<Arc<Contents>>,
}

impl Partitions {
    pub fn empty(
        shape: Shape,
        ram: u64,
        cache: u64,
        grows: bool,
    ) -> Result<(Geometry, StoredLayout)> {
        let plan = PartitionPlan::choose(shape, ram, cache, grows)?;
        let geometry = plan.geometry(shape.block_size, ram)?;
        let schedule = Schedule { geometry, plan, start: QueryNumber(0), loaded: 0 };
        let partition =
            |number| StoredPartition { cycle: schedule.first_cycle(number), runs: Vec::new() };
        let partitions = (0..schedule.partitions()).map(partition).collect();
        let stored = format::Partitions { plan, start: schedule.start, loaded: 0, partitions };
        Ok((geometry, StoredLayout::Partitions(stored)))
    }

    /// What the runs hold is not known before their headers are read.
    pub fn open(epoch: &Arc<Epoch>, stored: &format::Partitions, tick_start: QueryNumber) -> Self {
        let schedule = Schedule::of(epoch.geometry, stored);
        let mut evictions = Vec::new();
        let mut partitions = Vec::new();
        for StoredPartition { cycle, runs } in &stored.partitions {
            let mut held = Vec::new();
            for stored in runs {
                let run = Run::new(epoch, schedule.plan.bits, stored.name, stored.shape);
                if run.shape.live_from > tick_start {
                    let due_at = schedule.due_at(&run.shape, cycle.round);
                    let is_built = stored.is_built;
                    evictions.push(UnderWay { run: run.clone(), is_built, due_at, contents: None });
                }
                held.push(HeldRun::resume(run, stored.dummies, stored.dummies_at_cut));
            }
            partitions.push(Partition::new(*cycle, held, tick_start, schedule.start));
        }
        evictions.sort_by_key(|eviction| eviction.run.shape.cut);
        Self { evictions, ..Self::new(epoch, schedule, tick_start, partitions, Index::default()) }
    }

    pub(super) fn new(
        epoch: &Arc<Epoch>,
        schedule: Schedule,
        tick_start: QueryNumber,
        partitions: Vec<Partition>,
        index: Index,
    ) -> Self {
        Self {
            epoch: epoch.clone(),
            schedule,
            tick_start,
            partitions,
            index,
            records: Arc::new(WaitingRecords::in_memory(epoch.geometry.record_size())),
            cells: FreeCells::default(),
            pending: VecDeque::new(),
            awaited: HashMap::new(),
            evictions: Vec::new(),
            fresh_key: epoch.master.derive("fresh partitions", &epoch.name.0),
        }
    }

    /// Puts the waiting records on disk, unless they take little memory or the vault was planned without a
    /// cache.
    pub(super) fn choose_where_to_wait(&mut self, blocks: u64) {
        let context = &self.epoch.context;
        let (geometry, plan, ram) = (self.epoch.geometry, self.schedule.plan, context.settings.ram);
        let memory = Memory::of(plan, geometry.block_size, blocks);
        let share = if plan.cache == 0 { ram } else { ram / 4 };
        if memory.waiting > share.min(ram.saturating_sub(memory.least()))
            && let Some(file) = context.disk_cache.waiting_file()
        {
            let key = Key::from_bytes(context.settings.entropy.bytes());
            self.records = Arc::new(WaitingRecords::on_disk(geometry.record_size(), file, key));
        }
    }

    /// Makes room for every key that this tick can leave in the index.
    pub(super) fn reserve_index(&mut self, capacity: u64) {
        let tick = self.epoch.geometry.tick();
        let blocks = self.schedule.block_bound(self.tick_start, capacity);
        self.index.reserve(blocks + tick, capacity.min(2 * blocks) + tick);
    }

    /// Names a run after all that decides its content: `tag` ends the log's chain at its cut. So two
    /// histories never seal different data under one key.
    pub(super) fn run_name(&self, shape: &PartitionRunShape, tag: EntryTag) -> RunName {
        let description = [&self.epoch.name.0[..], &tag.0, &encode(shape)].concat();
        RunName(self.epoch.master.derive("partition run name", &description).hash(&[]))
    }

    pub(super) fn due_evictions(
        &self,
        pace: Pace,
        steps: Steps,
    ) -> impl Iterator<Item = &UnderWay> {
        // An instance that has made many queries will make more, so it need not hold back.
        let reach = pace.position.next_query + pace.queries_made / 8;
        self.evictions.iter().filter(move |eviction| {
            steps != Steps::Own
                && !eviction.is_built
                && eviction.contents.is_some()
                && eviction.due_at < reach
        })
    }

    pub(super) fn eviction(&self, run: RunName) -> Option<&UnderWay> {
        self.evictions.iter().find(|eviction| eviction.run.name == run)
    }

    pub(super) fn note_built(&mut self, is_built: impl Fn(&Run) -> bool) {
        for eviction in &mut self.evictions {
            eviction.is_built |= is_built(&eviction.run);
        }
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.partitions.iter().flat_map(|partition| &partition.runs).map(|held| &held.run)
    }

    pub(super) fn is_built(&self, run: &Run) -> bool {
        run.is_live(self.tick_start)
            || self.eviction(run.name).is_some_and(|eviction| eviction.is_built)
    }
}
