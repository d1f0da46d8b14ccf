//! The runs and the recent results of a running engine.

use std::sync::Arc;

use veilram_error::Result;
use veilram_store::Traffic;

use super::merge::{Inputs, MergeStep};
use super::period::PeriodResults;
use super::probes::RunProbes;
use super::rebuild::{BaseRebuild, RebuildPlan};
use super::run::{Run, RunSpec, lead};
use super::schedule::Timeline;
use super::{check, salvage};
use crate::context::Epoch;
use crate::format::{self, Cycle, Group, StoredRun, encode};
use crate::geometry::Geometry;
use crate::layout::{
    Evidence, Inspect, KeyedLoad, Layout, Lookup, Pace, Preload, Probes, Rebuild, Rebuilt,
    SCAN_TASKS, SalvageSink, ScanSink, Sink, Step, StepId, Steps, StoredLayout, WentLive,
    WorkerPool, Workspace,
};
use crate::log::LogPosition;
use crate::names::{EntryTag, RunName};
use crate::numbers::{Period, QueryNumber};
use crate::record::{BlockKey, Record};

pub(crate) struct Levels {
    epoch: Arc<Epoch>,
    cycle: Cycle,
    /// The runs that are live, and those being built.
    runs: Vec<Arc<Run>>,
    /// The full periods that no live run covers yet, oldest first.
    full_periods: Vec<Arc<PeriodResults>>,
    current_period: PeriodResults,
}

impl Levels {
    pub fn empty(geometry: Geometry, capacity: u64) -> format::Levels {
        let cycle = Timeline::new(geometry, capacity, Period(0), 0).cycle;
        format::Levels { cycle, runs: Vec::new() }
    }

    pub fn open(epoch: &Arc<Epoch>, stored: &format::Levels, first_period: Period) -> Self {
        let open = |run: &StoredRun| {
            Arc::new(Run::new(epoch.clone(), run.name, run.shape.into(), run.steps_done))
        };
        Self::new(epoch.clone(), stored.cycle, stored.runs.iter().map(open).collect(), first_period)
    }

    fn new(epoch: Arc<Epoch>, cycle: Cycle, runs: Vec<Arc<Run>>, period: Period) -> Self {
        let current_period = PeriodResults::new(epoch.geometry, period);
        Self { epoch, cycle, runs, full_periods: Vec::new(), current_period }
    }

    fn timeline(&self, position: LogPosition) -> Timeline {
        Timeline::resume(self.epoch.geometry, position, self.cycle)
    }

    /// Names a run after all that decides its content: `tag` ends the log's chain up to the run's
    /// last period. So two histories never seal different data under one key.
    fn run_name(&self, spec: &RunSpec, tag: EntryTag) -> RunName {
        let description = [&self.epoch.name.0[..], &tag.0, &encode(&spec.shape())].concat();
        RunName(self.epoch.master.derive("run name", &description).hash(&[]))
    }

    fn run(&self, name: RunName) -> Option<&Arc<Run>> {
        self.runs.iter().find(|run| run.name == name)
    }

    /// Returns the runs that `query` probes, newest first.
    fn live_runs(&self, query: QueryNumber) -> Vec<Arc<Run>> {
        let mut live: Vec<_> =
            self.runs.iter().filter(|run| run.spec.is_live(query)).cloned().collect();
        live.sort_by_key(|run| std::cmp::Reverse(run.spec.periods.end));
        live
    }

    /// Yields the runs whose next step is due, and is one of `steps`.
    fn due_runs(&self, pace: Pace, steps: Steps) -> impl Iterator<Item = &Arc<Run>> {
        let lead = lead(pace.queries_made, self.epoch.geometry.period_length);
        self.runs.iter().filter(move |run| {
            // Once a run has its data, only its filter is left, which those who need it build.
            let kind = if run.has_data() { Steps::Own } else { Steps::Common };
            (steps == Steps::All || steps == kind)
                && run.spec.life.build_from <= pace.position.tick_start
                && run.job.is_due(run.steps_done(), pace.position.next_query, lead)
        })
    }

    fn inputs_of(&self, spec: &RunSpec) -> Inputs {
        let is_its_log =
            |log: &&Arc<PeriodResults>| spec.is_from_log() && log.period == spec.periods.start;
        Inputs {
            epoch: self.epoch.clone(),
            runs: self.runs.iter().filter(|input| input.spec.feeds(spec)).cloned().collect(),
            logs: self.full_periods.iter().filter(is_its_log).cloned().collect(),
            payload: spec.payload,
            first_version: (!spec.is_base).then_some(spec.queries().start),
        }
    }
}

impl Layout for Levels {
    fn add_results(&mut self, results: &[u8]) {
        self.current_period.add(results);
    }

