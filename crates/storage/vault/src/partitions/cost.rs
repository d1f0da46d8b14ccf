//! Predicting traffic by playing the schedule forward without moving any data. Which partitions are
//! probed is not known beforehand, so each counts with its average.

use veilram_store::Traffic;

use super::rebuild::RebuildPlan;
use super::run::RunSize;
use super::schedule::Schedule;
use crate::format::{self, PartitionCycle, PartitionRunShape};
use crate::layout::{Conditions, Cost, CostModel, Work};
use crate::log::{ENTRY_OVERHEAD, LogPosition};
use crate::numbers::QueryNumber;
use crate::record::BlockKey;

/// What a root holds beside the partitions, and about what it holds for each run.
const ROOT_BYTES: u64 = 400;
const ROOT_BYTES_PER_RUN: u64 = 50;

pub(crate) struct PartitionsCost {
    stored: format::Partitions,
    conditions: Conditions,
}

impl PartitionsCost {
    pub fn new(stored: &format::Partitions, conditions: Conditions) -> Self {
        Self { stored: stored.clone(), conditions }
    }
}

impl CostModel for PartitionsCost {
    fn cost(&self, work: Work) -> Cost {
        let mut position = self.conditions.position;
        position.make_room(self.conditions.live_blocks + work.new_blocks.max(work.bulk_blocks));
        let mut play = Play::new(&self.stored, Conditions { position, ..self.conditions });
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
        play.build(play.position.next_query + work.accesses / 8);
        let entries = 2 * (work.batches + cuts);
        play.traffic += Traffic::writes(entries, entries * ENTRY_OVERHEAD as u64);
        Cost { traffic: play.traffic, peak_growth: play.peak.saturating_sub(play.start) }
    }
}

struct Played {
    shape: PartitionRunShape,
    size: RunSize,
    /// When its eviction falls due, or `None` once it is built.
    due_at: Option<QueryNumber>,
}

struct Play {
    conditions: Conditions,
    schedule: Schedule,
    position: LogPosition,
    cycles: Vec<PartitionCycle>,
    runs: Vec<Played>,
    traffic: Traffic,
    /// The bytes of the runs at the start, the most bytes at any time, and those of the dead runs and the
    /// logs that are still stored.
    start: u64,
    peak: u64,
    dead: u64,
    logged: u64,
}

impl Play {
    fn new(stored: &format::Partitions, conditions: Conditions) -> Self {
        let tick_start = conditions.position.tick_start;
        let mut play = Self {
            conditions,
            schedule: Schedule::of(conditions.geometry, stored),
            position: LogPosition { next_query: tick_start, ..conditions.position },
            cycles: stored.partitions.iter().map(|partition| partition.cycle).collect(),
            runs: Vec::new(),
            traffic: Traffic::default(),
            start: 0,
            peak: 0,
            dead: 0,
            logged: 0,
        };
        for run in stored.partitions.iter().flat_map(|partition| &partition.runs) {
            play.add(run.shape, run.is_built);
        }
        play.start = play.stored_bytes();
        if !conditions.keeps_copies {
            let headers = play.live_runs().map(|run| Traffic::reads(1, run.size.header_size));
            play.traffic = headers.sum();
        }
        play
    }

    fn add(&mut self, shape: PartitionRunShape, is_built: bool) {
        let size = RunSize::new(self.schedule.geometry, self.schedule.plan.bits, &shape);
        let due_at = self.schedule.due_at(&shape, self.cycles[shape.partition as usize].round);
        self.runs.push(Played { shape, size, due_at: (!is_built).then_some(due_at) });
    }

    fn live_runs(&self) -> impl Iterator<Item = &Played> {
        self.runs.iter().filter(|run| run.shape.live_from <= self.position.tick_start)
    }

    fn stored_bytes(&self) -> u64 {
        let built = self.runs.iter().filter(|run| run.due_at.is_none());
        built.map(|run| run.size.bytes()).sum::<u64>() + self.dead + self.logged
    }

    /// Lets `count` query numbers go by. Returns how many ticks began.
    fn pass(&mut self, mut count: u64, with_accesses: bool) -> u64 {
        let mut ticks = 0;
        while count > 0 {
            let tick_end = self.position.tick_start + self.schedule.geometry.tick();
            if self.position.next_query == tick_end {
                self.build(tick_end);
                self.start_tick(tick_end);
                ticks += 1;
                continue;
            }
            let now = count.min(tick_end - self.position.next_query);
            if with_accesses {
                self.access(now);
            }
            self.position.next_query += now;
            count -= now;
        }
        ticks
    }

