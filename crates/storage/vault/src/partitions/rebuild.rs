//! Writing all blocks into the bases of a new epoch, under new labels, through the oblivious shuffle.
//!
//! The old runs are read whole. After a rollback the storage may know of probes that this history does
//! not, and a block's new partition has nothing to do with its old one.

use std::sync::Arc;

use parking_lot::Mutex;
use veilram_crypto::Key;
use veilram_error::{Error, Result};
use veilram_shuffle::{Scratch, Shuffle, ShuffleInput, ShufflePlan};

use super::header::Header;
use super::index::Index;
use super::partition::{HeldRun, Partition};
use super::plan::check_budget;
use super::run::{Run, record_room};
use super::schedule::Schedule;
use super::spill::{Spill, SpillShape};
use super::state::Partitions;
use super::waiting::{Cell, WaitingRecords};
use crate::batch::check_size;
use crate::context::Epoch;
use crate::format::Group;
use crate::geometry::{Geometry, bits_to_split};
use crate::layout::{Cells, KeyedLoad, Rebuild, Rebuilt, Sink, WorkerPool, Workspace, large_vec};
use crate::log::LogPosition;
use crate::names::{RunName, ShuffleName};
use crate::numbers::QueryNumber;
use crate::record::{self, Record};

/// The public shape of a rebuild.
pub(super) struct RebuildPlan {
    pub schedule: Schedule,
    pub shuffle: ShufflePlan,
    /// The shuffle's rows are the old partitions, so many to a row, and then the loaded blocks.
    row_partitions: u64,
    row_records: u64,
    old_rows: u64,
    new_rows: u64,
    first_version: QueryNumber,
}

impl RebuildPlan {
    pub fn new(
        old: &Schedule,
        position: LogPosition,
        added: u64,
        geometry: Geometry,
        ram: u64,
    ) -> Self {
        let capacity = position.capacity;
        let old_payload = old.block_bound(position.next_query, capacity);
        let loaded = capacity.min(old_payload + added);
        let plan = old.plan.after_growth(geometry.block_size, capacity, ram);
        // The loaded blocks take the versions after the current tick, and the new log starts behind them.
        let first_version = position.tick_start + old.geometry.tick();
        let start = QueryNumber((first_version + added).0.next_multiple_of(geometry.period_length));

        let old_room = record_room(old_payload, old.plan.bits).max(1);
        let memory = (ram / 3 / geometry.record_size() as u64).max(geometry.period_length);
        let row_records = memory.min(loaded).max(old_room);
        let row_partitions = row_records / old_room;
        let old_partitions = if old_payload == 0 { 0 } else { old.partitions().into() };
        let old_rows = u64::div_ceil(old_partitions, row_partitions);
        let new_rows = added.div_ceil(row_records);
        let input = ShuffleInput {
            record_size: geometry.record_size(),
            rows: old_rows + new_rows,
            row_records,
            records: loaded,
        };
        Self {
            schedule: Schedule { geometry, plan, start, loaded },
            shuffle: ShufflePlan::new(input, bits_to_split(loaded, memory).min(plan.bits)),
            row_partitions,
            row_records,
            old_rows,
            new_rows,
            first_version,
        }
    }
}

pub(super) struct PartitionsRebuild {
    plan: RebuildPlan,
    epoch: Arc<Epoch>,
    shuffle: ShuffleName,
    /// The new base of each partition.
    bases: Vec<Arc<Run>>,
    /// Each old partition's live runs and waiting records.
    old: Vec<(Vec<Arc<Run>>, Vec<Cell>)>,
    old_records: Arc<WaitingRecords>,
    /// Blocks keep their versions, so this becomes the new epoch's index.
    index: Index,
}

impl Rebuild for PartitionsRebuild {
    fn groups(&self) -> Vec<Group> {
        let bases = self.bases.iter().map(|base| Group::Run(base.name));
        bases.chain([Group::Cells(self.shuffle)]).collect()
    }