    fn start_next_period(&mut self) {
        let next = PeriodResults::new(self.epoch.geometry, self.current_period.period + 1);
        self.full_periods.push(Arc::new(std::mem::replace(&mut self.current_period, next)));
    }

    fn start_next_tick(&mut self, position: LogPosition, tag: EntryTag) {
        let mut timeline = self.timeline(position);
        for spec in timeline.advance() {
            let name = self.run_name(&spec, tag);
            self.runs.push(Arc::new(Run::new(self.epoch.clone(), name, spec, 0)));
        }
        self.cycle = timeline.cycle;
        let now = timeline.tick_start;
        // A merge's inputs leave here, so `groups` stops naming them and they become garbage.
        self.runs.retain(|run| run.spec.life.live_until > now);
        let covered = self.live_runs(now).first().map_or(Period(0), |run| run.spec.periods.end);
        self.full_periods.retain(|log| log.period >= covered);
    }

    fn went_live(&self, position: LogPosition) -> WentLive {
        let new = self.runs.iter().filter(|run| run.spec.life.live_from == position.tick_start);
        let size = |run: &Arc<Run>| {
            if run.spec.frees_much() { WentLive::LargeRun } else { WentLive::SmallRun }
        };
        new.map(size).max().unwrap_or(WentLive::Nothing)
    }

    fn first_needed_period(&self) -> Period {
        self.full_periods.first().map_or(self.current_period.period, |log| log.period)
    }

    fn recent_record(&self, key: BlockKey) -> Option<Record<'_>> {
        let earlier = || self.full_periods.iter().rev().find_map(|log| log.get(key));
        self.current_period.get(key).or_else(earlier)
    }

    fn is_ready_for(&self, query: QueryNumber) -> bool {
        self.runs.iter().all(|run| run.spec.life.live_from > query || run.is_ready())
    }

    fn trust_built_for(&mut self, query: QueryNumber) {
        for run in self.runs.iter().filter(|run| run.spec.life.live_from <= query) {
            run.finish_steps(run.job.data_steps);
        }
    }

    fn plan_probes(&self, position: LogPosition, lookup: Lookup<'_>) -> Box<dyn Probes> {
        // A key that an earlier query has asked for has left the runs, so it takes only dummies.
        let is_sought =
            |key, repeat: &Option<_>| repeat.is_none() && self.recent_record(key).is_none();
        let keys = lookup.keys.iter().zip(lookup.repeats);
        let sought = keys.map(|(&key, repeat)| is_sought(key, repeat).then_some(key)).collect();
        Box::new(RunProbes::new(&self.epoch, self.live_runs(position.tick_start), &lookup, sought))
    }

    fn preloads(&self, position: LogPosition) -> Vec<Preload> {
        let held =
            self.live_runs(position.tick_start).into_iter().filter(|run| run.job.holds_index);
        held.map(|run| Preload { run: run.name, load: Box::new(move || run.index().map(drop)) })
            .collect()
    }

    fn has_due_step(&self, pace: Pace, steps: Steps) -> bool {
        self.due_runs(pace, steps).next().is_some()
    }

    fn next_step(&self, pace: Pace, steps: Steps) -> Option<Box<dyn Step>> {
        let due_at = |run: &Arc<Run>| run.job.due_at(run.steps_done() + 1);
        let run = self.due_runs(pace, steps).min_by(|a, b| due_at(a).total_cmp(&due_at(b)))?;
        let inputs = self.inputs_of(&run.spec);
        Some(Box::new(MergeStep { run: run.clone(), number: run.steps_done(), inputs }))
    }

    fn debt(&self, pace: Pace) -> f64 {
        let owed = |run: &Arc<Run>| {
            run.job.work_due(pace.position.next_query) - run.job.work(run.steps_done())
        };
        self.runs.iter().map(|run| owed(run).max(0.0)).sum()
    }

    fn finish_step(&mut self, step: StepId) {
        if let Some(run) = self.run(step.run) {
            run.finish_steps(step.number + 1);
        }
    }

    fn is_step_open(&self, step: StepId) -> bool {
        self.run(step.run).is_some_and(|run| run.steps_done() <= step.number)
    }

    fn is_milestone(&self, step: StepId) -> bool {
        self.run(step.run)
            .is_some_and(|run| step.number + 1 == run.job.data_steps || run.is_ready())
    }

    fn has_run(&self, run: RunName) -> bool {
        self.run(run).is_some()
    }

    fn to_stored(&self) -> StoredLayout {
        let store = |run: &Arc<Run>| StoredRun {
            name: run.name,
            shape: run.spec.shape(),
            steps_done: run.steps_done(),
        };
        let runs = self.runs.iter().map(store).collect();
        StoredLayout::Levels(format::Levels { cycle: self.cycle, runs })
    }

    fn adopt_steps(&mut self, stored: &StoredLayout) {
        let StoredLayout::Levels(levels) = stored else { return };
        // A run's name follows from its content, so a fork's run of the same name is the same run.
        for stored in &levels.runs {
            if let Some(run) = self.run(stored.name) {
                run.finish_steps(stored.steps_done);
            }
        }
    }

    fn groups(&self) -> Vec<Group> {
        let unfinished = self.runs.iter().filter(|run| run.needs_cells());
        let cells = unfinished.map(|run| Group::Cells(run.name.into()));
        self.runs.iter().map(|run| Group::Run(run.name)).chain(cells).collect()
    }

    fn groups_of_next_tick(&self, position: LogPosition, tag: EntryTag) -> Vec<Group> {
        let planned = self.timeline(position).advance();
        planned.iter().flat_map(|spec| Group::of_run(self.run_name(spec, tag))).collect()
    }

    fn geometry_for(&self, old_capacity: u64, capacity: u64) -> Result<Option<Geometry>> {
        let old = self.epoch.geometry;
        let new = Geometry::choose(old.block_size, capacity, self.epoch.context.settings.ram)?;
        // Only a small vault had its period cut short by its capacity, and it is quick to rebuild.
        let is_outgrown =
            new.period_length > old.period_length && old_capacity < 32 * old.period_length;
        Ok(is_outgrown.then_some(new))
    }

    fn plan_rebuild(
        &mut self,
        position: LogPosition,
        epoch: Arc<Epoch>,
        added: u64,
    ) -> Box<dyn Rebuild> {
        let ram = epoch.context.settings.ram;
        let plan = RebuildPlan::new(
            &self.timeline(position),
            position.next_query,
            added,
            epoch.geometry,
            ram,
        );
        self.start_next_period();
        let old = Inputs {
            epoch: self.epoch.clone(),
            runs: self.live_runs(position.tick_start),
            logs: self.full_periods.clone(),
            payload: plan.old_payload,
            first_version: None,
        };
        Box::new(BaseRebuild::new(plan, old, epoch))
    }
}