    fn start_tick(&mut self, now: QueryNumber) {
        self.position.tick_start = now;
        let dead = self.runs.extract_if(.., |run| run.shape.live_until <= now);
        self.dead += dead.map(|run| run.size.bytes()).sum::<u64>();
        for number in 0..self.schedule.partitions() {
            let cycle = &mut self.cycles[number as usize];
            if let Some(shape) = self.schedule.evict(number, cycle, now, self.position.capacity) {
                self.add(shape, false);
            }
        }
        let geometry = self.schedule.geometry;
        let round = self.cycles[0].round;
        let interval = self.schedule.checkpoint_interval(round);
        if self.conditions.is_shared || now.0.is_multiple_of(interval) {
            let each = ROOT_BYTES + ROOT_BYTES_PER_RUN * self.runs.len() as u64;
            self.traffic += Traffic::writes(1, 2 * each);
            // A slow disk may leave those of a whole window.
            let window = self.schedule.garbage_window(round);
            self.dead -= self.dead / window * interval;
            let needed = 2 * round + geometry.period_length;
            self.logged = self.logged.min(needed * geometry.result_size() as u64);
        }
    }

    fn access(&mut self, count: u64) {
        let geometry = self.schedule.geometry;
        let logged = count * (size_of::<BlockKey>() + geometry.result_size()) as u64;
        let probes = (count * self.live_runs().count() as u64) >> self.schedule.plan.bits;
        self.traffic += Traffic::writes(0, logged);
        let answers = if self.conditions.has_sums { probes.min(count) } else { probes };
        self.traffic += Traffic::reads(probes, answers * geometry.slot_size() as u64);
        self.logged += logged;
    }

    /// Makes every eviction that is due before `query`.
    fn build(&mut self, query: QueryNumber) {
        for at in 0..self.runs.len() {
            if self.runs[at].due_at.take_if(|due_at| *due_at < query).is_none() {
                continue;
            }
            let Played { shape, size, .. } = self.runs[at];
            let is_input = |run: &&Played| {
                run.shape.partition == shape.partition && run.shape.live_until == shape.live_from
            };
            let inputs = self.runs.iter().filter(is_input);
            let read: Traffic = inputs.map(|input| self.unprobed(input, shape.cut)).sum();
            self.traffic += read + Traffic::writes(size.segments(), size.bytes());
        }
        self.peak = self.peak.max(self.stored_bytes());
    }

    /// What it takes to read the slots of a run that were not probed before `cut`.
    fn unprobed(&self, Played { shape, size, .. }: &Played, cut: QueryNumber) -> Traffic {
        if self.conditions.prefers_whole_objects {
            return Traffic::reads(size.segments(), size.slots * size.slot_size);
        }
        let probed = ((cut - shape.live_from) >> self.schedule.plan.bits).min(size.slots);
        let left = size.slots - probed;
        // Neighbouring slots are read together.
        Traffic::reads(size.segments() + left * probed / size.slots, left * size.slot_size)
    }

    fn rebuild(&mut self, added: u64) {
        let Conditions { geometry, ram, scratch_room, .. } = self.conditions;
        let plan = RebuildPlan::new(&self.schedule, self.position, added, geometry, ram);
        let whole =
            |run: &Played| Traffic::reads(run.size.segments(), run.size.slots * run.size.slot_size);
        let read: Traffic = self.live_runs().map(whole).sum();
        self.traffic += read;
        let mut before = self.stored_bytes();
        let cells = plan.shuffle.traffic();
        if cells.written_bytes >= scratch_room {
            self.traffic += cells;
            before += cells.written_bytes;
        }
        let schedule = plan.schedule;
        self.schedule = schedule;
        self.position.tick_start = schedule.start;
        self.position.next_query = schedule.start;
        self.cycles = (0..schedule.partitions()).map(|it| schedule.first_cycle(it)).collect();
        (self.runs, self.dead, self.logged) = Default::default();
        (0..schedule.partitions()).for_each(|number| self.add(schedule.first_base(number), true));
        let written =
            self.runs.iter().map(|run| Traffic::writes(run.size.segments(), run.size.bytes()));
        self.traffic += written.sum();
        self.peak = self.peak.max(before + self.stored_bytes());
    }
}
