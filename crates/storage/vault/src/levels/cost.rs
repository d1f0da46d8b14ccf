//! Predicting traffic by playing the schedule forward without moving any data.

use veilram_store::Traffic;

use super::rebuild::RebuildPlan;
use super::run::{Job, RunSpec, lead};
use super::schedule::Timeline;
use crate::checkpoint::CHECKPOINT_PERIODS;
use crate::format::{self, StoredRun};
use crate::layout::{Conditions, Cost, CostModel, Work};
use crate::log::ENTRY_OVERHEAD;
use crate::numbers::QueryNumber;
use crate::record::BlockKey;

pub(crate) struct LevelsCost {
    levels: format::Levels,
    conditions: Conditions,
}

impl LevelsCost {
    pub fn new(levels: &format::Levels, conditions: Conditions) -> Self {
        Self { levels: levels.clone(), conditions }
    }
}

impl CostModel for LevelsCost {
    fn cost(&self, work: Work) -> Cost {
        let Conditions { geometry, position, ram, has_sums, .. } = self.conditions;
        let played = |run: &StoredRun| Played::new(run.shape.into(), run.steps_done, ram);
        let mut play = Play {
            timeline: Timeline::resume(geometry, position, self.levels.cycle),
            runs: self.levels.runs.iter().map(played).collect(),
            query: position.tick_start,
            traffic: Traffic::default(),
            has_sums,
            ram,
            disk: Disk::default(),
        };
        play.checkpoint();
        play.disk.start = play.stored_bytes();
        // After a crash, the manifest is behind the log.
        play.pass(position.next_query - position.tick_start, false);
        let mut accesses = work.accesses;
        if work.bulk_blocks > 0 {
            // About half of a bulk load's few accesses come before it.
            play.pass(accesses / 2, true);
            play.rebuild(work.bulk_blocks.min(position.capacity));
            accesses -= accesses / 2;
        }
        let cuts = play.pass(accesses, true);
        play.build(play.query, lead(work.accesses, geometry.period_length));
        let entries = 2 * (work.batches + cuts);
        play.traffic += Traffic::writes(entries, entries * ENTRY_OVERHEAD as u64);
        Cost { traffic: play.traffic, peak_growth: play.disk.peak_growth }
    }
}

struct Played {
    spec: RunSpec,
    job: Job,
    steps_done: u64,
    has_index: bool,
    /// Whether the last checkpoint names it.
    is_named: bool,
}

impl Played {
    fn new(spec: RunSpec, steps_done: u64, ram: u64) -> Self {
        Self { job: Job::new(&spec, ram), spec, steps_done, has_index: false, is_named: false }
    }

    fn stored_bytes(&self) -> u64 {
        self.spec.write_traffic().written_bytes * self.steps_done.min(self.job.data_steps)
    }

    fn load_index(&mut self) -> Traffic {
        let is_new = self.job.holds_index && !std::mem::replace(&mut self.has_index, true);
        self.spec.header_traffic().times(is_new.into())
    }
}

/// The room that the vault takes, in bytes.
#[derive(Default)]
struct Disk {
    start: u64,
    peak_growth: u64,
    /// The logs and the dead runs that only the next checkpoint lets go.
    retained: u64,
    checkpoint_at: QueryNumber,
}

struct Play {
    disk: Disk,
    timeline: Timeline,
    runs: Vec<Played>,
    query: QueryNumber,
    traffic: Traffic,
    ram: u64,
    has_sums: bool,
}

impl Play {
    fn stored_bytes(&self) -> u64 {
        self.runs.iter().map(Played::stored_bytes).sum::<u64>() + self.disk.retained
    }

    fn note_peak(&mut self, more: u64) {
        let growth = (self.stored_bytes() + more).saturating_sub(self.disk.start);
        self.disk.peak_growth = self.disk.peak_growth.max(growth);
    }

    fn checkpoint(&mut self) {
        self.runs.iter_mut().for_each(|run| run.is_named = true);
        self.disk.retained = 0;
        self.disk.checkpoint_at = self.timeline.tick_start;
    }

