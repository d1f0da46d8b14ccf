//! The partitions as the engine sees them: ticks, steps and manifests.

use std::sync::Arc;

use veilram_error::Result;

use super::eviction::Eviction;
use super::load;
use super::partition::Partition;
use super::plan::check_budget;
use super::rebuild::PartitionsRebuild;
use super::run::Run;
use super::schedule::Schedule;
use super::state::{Partitions, UnderWay};
use crate::context::Epoch;
use crate::format::{self, Group, StoredPartition};
use crate::geometry::Geometry;
use crate::layout::{
    Layout, Lookup, Pace, Preload, Probes, Rebuild, Step, StepId, Steps, StoredLayout, WentLive,
};
use crate::log::{LogPosition, PendingBatch};
use crate::names::{EntryTag, RunName};
use crate::numbers::{Period, QueryNumber};
use crate::record::{BlockKey, Record};

/// A vault of a fixed capacity is planned afresh once that is raised to so many times that of its plan.
const OUTGROWN: u64 = 4;

impl Layout for Partitions {
    fn load(&mut self, position: LogPosition, first_period: Period) -> Result<()> {
        let blocks = self.schedule.block_bound(position.tick_start, position.capacity);
        check_budget(&self.epoch, self.schedule.plan, blocks, 0)?;
        self.choose_where_to_wait(blocks);
        self.reserve_index(position.capacity);
        let log_start = self.epoch.geometry.first_query(first_period);
        let Self { epoch, partitions, index, tick_start, .. } = self;
        load::read_headers(&epoch.context, partitions, *tick_start, |key, version| match version {
            // The log tells of the later versions itself, each in its turn.
            Some(version) if version < log_start => drop(index.insert(key, version)),
            _ => drop(std::hint::black_box(index.get(key))),
        })
    }

    fn note_replayed_to(&mut self, query: QueryNumber) {
        for eviction in &mut self.evictions {
            let shape = eviction.run.shape;
            if eviction.contents.is_none() && shape.cut <= query {
                let partition = &mut self.partitions[shape.partition as usize];
                eviction.contents = partition.fill_newest_run().map(Arc::new);
            }
        }
    }

    fn note_registration(&mut self, batch: &PendingBatch) {
        self.register_batch(batch);
    }

    fn add_results(&mut self, results: &[u8]) {
        self.finish_batch(results);
    }

    fn start_next_period(&mut self) {}

    fn start_next_tick(&mut self, position: LogPosition, tag: EntryTag) {
        let now = position.tick_start + self.epoch.geometry.tick();
        self.tick_start = now;
        self.reserve_index(position.capacity);
        self.evictions.retain(|eviction| eviction.run.shape.live_from > now);
        for number in 0..self.schedule.partitions() {
            let partition = &mut self.partitions[number as usize];
            partition.start_tick(now, &mut self.cells);
            let Some(shape) =
                self.schedule.evict(number, &mut partition.cycle, now, position.capacity)
            else {
                continue;
            };
            let due_at = self.schedule.due_at(&shape, partition.cycle.round);
            let name = self.run_name(&shape, tag);
            let run = Run::new(&self.epoch, self.schedule.plan.bits, name, shape);
            self.partitions[number as usize].start_eviction(run.clone());
            self.evictions.push(UnderWay { run, is_built: false, due_at, contents: None });
        }
        self.note_replayed_to(now);
    }

    fn went_live(&self, position: LogPosition) -> WentLive {
        let interval = self.schedule.checkpoint_interval(self.partitions[0].cycle.round);
        match position.tick_start.0.is_multiple_of(interval) {
            true => WentLive::LargeRun,
            // Other instances learn of new runs from the commit that follows their last step.
            false => WentLive::Nothing,
        }
    }

    fn garbage_window(&self) -> Option<u64> {
        Some(self.schedule.garbage_window(self.partitions[0].cycle.round))
    }

    fn first_needed_period(&self) -> Period {
        let oldest = self.partitions.iter().map(|partition| partition.covered).min();
        self.epoch.geometry.period_of(oldest.unwrap_or(self.schedule.start))
    }

