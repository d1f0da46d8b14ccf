//! Predicting traffic by playing the schedule forward without moving any data.

use std::ops::Add;

use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Traffic;

use crate::engine::{CHECKPOINT_PERIODS, RebuildPlan};
use crate::geometry::{Geometry, Shape};
use crate::inspect::Survey;
use crate::job::{Job, lead};
use crate::log::{ENTRY_OVERHEAD, MARKER_SIZE};
use crate::record::BlockKey;
use crate::run::RunSpec;
use crate::schedule::Timeline;
use crate::vault::Vault;

/// The size of a new vault's root, near enough.
const NEW_ROOT_SIZE: u64 = 600;

/// With this many blocks free for each access, and so many bytes more, no forecast is needed.
const AMPLE_BLOCKS: u64 = 64;
const AMPLE_BYTES: u64 = 1 << 30;

/// What one command asks of the vault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    /// Ordinary accesses.
    pub accesses: u64,
    /// The batches that they come in, were no batch ever cut in two.
    pub batches: u64,
    /// Blocks that are loaded in bulk.
    pub bulk_blocks: u64,
}

impl Work {
    /// One batch of so many accesses.
    pub fn batch(accesses: u64) -> Self {
        Self { accesses, batches: 1, bulk_blocks: 0 }
    }
}

impl Add for Work {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            accesses: self.accesses + other.accesses,
            batches: self.batches + other.batches,
            bulk_blocks: self.bulk_blocks + other.bulk_blocks,
        }
    }
}

/// A vault's public state, from which the cost of any work follows.
#[derive(Clone)]
pub struct Forecast {
    timeline: Timeline,
    /// Each run with the steps that are done.
    runs: Vec<(RunSpec, u64)>,
    next_query: u64,
    /// What opening the vault and closing it again moves.
    overhead: Traffic,
    ram: u64,
    /// Whether a query's slots come as one XOR.
    has_sums: bool,
}

/// A write leaves room on the disk for so many accesses, so that the vault can still be read.
const SPARE_ACCESSES: u64 = 512;

impl Vault {
    /// Fails if `work` would fill the disk under the vault. Every access takes room that only later
    /// merges give back, so work that failed half way would leave the disk full.
    pub fn check_disk_room(&self, work: Work) -> Result<()> {
        let Some(free) = self.context().server.free_bytes() else { return Ok(()) };
        let work = Work { accesses: work.accesses + SPARE_ACCESSES, ..work };
        let ample = work.accesses.saturating_mul(AMPLE_BLOCKS * self.block_size() as u64);
        if work.bulk_blocks == 0 && free >= ample.saturating_add(AMPLE_BYTES) {
            return Ok(());
        }
        match self.forecast()?.play(work).disk.peak_growth {
            needed if needed <= free => Ok(()),
            needed => Err(Error::new(
                ErrorKind::Full,
                format!(
                    "the disk is too full: the vault's folder would grow by about {} MiB, and {} MiB \
                     are free; free some space and try again",
                    needed.div_ceil(1 << 20),
                    free >> 20
                ),
            )),
        }
    }

    /// The state that the next command will find. Makes no access.
    pub fn forecast(&self) -> Result<Forecast> {
        self.at_rest(|context| {
            let Survey { manifest, walk, root_size, next_query, .. } = Survey::take(context)?;
            let logs =
                walk.logs.iter().map(|log| Traffic::reads(log.size.div_ceil(2 << 20), log.size));
            Ok(Forecast {
                timeline: manifest.timeline,
                runs: manifest.runs.into_iter().map(|run| (run.spec, run.steps_done)).collect(),
                next_query,
                overhead: root_traffic(root_size) + logs.sum(),
                ram: context.settings.ram,
                has_sums: context.server.prefers_sums(),
            })
        })
    }
}

fn root_traffic(size: u64) -> Traffic {
    Traffic::reads(2, 2 * size) + Traffic::writes(1, size)
}

impl Forecast {
    /// For a vault that is yet to be created.
    pub fn of_new_vault(shape: Shape, ram: u64) -> Result<Self> {
        let timeline = Timeline::new(Geometry::choose(shape, ram)?, shape.capacity, 0, 0);
        Ok(Self {
            timeline,
            runs: Vec::new(),
            next_query: 0,
            overhead: root_traffic(NEW_ROOT_SIZE),
            ram,
            has_sums: false,
        })
    }