    /// Drops the runs that have just died, and makes a checkpoint where the engine would.
    fn retire_runs(&mut self) {
        let now = self.query;
        let period = self.timeline.geometry.period_length;
        let dead = self.runs.extract_if(.., |run| run.spec.life.live_until <= now);
        self.disk.retained +=
            dead.filter(|run| run.is_named).map(|run| run.stored_bytes()).sum::<u64>();
        let frees_much = |run: &Played| run.spec.life.live_from == now && run.spec.frees_much();
        if self.runs.iter().any(frees_much)
            || now >= self.disk.checkpoint_at + CHECKPOINT_PERIODS * period
        {
            self.checkpoint();
        }
    }

    /// Lets `count` query numbers go by. Returns how many ticks began.
    fn pass(&mut self, mut count: u64, with_accesses: bool) -> u64 {
        let mut ticks = 0;
        while count > 0 {
            if self.query == self.timeline.tick_end() {
                self.build(self.query, 0);
                let planned = self.timeline.advance();
                self.runs.extend(planned.into_iter().map(|spec| Played::new(spec, 0, self.ram)));
                self.retire_runs();
                ticks += 1;
            }
            let now = count.min(self.timeline.tick_end() - self.query);
            if with_accesses {
                self.access(now);
            }
            self.query += now;
            count -= now;
        }
        ticks
    }

    fn access(&mut self, count: u64) {
        let geometry = self.timeline.geometry;
        let logged = size_of::<BlockKey>() + geometry.result_size();
        self.traffic += Traffic::writes(0, count * logged as u64);
        self.disk.retained += count * logged as u64;
        let live = self.runs.iter_mut().filter(|run| run.spec.is_live(self.timeline.tick_start));
        for (number, run) in live.enumerate() {
            let size = if self.has_sums && number > 0 { 0 } else { geometry.slot_size() as u64 };
            self.traffic += run.load_index() + Traffic::reads(1, size).times(count);
            if !run.job.holds_index {
                self.traffic += Traffic::reads(1, run.job.filter.page_size() as u64).times(count);
            }
        }
    }

    /// Does every step that is wanted at `query`.
    fn build(&mut self, query: QueryNumber, lead: u64) {
        for at in 0..self.runs.len() {
            let run = &self.runs[at];
            let from = run.steps_done;
            let job = &run.job;
            let to = (from..).find(|&step| !job.is_due(step, query, lead)).unwrap_or(from);
            if to == from || run.spec.life.build_from > self.timeline.tick_start {
                continue;
            }
            let data_steps = to.min(job.data_steps).saturating_sub(from);
            let inputs = self.runs.iter().filter(|input| input.spec.feeds(&run.spec));
            let read: Traffic =
                inputs.map(|input| input.spec.read_traffic(run.spec.step_bits)).sum();
            self.traffic += (read + run.spec.write_traffic()).times(data_steps);
            if to - from > data_steps {
                let whole = job.filter.traffic(&run.spec);
                let share = |amount| amount * (to - from - data_steps) / job.filter.steps();
                self.traffic += Traffic::reads(share(whole.requests), share(whole.read_bytes))
                    + Traffic::writes(0, share(whole.written_bytes));
            }
            self.runs[at].steps_done = to;
            if to >= self.runs[at].job.data_steps {
                self.traffic += self.runs[at].load_index();
            }
        }
        self.note_peak(0);
    }

    fn rebuild(&mut self, added: u64) {
        let plan =
            RebuildPlan::new(&self.timeline, self.query, added, self.timeline.geometry, self.ram);
        for run in self.runs.iter().filter(|run| run.spec.is_live(self.timeline.tick_start)) {
            self.traffic += run.spec.read_traffic(plan.slice_bits).times(1 << plan.slice_bits);
        }
        let mut base = Played::new(plan.spec, 0, self.ram);
        base.steps_done = base.job.steps();
        self.traffic +=
            plan.shuffle.traffic() + base.spec.write_traffic().times(base.job.data_steps);
        if !base.job.holds_index {
            self.traffic += base.job.filter.traffic(&base.spec);
        }
        self.note_peak(plan.shuffle.traffic().written_bytes + base.stored_bytes());
        self.query = plan.timeline.tick_start;
        self.timeline = plan.timeline;
        self.runs = vec![base];
        self.checkpoint();
    }
}