    fn recent_record(&self, key: BlockKey) -> Option<Record<'_>> {
        Record::parse(self.awaited.get(&key)?)
    }

    fn is_ready_for(&self, query: QueryNumber) -> bool {
        let is_ready = |eviction: &UnderWay| eviction.is_built || !eviction.run.is_live(query);
        self.evictions.iter().all(is_ready)
    }

    fn trust_built_for(&mut self, query: QueryNumber) {
        self.note_built(|run| run.shape.live_from <= query);
    }

    fn plan_probes(&self, _: LogPosition, lookup: Lookup<'_>) -> Box<dyn Probes> {
        let batch = self.pending.iter().find(|batch| batch.first == lookup.first);
        let probes = batch.and_then(|batch| batch.probes.clone());
        Box::new(probes.expect("a batch is pending only within its own tick"))
    }

    fn preloads(&self, _: LogPosition) -> Vec<Preload> {
        Vec::new()
    }

    fn has_due_step(&self, pace: Pace, steps: Steps) -> bool {
        self.due_evictions(pace, steps).next().is_some()
    }

    fn next_step(&self, pace: Pace, steps: Steps) -> Option<Box<dyn Step>> {
        let urgency = |eviction: &&UnderWay| (eviction.run.shape.live_from, eviction.due_at);
        Some(Box::new(Eviction {
            contents: self.due_evictions(pace, steps).min_by_key(urgency)?.contents.clone()?,
            records: self.records.clone(),
            cells: self.cells.count(),
            partition_bits: self.schedule.plan.bits,
        }))
    }

    fn debt(&self, pace: Pace) -> f64 {
        let owed = |UnderWay { run, due_at, .. }: &UnderWay| {
            let elapsed = pace.position.next_query.0.saturating_sub(due_at.0) as f64;
            // An eviction reads about as much as it writes.
            2.0 * run.size.bytes() as f64 * elapsed / (run.shape.live_from - *due_at) as f64
        };
        self.evictions.iter().filter(|eviction| !eviction.is_built).map(owed).sum()
    }

    fn finish_step(&mut self, step: StepId) {
        self.note_built(|run| run.name == step.run);
    }

    fn is_step_open(&self, step: StepId) -> bool {
        self.eviction(step.run).is_some_and(|eviction| !eviction.is_built)
    }

    fn is_milestone(&self, step: StepId) -> bool {
        self.eviction(step.run).is_some_and(|done| self.is_ready_for(done.run.shape.live_from))
    }

    fn has_run(&self, name: RunName) -> bool {
        self.runs().any(|run| run.name == name)
    }

    fn to_stored(&self) -> StoredLayout {
        let store = |partition: &Partition| StoredPartition {
            cycle: partition.cycle,
            runs: partition
                .runs
                .iter()
                .map(|held| held.to_stored(self.is_built(&held.run)))
                .collect(),
        };
        let Schedule { plan, start, loaded, .. } = self.schedule;
        let partitions = self.partitions.iter().map(store).collect();
        StoredLayout::Partitions(format::Partitions { plan, start, loaded, partitions })
    }

    fn adopt_steps(&mut self, stored: &StoredLayout) {
        let StoredLayout::Partitions(stored) = stored else { return };
        // A run's name follows from its content, so a fork's run of the same name is the same run.
        self.note_built(|run| {
            let runs = stored.partitions.get(run.shape.partition as usize).map(|other| &other.runs);
            runs.into_iter().flatten().any(|other| other.name == run.name && other.is_built)
        });
    }

    fn groups(&self) -> Vec<Group> {
        self.runs().map(|run| Group::Run(run.name)).collect()
    }

    fn groups_of_next_tick(&self, position: LogPosition, tag: EntryTag) -> Vec<Group> {
        let cut = position.tick_start + self.epoch.geometry.tick();
        let evict = |(number, partition): (u32, &Partition)| {
            self.schedule.evict(number, &mut partition.cycle.clone(), cut, position.capacity)
        };
        let shapes = (0..).zip(&self.partitions).filter_map(evict);
        shapes.map(|shape| Group::Run(self.run_name(&shape, tag))).collect()
    }

    fn geometry_for(&self, _: u64, capacity: u64) -> Result<Option<Geometry>> {
        let (old, geometry) = (self.schedule.plan, self.epoch.geometry);
        let ram = self.epoch.context.settings.ram;
        let new = old.after_growth(geometry.block_size, capacity, ram);
        let is_worthwhile = self.is_outgrown(capacity)
            || (!old.grows && capacity >= OUTGROWN * old.capacity && new != old);
        is_worthwhile.then(|| new.geometry(geometry.block_size, ram)).transpose()
    }

    fn is_outgrown(&self, capacity: u64) -> bool {
        self.schedule.plan.is_outgrown(self.epoch.geometry.block_size, capacity)
    }

    fn plan_rebuild(
        &mut self,
        position: LogPosition,
        epoch: Arc<Epoch>,
        added: u64,
    ) -> Box<dyn Rebuild> {
        let index = self.take_index();
        Box::new(PartitionsRebuild::new(self, index, position, epoch, added))
    }
}