    /// What a process moves that opens the vault, does `work` and closes it.
    pub fn traffic(&self, work: Work) -> Traffic {
        self.play(work).traffic
    }

    fn play(&self, work: Work) -> Play {
        let mut play = Play {
            timeline: self.timeline.clone(),
            runs: self
                .runs
                .iter()
                .map(|(spec, done)| Played::new(spec.clone(), *done, self.ram))
                .collect(),
            query: self.timeline.clock,
            traffic: self.overhead,
            has_sums: self.has_sums,
            ram: self.ram,
            disk: Disk::default(),
        };
        play.checkpoint();
        play.disk.start = play.stored_bytes();
        // After a crash, the manifest is behind the log.
        play.pass(self.next_query - play.query, false);
        let mut accesses = work.accesses;
        if work.bulk_blocks > 0 {
            // About half of a bulk load's few accesses come before it.
            play.pass(accesses / 2, true);
            play.rebuild(work.bulk_blocks.min(self.timeline.capacity));
            accesses -= accesses / 2;
        }
        let cuts = play.pass(accesses, true);
        play.build(play.query, lead(work.accesses, self.timeline.geometry.period));
        let entries = 2 * (work.batches + cuts);
        play.traffic += Traffic::writes(entries, entries * ENTRY_OVERHEAD as u64);
        play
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
        let is_new = self.job.held && !std::mem::replace(&mut self.has_index, true);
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
    checkpoint_clock: u64,
}

struct Play {
    disk: Disk,
    timeline: Timeline,
    runs: Vec<Played>,
    query: u64,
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
        (self.disk.retained, self.disk.checkpoint_clock) = (0, self.timeline.clock);
    }

    /// Drops the runs that have just died, and makes a checkpoint where the engine would.
    fn retire_runs(&mut self) {
        let (now, period) = (self.query, self.timeline.geometry.period);
        let dead = self.runs.extract_if(.., |run| run.spec.life.live_until <= now);
        self.disk.retained +=
            dead.filter(|run| run.is_named).map(|run| run.stored_bytes()).sum::<u64>();
        let frees_much = |run: &Played| run.spec.life.live_from == now && run.spec.frees_much();
        if self.runs.iter().any(frees_much)
            || now >= self.disk.checkpoint_clock + CHECKPOINT_PERIODS * period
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
        let logged = size_of::<BlockKey>() + MARKER_SIZE + geometry.record_size();
        self.traffic += Traffic::writes(0, count * logged as u64);
        self.disk.retained += count * logged as u64;
        let live = self.runs.iter_mut().filter(|run| run.spec.is_live(self.timeline.clock));
        for (number, run) in live.enumerate() {
            let size = if self.has_sums && number > 0 { 0 } else { geometry.slot_size() as u64 };
            self.traffic += run.load_index() + Traffic::reads(1, size).times(count);
            if !run.job.held {
                self.traffic += Traffic::reads(1, run.job.filter.page_size() as u64).times(count);
            }
        }
    }

    /// Does every step that is wanted at `query`.
    fn build(&mut self, query: u64, lead: u64) {
        for at in 0..self.runs.len() {
            let run = &self.runs[at];
            let (from, job) = (run.steps_done, &run.job);
            let to = (from..).find(|&step| !job.wants(step, query, lead)).unwrap_or(from);
            if to == from || run.spec.life.build_from > self.timeline.clock {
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
        for run in self.runs.iter().filter(|run| run.spec.is_live(self.timeline.clock)) {
            self.traffic += run.spec.read_traffic(plan.slice_bits).times(1 << plan.slice_bits);
        }
        let mut base = Played::new(plan.spec, 0, self.ram);
        base.steps_done = base.job.steps();
        self.traffic +=
            plan.shuffle.traffic() + base.spec.write_traffic().times(base.job.data_steps);
        if !base.job.held {
            self.traffic += base.job.filter.traffic(&base.spec);
        }
        self.note_peak(plan.shuffle.traffic().written_bytes + base.stored_bytes());
        (self.query, self.timeline, self.runs) = (plan.timeline.clock, plan.timeline, vec![base]);
        self.checkpoint();
    }
}