    fn perform(
        mut self: Box<Self>,
        load: Option<&mut KeyedLoad<'_>>,
        workspace: &mut Workspace,
        sink: &dyn Sink,
    ) -> Result<Rebuilt> {
        let context = self.epoch.context.clone();
        let schedule = self.plan.schedule;
        check_budget(&self.epoch, schedule.plan, schedule.loaded, self.index.count() as u64)?;
        tracing::info!(partitions = schedule.partitions(), "the vault is written anew");
        // The shuffle needs the memory that evictions had.
        workspace.arena = Vec::new();
        let cells = Cells { server: &*context.server, name: self.shuffle, sink };
        let mut index = std::mem::take(&mut self.index);
        index.reserve(schedule.loaded + schedule.geometry.tick(), 0);
        let partitions = self.write(load, &mut index, &cells, &workspace.workers, sink)?;
        let held = partitions.iter().flat_map(|partition| &partition.runs);
        if held.map(|held| held.versions.len()).sum::<usize>() != index.count() {
            return Err(Error::other(
                "the rebuild missed a block, so the vault was left as it was",
            ));
        }
        let mut layout = Partitions::new(&self.epoch, schedule, schedule.start, partitions, index);
        layout.choose_where_to_wait(schedule.loaded);
        let first_period = schedule.geometry.period_of(schedule.start);
        Ok(Rebuilt { layout: Box::new(layout), first_period })
    }
}

impl PartitionsRebuild {
    /// The names are random, since a load that is tried again may have other content.
    pub fn new(
        old: &Partitions,
        index: Index,
        position: LogPosition,
        epoch: Arc<Epoch>,
        added: u64,
    ) -> Self {
        let settings = &epoch.context.settings;
        let plan = RebuildPlan::new(&old.schedule, position, added, epoch.geometry, settings.ram);
        let schedule = plan.schedule;
        let base = |number| {
            let name = RunName(settings.entropy.bytes());
            Run::new(&epoch, schedule.plan.bits, name, schedule.first_base(number))
        };
        let contents = |partition: &Partition| {
            let runs = partition.runs.iter().map(|held| held.run.clone());
            let live = runs.filter(|run| run.is_live(position.tick_start));
            (live.collect(), partition.waiting_cells().collect())
        };
        Self {
            plan,
            shuffle: ShuffleName(settings.entropy.bytes()),
            bases: (0..schedule.partitions()).map(base).collect(),
            old: old.partitions.iter().map(contents).collect(),
            old_records: old.records.clone(),
            index,
            epoch,
        }
    }

    /// Returns a spill to stand in for the shuffle, if this machine has room for one. That saves all its traffic.
    fn spill(&self, key: &Key) -> Option<Spill> {
        let (plan, cache) = (&self.plan, &self.epoch.context.disk_cache);
        let (record_size, columns) = (self.epoch.geometry.record_size(), plan.shuffle.columns());
        let column_records = record_room(plan.schedule.loaded, columns.ilog2());
        let bytes = (plan.old_rows + plan.new_rows) * plan.row_records * record_size as u64;
        let file =
            (columns > 1 && bytes < cache.scratch_room()).then(|| cache.scratch_file())??;
        Some(Spill::new(
            SpillShape { record_size, row_records: plan.row_records, columns, column_records },
            file,
            key.clone(),
        ))
    }

    /// Each column of the shuffle comes out as the records of one or more new partitions.
    fn write(
        &self,
        mut load: Option<&mut KeyedLoad<'_>>,
        index: &mut Index,
        scratch: &dyn Scratch,
        workers: &WorkerPool,
        sink: &dyn Sink,
    ) -> Result<Vec<Partition>> {
        let Self { plan, epoch, .. } = self;
        let label = |bytes: &[u8]| Record::parse(bytes).map_or(0, |r| epoch.label(r.version()));
        let key = &epoch.master.derive("rebuild cells", &self.shuffle.0);
        let shuffle = Shuffle { plan: &plan.shuffle, key, scratch, route: &label };
        let mut read_row =
            |row: u64, records: &mut Vec<u8>| match (row.checked_sub(plan.old_rows), &mut load) {
                (Some(row), Some(load)) => self.read_loaded_row(row, load, index, records),
                _ => self.read_old_row(row, index, records, workers, sink),
            };
        let mut records = large_vec(2 * plan.row_records as usize * epoch.geometry.record_size());
        let mut spill = self.spill(key);
        match &mut spill {
            None => (0..plan.shuffle.steps())
                .try_for_each(|step| shuffle.scatter(step, &mut read_row, &mut records))?,
            Some(spill) => {
                for row in 0..plan.old_rows + plan.new_rows {
                    records.clear();
                    read_row(row, &mut records).and_then(|()| spill.scatter(&records, label))?;
                }
            }
        }
        let mut partitions = Vec::new();
        let per_column = self.bases.len() / plan.shuffle.columns() as usize;
        for (column, bases) in (0..).zip(self.bases.chunks(per_column)) {
            records.clear();
            match &mut spill {
                None => shuffle.gather(column, &mut read_row, &mut records)?,
                Some(spill) => spill.gather(column, &mut records)?,
            }
            let mut by_base = vec![Vec::new(); per_column];
            for bytes in records.chunks_exact(epoch.geometry.record_size()) {
                let partition = plan.schedule.partition_of(label(bytes)) as usize;
                by_base[partition % per_column].extend(Record::parse(bytes));
            }
            for (base, records) in bases.iter().zip(by_base) {
                partitions.push(self.write_base(base, records, workers, sink)?);
            }
        }
        Ok(partitions)
    }

