//! Writing all blocks as one base with new labels, through the oblivious shuffle.

use std::sync::Arc;

use veilram_error::Result;
use veilram_shuffle::{Shuffle, ShuffleInput, ShufflePlan};

use super::merge::Inputs;
use super::run::{Contents, Run, RunSpec, Slice, record_room};
use super::schedule::Timeline;
use crate::batch::check_size;
use crate::context::Epoch;
use crate::geometry::{Geometry, bits_to_split};
use crate::layout::{Cells, KeyedLoad, Sink, Workspace};
use crate::names::{RunName, ShuffleName};
use crate::numbers::{Period, QueryNumber};
use crate::record::{self, Record};

/// The public shape of a rebuild.
pub(super) struct RebuildPlan {
    pub timeline: Timeline,
    pub spec: RunSpec,
    pub shuffle: ShufflePlan,
    /// The old blocks are read in 2^`slice_bits` slices, `row_slices` to a row of the shuffle.
    pub slice_bits: u32,
    row_slices: u64,
    pub old_payload: u64,
    old_rows: u64,
    new_rows: u64,
    row_records: u64,
    first_version: QueryNumber,
}

impl RebuildPlan {
    pub fn new(
        old: &Timeline,
        next_query: QueryNumber,
        added: u64,
        geometry: Geometry,
        ram: u64,
    ) -> Self {
        let old_payload = old.block_bound(next_query);
        let payload = old.capacity.min(old_payload + added);
        // The loaded blocks take the versions after the current tick, and the new log starts behind them.
        let first_version = old.tick_end();
        let start = Period((first_version + added).0.div_ceil(geometry.period_length));
        let timeline = Timeline::new(geometry, old.capacity, start, payload);

        let slice_bits = bits_to_split(old_payload, old.geometry.period_length);
        let slice_room = record_room(old_payload, slice_bits).max(1);
        let memory = (ram / 3 / geometry.record_size() as u64).max(geometry.period_length);
        let row_records = memory.min(payload).max(slice_room);
        let row_slices = row_records / slice_room;
        let old_rows = if old_payload == 0 { 0 } else { (1u64 << slice_bits).div_ceil(row_slices) };
        let new_rows = added.div_ceil(row_records);
        let input = ShuffleInput {
            record_size: geometry.record_size(),
            rows: old_rows + new_rows,
            row_records,
            records: payload,
        };
        Self {
            spec: timeline.base(timeline.tick_start, timeline.tick_start),
            shuffle: ShufflePlan::new(input, bits_to_split(payload, memory)),
            timeline,
            slice_bits,
            row_slices,
            old_payload,
            old_rows,
            new_rows,
            row_records,
            first_version,
        }
    }
}

pub(super) struct BaseRebuild {
    pub plan: RebuildPlan,
    pub base: Run,
    pub shuffle: ShuffleName,
    old: Inputs,
}

impl BaseRebuild {
    /// The names are random, since a load that is tried again may have other content.
    pub fn new(plan: RebuildPlan, old: Inputs, epoch: Arc<Epoch>) -> Self {
        let entropy = epoch.context.settings.entropy.clone();
        let base = Run::new(epoch, RunName(entropy.bytes()), plan.spec.clone(), 0);
        Self { plan, base, shuffle: ShuffleName(entropy.bytes()), old }
    }

    /// Writes the base, and its filter if this instance needs one.
    pub fn write(
        &self,
        load: Option<&mut KeyedLoad<'_>>,
        workspace: &mut Workspace,
        sink: &dyn Sink,
    ) -> Result<()> {
        let base = &self.base;
        self.write_data(load, workspace, sink)?;
        base.finish_steps(base.job.data_steps);
        while !base.is_ready() {
            base.build_filter(base.steps_done() - base.job.data_steps, sink)?;
            base.finish_steps(base.steps_done() + 1);
        }
        Ok(())
    }

    /// The shuffle's rows are the old blocks and then the loaded ones. Each of its columns comes out
    /// as one slice of the new labels.
    fn write_data(
        &self,
        mut load: Option<&mut KeyedLoad<'_>>,
        Workspace { arena, workers }: &mut Workspace,
        sink: &dyn Sink,
    ) -> Result<()> {
        let Self { plan, base, old, .. } = self;
        let context = &base.epoch.context;
        let size = base.spec.geometry.record_size();
        let label =
            |bytes: &[u8]| Record::parse(bytes).map_or(0, |r| base.epoch.label(r.version()));
        let shuffle = Shuffle {
            plan: &plan.shuffle,
            key: &base.epoch.master.derive("rebuild cells", &self.shuffle.0),
            scratch: &Cells { server: &*context.server, name: self.shuffle, sink },
            route: &label,
        };
        let mut read_row = |row: u64, records: &mut Vec<u8>| {
            if let (Some(row), Some(load)) = (row.checked_sub(plan.old_rows), &mut load) {
                return self.read_loaded_row(row, load, records);
            }
            let end = ((row + 1) * plan.row_slices).min(1 << plan.slice_bits);
            for index in row * plan.row_slices..end {
                let slice = Slice { bits: plan.slice_bits, index };
                for (_, record) in old.gather(slice, arena, workers, sink)?.records {
                    records.extend_from_slice(record.bytes());
                }
            }
            Ok(())
        };
        let mut records = Vec::with_capacity(plan.row_records as usize * size * 2);
        for step in 0..plan.shuffle.steps() {
            shuffle.scatter(step, &mut read_row, &mut records)?;
        }
        for column in 0..plan.shuffle.columns() {
            shuffle.gather(column, &mut read_row, &mut records)?;
            let labelled =
                records.chunks_exact(size).filter_map(|r| Some((label(r), Record::parse(r)?)));
            let contents = Contents { records: labelled.collect(), markers: Vec::new() };
            let slice = Slice { bits: plan.shuffle.columns().ilog2(), index: column };
            base.write_slice(slice, contents, workers, sink)?;
        }
        Ok(())
    }

    fn read_loaded_row(
        &self,
        row: u64,
        load: &mut KeyedLoad<'_>,
        records: &mut Vec<u8>,
    ) -> Result<()> {
        let plan = &self.plan;
        let geometry = plan.spec.geometry;
        let mut value = Vec::new();
        // The rows of a padded load share its blocks evenly, so that none is quicker than another.
        for number in row * load.count / plan.new_rows..(row + 1) * load.count / plan.new_rows {
            value.clear();
            let key = (load.next)(&mut value)?;
            check_size(&value, geometry.block_size)?;
            let start = records.len();
            records.resize(start + geometry.record_size(), 0);
            record::write(&mut records[start..], key, plan.first_version + number, Some(&value));
        }
        Ok(())
    }
}