impl Rebuild for BaseRebuild {
    fn groups(&self) -> Vec<Group> {
        Group::of_run(self.base.name).into_iter().chain([Group::Cells(self.shuffle)]).collect()
    }

    fn perform(
        self: Box<Self>,
        load: Option<&mut KeyedLoad<'_>>,
        workspace: &mut Workspace,
        sink: &dyn Sink,
    ) -> Result<Rebuilt> {
        self.write(load, workspace, sink)?;
        let Self { plan: RebuildPlan { timeline, .. }, base, .. } = *self;
        let first_period = timeline.period();
        let levels =
            Levels::new(base.epoch.clone(), timeline.cycle, vec![Arc::new(base)], first_period);
        Ok(Rebuilt { layout: Box::new(levels), first_period })
    }
}

impl Inspect for Levels {
    fn stored_bytes(&self) -> u64 {
        self.runs.iter().map(|run| check::stored_bytes(run)).sum()
    }

    fn index_bytes(&self) -> u64 {
        let held = self.runs.iter().filter(|run| run.job.holds_index && run.has_data());
        held.map(|run| run.spec.header_traffic().bytes()).sum()
    }

    fn blocks_per_access(&self) -> u64 {
        30
    }

    fn scan_traffic(&self, now: QueryNumber) -> Traffic {
        let read = |run: &Arc<Run>| {
            let segments = run.spec.buckets() * run.spec.bucket_segments;
            Traffic::reads(1, run.spec.segment_slots * run.spec.geometry.slot_size() as u64)
                .times(segments)
        };
        self.live_runs(now).iter().map(read).sum()
    }

    fn scan(
        &mut self,
        now: QueryNumber,
        take: &ScanSink<'_>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let workers = WorkerPool::new(&self.epoch.context);
        for run in self.live_runs(now) {
            let segments = run.spec.bucket_segments;
            let all: Vec<_> = (0..run.spec.buckets() * segments).collect();
            for some in all.chunks(SCAN_TASKS) {
                workers.run(some.len() as u64, |number, buffer| {
                    let number = some[number as usize];
                    let records = run.read_segment(number / segments, number % segments, buffer)?;
                    take(&records.collect::<Result<Vec<_>>>()?, run.spec.segment_slots as usize)
                })?;
                progress(some.len() as u64 * run.spec.bucket_size() / segments);
            }
        }
        Ok(())
    }

    fn check(
        &self,
        later: &dyn Fn() -> Result<Option<StoredLayout>>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        check::check_runs(&self.epoch.context, &self.runs, later, progress)
    }

    fn salvage(
        &self,
        are_logs_whole: bool,
        sink: &mut SalvageSink<'_>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<Box<dyn Evidence>>> {
        salvage::read(self.runs.clone(), are_logs_whole, sink, progress)
    }
}