    fn write_base(
        &self,
        base: &Arc<Run>,
        mut records: Vec<Record<'_>>,
        workers: &WorkerPool,
        sink: &dyn Sink,
    ) -> Result<Partition> {
        records.sort_unstable_by_key(|record| record.version());
        let bytes: Vec<_> = records.iter().map(|record| record.bytes()).collect();
        let header = Header::seal(base, &bytes, &[])?;
        base.write(&header, &bytes, workers, sink)?;
        let mut held = HeldRun::new(base.clone());
        held.fill(records.iter().map(|record| record.version()).collect());
        let schedule = &self.plan.schedule;
        let cycle = schedule.first_cycle(base.shape.partition);
        Ok(Partition::new(cycle, vec![held], schedule.start, schedule.start))
    }

    /// Appends the records of some old partitions that the index names.
    fn read_old_row(
        &self,
        row: u64,
        index: &mut Index,
        records: &mut Vec<u8>,
        workers: &WorkerPool,
        sink: &dyn Sink,
    ) -> Result<()> {
        let Some(old) = self.old.chunks(self.plan.row_partitions as usize).nth(row as usize) else {
            return Ok(());
        };
        let taken = Mutex::new((index, records));
        let take = |record: Record<'_>| {
            let (index, records) = &mut *taken.lock();
            if index.get(record.key()) == Some(record.version()) {
                match record.value() {
                    Some(_) => records.extend_from_slice(record.bytes()),
                    None => index.remove(record.key()),
                }
            }
        };
        let segments: Vec<_> = (old.iter().flat_map(|(runs, _)| runs))
            .flat_map(|run| (0..run.size.segments()).map(move |segment| (run, segment)))
            .collect();
        workers.run(segments.len() as u64, |number, buffer| {
            let (run, segment) = segments[number as usize];
            run.read_segment(segment, buffer)?.try_for_each(|record| record.map(take))?;
            sink.note_read(run.size.segment_size(segment));
            Ok(())
        })?;
        let mut buffer = self.old_records.buffer();
        for &cell in old.iter().flat_map(|(_, cells)| cells) {
            self.old_records.read(cell, &mut buffer)?.into_iter().for_each(take);
        }
        Ok(())
    }

    fn read_loaded_row(
        &self,
        row: u64,
        load: &mut KeyedLoad<'_>,
        index: &mut Index,
        records: &mut Vec<u8>,
    ) -> Result<()> {
        let plan = &self.plan;
        let geometry = self.epoch.geometry;
        let mut value = Vec::new();
        // The rows of a padded load share its blocks evenly, so that none is quicker than another.
        for number in row * load.count / plan.new_rows..(row + 1) * load.count / plan.new_rows {
            value.clear();
            let key = (load.next)(&mut value)?;
            check_size(&value, geometry.block_size)?;
            let version = plan.first_version + number;
            if index.insert(key, version).is_some() {
                return Err(Error::invalid("a load has a block that is in the vault already"));
            }
            let start = records.len();
            records.resize(start + geometry.record_size(), 0);
            record::write(&mut records[start..], key, version, Some(&value));
        }
        Ok(())
    }
}
