//! Which runs exist when: a function of the query number and the capacity alone (section 5.4).
//!
//! Time is cut into *cycles*. Within one, each period's log becomes a run of level 0, and four
//! runs of a level merge into one of the next. At the cycle's end its largest runs merge with the
//! *base* into a new base. A run is built while its inputs are still probed, and replaces them at
//! a fixed query number, so its life, and with it the number of dummies it needs, is known.

use super::run::{Life, RunSpec};
use crate::format::Cycle;
use crate::geometry::Geometry;
use crate::log::LogPosition;
use crate::numbers::{Period, QueryNumber};

const FAN_IN: u64 = 4;

/// The part of the state from which all future runs follow.
#[derive(Clone, Debug)]
pub(super) struct Timeline {
    pub geometry: Geometry,
    /// The most blocks that may be live.
    pub capacity: u64,
    /// The first query number of the current tick.
    pub tick_start: QueryNumber,
    pub cycle: Cycle,
}

/// The periods that a run of this level covers.
fn span(level: u32) -> u64 {
    FAN_IN.pow(level)
}

impl Timeline {
    /// Starts a cycle at period `start`, with at most `payload` blocks in its base.
    pub fn new(geometry: Geometry, capacity: u64, start: Period, payload: u64) -> Self {
        // A cycle as long as its base is large doubles the base, which is the cheapest way to grow.
        // Stopping at half the capacity bounds the storage.
        let queries = payload.max(FAN_IN * geometry.period_length).min(capacity / 2);
        let periods = (queries / geometry.period_length).max(1);
        let depth = (periods / 2).max(1).ilog(FAN_IN);
        let end = start + periods / span(depth) * span(depth);
        let cycle = Cycle { start, end, depth, payload };
        Self { geometry, capacity, tick_start: geometry.first_query(start), cycle }
    }

    pub fn resume(geometry: Geometry, position: LogPosition, cycle: Cycle) -> Self {
        Self { geometry, capacity: position.capacity, tick_start: position.tick_start, cycle }
    }

    pub fn period(&self) -> Period {
        self.geometry.period_of(self.tick_start)
    }

    pub fn tick_end(&self) -> QueryNumber {
        self.tick_start + self.geometry.tick()
    }

    /// Returns a public bound on the live blocks before `query`. Each query adds one at most.
    pub fn block_bound(&self, query: QueryNumber) -> u64 {
        self.capacity
            .min(self.cycle.payload + (query - self.geometry.first_query(self.cycle.start)))
    }

    /// Moves to the next tick. If that ends a period, returns the runs that end with it.
    pub fn advance(&mut self) -> Vec<RunSpec> {
        self.tick_start = self.tick_end();
        let end = self.period();
        if self.tick_start != self.geometry.first_query(end) {
            return Vec::new();
        }
        let cycle = self.cycle;
        let mut runs: Vec<RunSpec> = (0..=cycle.depth)
            .take_while(|&level| (end - cycle.start).is_multiple_of(span(level)))
            .map(|level| self.level_run(level, end))
            .collect();
        if end == cycle.end {
            // The new base can be built once the cycle's last large run is live.
            let build_from = self.tick_start + self.delay(cycle.depth);
            let live_from = self.tick_start + self.delay(cycle.depth + 1);
            *self = Self::new(self.geometry, self.capacity, end, self.block_bound(self.tick_start));
            runs.push(self.base(build_from, live_from));
        }
        runs
    }

    /// Returns the base that serves the current cycle.
    pub fn base(&self, build_from: QueryNumber, live_from: QueryNumber) -> RunSpec {
        let life = Life { build_from, live_from, live_until: self.next_base_from() };
        let periods = Period(0)..self.cycle.start;
        RunSpec::new(self.geometry, periods, true, self.cycle.payload, self.next_payload(), life)
    }

    /// Returns the run of this level that covers the periods just before `end`.
    fn level_run(&self, level: u32, end: Period) -> RunSpec {
        let geometry = self.geometry;
        let payload_of = |level| span(level) * geometry.period_length;
        // It lives until the run that it merges into does, which is the next base or one level up.
        let (live_until, consumer_payload) = if level == self.cycle.depth {
            (self.next_base_from(), self.next_payload())
        } else {
            let merged =
                self.cycle.start + (end - self.cycle.start).next_multiple_of(span(level + 1));
            (geometry.first_query(merged) + self.delay(level + 1), payload_of(level + 1))
        };
        let inputs_delay = level.checked_sub(1).map_or(0, |below| self.delay(below));
        let life = Life {
            build_from: geometry.first_query(end) + inputs_delay,
            live_from: geometry.first_query(end) + self.delay(level),
            live_until,
        };
        let periods = Period(end.0 - span(level))..end;
        RunSpec::new(geometry, periods, false, payload_of(level), consumer_payload, life)
    }

    fn next_base_from(&self) -> QueryNumber {
        self.geometry.first_query(self.cycle.end) + self.delay(self.cycle.depth + 1)
    }

    fn next_payload(&self) -> u64 {
        self.block_bound(self.geometry.first_query(self.cycle.end))
    }

    /// Counts the queries from the end of a run's last period until it is live. Each merge gets half
    /// the span of one input: longer would cost dummies, and shorter would make work bursty.
    fn delay(&self, level: u32) -> u64 {
        let window = |level: u32| span(level.saturating_sub(1)) * self.geometry.period_length / 2;
        (0..=level).map(|level| window(level).max(self.geometry.tick())).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_runs_tile_the_past_and_inputs_outlive_their_merge() {
        for (period_length, capacity) in
            [(64, 1), (64, 200), (64, 5000), (256, 30_000), (1024, 65_536)]
        {
            let mut timeline =
                Timeline::new(Geometry::of_levels(8, period_length), capacity, Period(0), 0);
            let mut runs: Vec<RunSpec> = Vec::new();
            for tick in 0..3000 {
                timeline.capacity *= if tick == 1001 { 3 } else { 1 };
                runs.extend(timeline.advance());
                let now = timeline.tick_start;
                runs.retain(|run| run.life.live_until > now);
                let mut live: Vec<_> = runs.iter().filter(|run| run.is_live(now)).collect();
                live.sort_by_key(|run| run.periods.end);
                let covered = live.iter().fold(Period(0), |end, run| {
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
