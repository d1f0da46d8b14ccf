//! Which runs exist when: a function of the query number and the capacity alone (section 5.4).
//!
//! Time is cut into *cycles*. Within one, each period's log becomes a run of level 0, and four
//! runs of a level merge into one of the next. At the cycle's end its largest runs merge with the
//! *base* into a new base. A run is built while its inputs are still probed, and replaces them at
//! a fixed query number, so its life, and with it the number of dummies it needs, is known.

use serde::{Deserialize, Serialize};

use crate::geometry::Geometry;
use crate::run::{Life, RunSpec};

const FAN_IN: u64 = 4;

/// The part of the state from which all future runs follow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Timeline {
    pub geometry: Geometry,
    /// The most blocks that may be live.
    pub capacity: u64,
    /// The first query number of the current tick.
    pub clock: u64,
    cycle: Cycle,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Cycle {
    /// In periods.
    start: u64,
    end: u64,
    /// The level of the runs that go into the next base.
    depth: u32,
    /// The bound on the records of the base that serves this cycle.
    payload: u64,
}

/// The periods that a run of this level covers.
fn span(level: u32) -> u64 {
    FAN_IN.pow(level)
}

impl Timeline {
    /// A timeline that starts at period `start`, with at most `payload` blocks in its base.
    pub fn new(geometry: Geometry, capacity: u64, start: u64, payload: u64) -> Self {
        // Doubling is the cheapest way to grow. Half the capacity bounds the storage.
        let queries = payload.max(FAN_IN * geometry.period).min(capacity / 2);
        let periods = (queries / geometry.period).max(1);
        let depth = (periods / 2).max(1).ilog(FAN_IN);
        let end = start + periods / span(depth) * span(depth);
        let cycle = Cycle { start, end, depth, payload };
        Self { geometry, capacity, clock: start * geometry.period, cycle }
    }

    pub fn period(&self) -> u64 {
        self.clock / self.geometry.period
    }

    pub fn tick_end(&self) -> u64 {
        self.clock + self.geometry.tick()
    }

    /// A public bound on the live blocks before query number `query`.
    pub fn block_bound(&self, query: u64) -> u64 {
        self.capacity.min(self.cycle.payload + query - self.cycle.start * self.geometry.period)
    }

    /// Moves to the next tick. If that ends a period, returns the runs that end with it.
    pub fn advance(&mut self) -> Vec<RunSpec> {
        self.clock = self.tick_end();
        if !self.clock.is_multiple_of(self.geometry.period) {
            return Vec::new();
        }
        let (end, cycle) = (self.period(), self.cycle);
        let mut runs: Vec<RunSpec> = (0..=cycle.depth)
            .take_while(|&level| (end - cycle.start).is_multiple_of(span(level)))
            .map(|level| self.level_run(level, end))
            .collect();
        if end == cycle.end {
            let from = self.clock + self.delay(cycle.depth);
            let live_from = self.clock + self.delay(cycle.depth + 1);
            *self = Self::new(self.geometry, self.capacity, end, self.block_bound(self.clock));
            runs.push(self.base(from, live_from));
        }
        runs
    }

    /// The base that serves the current cycle.
    pub fn base(&self, build_from: u64, live_from: u64) -> RunSpec {
        let life = Life { build_from, live_from, live_until: self.next_base_from() };
        let periods = 0..self.cycle.start;
        RunSpec::new(self.geometry, periods, true, self.cycle.payload, self.next_payload(), life)
    }

    fn level_run(&self, level: u32, end: u64) -> RunSpec {
        let period = self.geometry.period;
        let (live_until, consumer) = if level == self.cycle.depth {
            (self.next_base_from(), self.next_payload())
        } else {
            let merged =
                self.cycle.start + (end - self.cycle.start).next_multiple_of(span(level + 1));
            (merged * period + self.delay(level + 1), span(level + 1) * period)
        };
        let life = Life {
            build_from: end * period + level.checked_sub(1).map_or(0, |below| self.delay(below)),
            live_from: end * period + self.delay(level),
            live_until,
        };
        let periods = end - span(level)..end;
        RunSpec::new(self.geometry, periods, false, span(level) * period, consumer, life)
    }

    fn next_base_from(&self) -> u64 {
        self.cycle.end * self.geometry.period + self.delay(self.cycle.depth + 1)
    }

    fn next_payload(&self) -> u64 {
        self.block_bound(self.cycle.end * self.geometry.period)
    }

    /// The queries from the end of a run's last period until it is live. Each merge gets half
    /// the span of one input: longer would cost dummies, and shorter would make work bursty.
    fn delay(&self, level: u32) -> u64 {
        let window = |level: u32| span(level.saturating_sub(1)) * self.geometry.period / 2;
        (0..=level).map(|level| window(level).max(self.geometry.tick())).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_runs_tile_the_past_and_inputs_outlive_their_merge() {
        for (period, capacity) in [(64, 1), (64, 200), (64, 5000), (256, 30_000), (1024, 65_536)] {
            let mut timeline = Timeline::new(Geometry { block_size: 8, period }, capacity, 0, 0);
            let mut runs: Vec<RunSpec> = Vec::new();
            for tick in 0..3000 {
                timeline.capacity *= if tick == 1001 { 3 } else { 1 };
                runs.extend(timeline.advance());
                let now = timeline.clock;
                runs.retain(|run| run.life.live_until > now);
                let mut live: Vec<_> = runs.iter().filter(|run| run.is_live(now)).collect();
                live.sort_by_key(|run| run.periods.end);
                let covered = live.iter().fold(0, |end, run| {
                    assert_eq!(run.periods.start, end);
                    run.periods.end
                });
                assert!(timeline.period() - covered <= 1, "more than two logs are held");
                for run in runs.iter().filter(|run| run.life.build_from == now) {
                    let inputs: Vec<_> = runs.iter().filter(|input| input.feeds(run)).collect();
                    assert!(inputs.iter().all(|input| input.is_live(now)));
                    let periods: u64 = inputs.iter().map(|i| i.periods.end - i.periods.start).sum();
                    let wanted = run.periods.end - run.periods.start;
                    assert_eq!(periods, if run.is_from_log() { 0 } else { wanted });
                }
            }
        }
    }
}
