//! Rebuilding the whole vault as one base with new labels, through the oblivious shuffle.
//!
//! This is how a bulk load adds its blocks, and how a rolled-back vault becomes safe to probe.
//! No query runs meanwhile. The storage learns that it happened, and the size of the load.

use std::sync::Arc;

use veilram_error::Result;
use veilram_shuffle::{Input, Plan, Shuffle};

use super::outbox::Request;
use super::team::Rebuild;
use super::{Engine, Shared};
use crate::batch::{check_size, full};
use crate::context::Epoch;
use crate::geometry::{Geometry, Shape, bits_to_split};
use crate::lanes::Cells;
use crate::log::{Notice, PeriodLog};
use crate::merge::{Inputs, Workspace};
use crate::record::{self, BlockId, Record};
use crate::run::{Contents, Run, RunSpec, Slice, record_room};
use crate::schedule::Timeline;
use crate::server::Group;

/// Blocks to add in bulk. Their ids must be distinct, and absent from the vault.
pub struct Load<'a> {
    /// How many there are.
    pub count: u64,
    /// Puts the next value in the (empty) buffer, and returns its id.
    pub next: &'a mut dyn FnMut(&mut Vec<u8>) -> Result<BlockId>,
}

/// The public shape of a rebuild.
pub(crate) struct RebuildPlan {
    pub timeline: Timeline,
    pub spec: RunSpec,
    pub shuffle: Plan,
    /// The old blocks are read in 2^`slice_bits` slices, `row_slices` to a row of the shuffle.
    pub slice_bits: u32,
    row_slices: u64,
    old_payload: u64,
    old_rows: u64,
    new_rows: u64,
    row_records: u64,
    first_version: u64,
}

impl RebuildPlan {
    pub fn new(old: &Timeline, next_query: u64, added: u64, geometry: Geometry, ram: u64) -> Self {
        let old_payload = old.block_bound(next_query);
        let payload = old.capacity.min(old_payload + added);
        let first_version = old.tick_end();
        let start = (first_version + added).div_ceil(geometry.period);
        let timeline = Timeline::new(geometry, old.capacity, start, payload);

        let slice_bits = bits_to_split(old_payload, old.geometry.period);
        let slice_room = record_room(old_payload, slice_bits).max(1);
        let memory = (ram / 3 / geometry.record_size() as u64).max(geometry.period);
        let row_records = memory.min(payload).max(slice_room);
        let row_slices = row_records / slice_room;
        let old_rows = if old_payload == 0 { 0 } else { (1u64 << slice_bits).div_ceil(row_slices) };
        let new_rows = added.div_ceil(row_records);
        let input = Input {
            record_size: geometry.record_size(),
            rows: old_rows + new_rows,
            row_records,
            records: payload,
        };
        Self {
            spec: timeline.base(timeline.clock, timeline.clock),
            shuffle: Plan::new(input, bits_to_split(payload, memory)),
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

impl Engine {
    /// A load comes with the number of blocks that it is padded to.
    pub fn rebuild(
        &mut self,
        load: Option<(&mut Load<'_>, u64)>,
        geometry: Option<Geometry>,
    ) -> Result<()> {
        self.shared.guard(self.shared.hold())?;
        let (live, capacity) = self.usage();
        if load.as_ref().is_some_and(|(load, _)| live.saturating_add(load.count) > capacity) {
            self.shared.state.lock().team.rebuild = Rebuild::No;
            return Err(full(capacity));
        }
        self.shared.guard(self.shared.rebuild(load, geometry, || Ok(())))
    }

    pub fn grow(&mut self, capacity: u64) -> Result<()> {
        self.catch_up()?;
        let state = self.shared.state.lock();
        let (old, old_capacity) = (state.epoch.geometry, state.timeline.capacity);
        if capacity < old_capacity {
            return Err(veilram_error::Error::invalid(format!(
                "a vault cannot shrink, and this one holds {} bytes",
                old_capacity * old.block_size
            )));
        }
        let shape = Shape { block_size: old.block_size, capacity };
        let new = Geometry::choose(shape, self.shared.context.settings.ram)?;
        drop(state);
        self.announce(Notice::Grow(capacity))?;
        // Only a small vault had its period cut short by its capacity, and it is quick to rebuild.
        if new.period > old.period && old_capacity < 32 * old.period {
            self.rebuild(None, Some(new))?;
        }
        Ok(())
    }
}

impl Shared {
    /// Stops the other instances' queries. They go on if the root stops naming us, and then our
    /// commit fails, so a holder that dies or stalls blocks nobody for long.
    fn hold(&self) -> Result<()> {
        let mut state = self.state.lock();
        if !state.is_shared() {
            state.team.rebuild = Rebuild::Building;
            return Ok(());
        }
        self.catch_up(&mut state)?;
        state.team.rebuild = if state.is_builder() { Rebuild::Building } else { Rebuild::Claiming };
        // A commit that gives the role up may be under way.
        if state.ledger.is_checkpoint_open() {
            state.team.rebuild = Rebuild::Claiming;
        }
        while state.team.rebuild == Rebuild::Claiming {
            self.drive(&mut state, None)?;
        }
        self.request(&mut state, Request::Notice(Notice::Hold))?;
        while !state.pending.is_empty() {
            self.drive(&mut state, None)?;
        }
        Ok(())
    }

    pub(super) fn rebuild(
        &self,
        load: Option<(&mut Load<'_>, u64)>,
        geometry: Option<Geometry>,
        before_commit: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut state = self.state.lock();
        state.is_paused = true;
        while state.is_stepping || state.ledger.is_checkpoint_open() {
            self.wait(&mut state)?;
        }
        let settings = &self.context.settings;
        let (added, padded) = load.as_ref().map_or((0, 0), |(load, padded)| (load.count, *padded));
        let padded = padded.min(state.timeline.capacity).max(added);
        let load = load.map(|(load, _)| load);
        let geometry = geometry.unwrap_or(state.epoch.geometry);
        let plan =
            RebuildPlan::new(&state.timeline, state.next_query, padded, geometry, settings.ram);
        let epoch = Epoch::new(&self.context, settings.entropy.bytes(), geometry);
        let base =
            Arc::new(Run::new(epoch.clone(), settings.entropy.bytes(), plan.spec.clone(), 0));
        let cells = settings.entropy.bytes();
        state.ledger.building =
            vec![Group::Run(base.name), Group::Cells(base.name), Group::Cells(cells)];
        // From here the state is good only for this rebuild and for a holder's commits. A failure
        // ends the engine.
        state.seal_log();
        let old = Inputs {
            epoch: state.epoch.clone(),
            runs: state.live_runs(),
            logs: state.sealed.clone(),
            payload: plan.old_payload,
            first_version: None,
        };
        drop(state);

        let mut workspace = self.workspace.lock();
        self.write_base(&plan, &old, load, &base, cells, &mut workspace)?;
        base.finish_steps(base.job.data_steps);
        while !base.is_ready() {
            workspace.step(&base, base.steps_done(), &old, self)?;
            base.finish_steps(base.steps_done() + 1);
        }
        drop(workspace);
        before_commit()?;

        let mut state = self.state.lock();
        while state.ledger.is_checkpoint_open() {
            self.wait(&mut state)?;
        }
        state.check()?;
        (state.team.rebuild, state.team.holder) = (Rebuild::Committing, None);
        state.link.live_blocks += added;
        // It takes a number of the history, so that a head from now on cannot pass for one before.
        state.link.sequence += 1;
        let (sequence, writer) = (state.link.sequence, state.writer);
        state.history.note(sequence, writer);
        self.context.cache.lock().resume(epoch.name, sequence);
        state.current = PeriodLog::new(geometry, plan.timeline.period(), state.link);
        state.sealed.clear();
        state.next_query = plan.timeline.clock;
        (state.epoch, state.timeline, state.runs) = (epoch, plan.timeline, vec![base]);
        (state.is_paused, state.step_progress, state.is_dirty) = (false, 0.0, true);
        state.ledger.building.clear();
        state.ledger.may_checkpoint = true;
        drop(state);
        self.checkpoint()?;
        self.state.lock().team.rebuild = Rebuild::No;
        Ok(())
    }

    fn write_base(
        &self,
        plan: &RebuildPlan,
        old: &Inputs,
        mut load: Option<&mut Load<'_>>,
        base: &Run,
        cells: crate::server::Name,
        workspace: &mut Workspace,
    ) -> Result<()> {
        let size = base.spec.geometry.record_size();
        let label =
            |bytes: &[u8]| Record::parse(bytes).map_or(0, |r| base.epoch.label(r.version()));
        let shuffle = Shuffle {
            plan: &plan.shuffle,
            key: &self.context.master.derive("rebuild cells", &cells),
            scratch: &Cells { server: &*self.context.server, name: cells, sink: self },
            route: &label,
        };
        let mut lanes = crate::lanes::Lanes::new(&self.context);
        let mut rows =
            |row: u64, records: &mut Vec<u8>| match (row.checked_sub(plan.old_rows), &mut load) {
                (Some(row), Some(load)) => self.new_row(plan, row, load, records),
                _ => self.old_row(plan, row, old, workspace, records),
            };
        let mut records = Vec::with_capacity(plan.row_records as usize * size * 2);
        for step in 0..plan.shuffle.steps() {
            shuffle.scatter(step, &mut rows, &mut records)?;
        }
        for column in 0..plan.shuffle.columns() {
            shuffle.gather(column, &mut rows, &mut records)?;
            let labelled =
                records.chunks_exact(size).filter_map(|r| Some((label(r), Record::parse(r)?)));
            let contents = Contents { records: labelled.collect(), markers: Vec::new() };
            let slice = Slice { bits: plan.shuffle.columns().ilog2(), index: column };
            base.write_slice(slice, contents, &mut lanes, self)?;
        }
        Ok(())
    }

    fn old_row(
        &self,
        plan: &RebuildPlan,
        row: u64,
        old: &Inputs,
        Workspace { arena, lanes }: &mut Workspace,
        records: &mut Vec<u8>,
    ) -> Result<()> {
        for index in row * plan.row_slices..((row + 1) * plan.row_slices).min(1 << plan.slice_bits)
        {
            let contents =
                old.gather(Slice { bits: plan.slice_bits, index }, arena, lanes, self)?;
            contents
                .records
                .iter()
                .for_each(|(_, record)| records.extend_from_slice(record.bytes()));
        }
        Ok(())
    }

    fn new_row(
        &self,
        plan: &RebuildPlan,
        row: u64,
        load: &mut Load<'_>,
        records: &mut Vec<u8>,
    ) -> Result<()> {
        let (geometry, mut value) = (plan.spec.geometry, Vec::new());
        // The rows of a padded load share its blocks evenly, so that none is quicker than another.
        for number in row * load.count / plan.new_rows..(row + 1) * load.count / plan.new_rows {
            value.clear();
            let key = self.context.key_of(&(load.next)(&mut value)?);
            check_size(&value, geometry.block_size)?;
            let start = records.len();
            records.resize(start + geometry.record_size(), 0);
            record::write(&mut records[start..], key, plan.first_version + number, Some(&value));
        }
        Ok(())
    }
}
