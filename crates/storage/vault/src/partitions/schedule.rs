//! Which partition is evicted when, and what that writes. All of it follows from the query number
//! and the capacity.
//!
//! Within a cycle, the eviction in the middle merges all that came before it, and each half is
//! divided in the same way. For a power of two, that is counting in binary. Each merge of a base plans
//! its partition's next cycle afresh, so rounds and cycles grow with the vault.

use super::run::record_room;
use crate::format::{PartitionCycle, PartitionPlan, PartitionRunShape, Partitions};
use crate::geometry::Geometry;
use crate::numbers::QueryNumber;

/// A round gives each partition at least so many records on average, or padding would dwarf them.
const LEAST_SHARE: u64 = 16;
/// The queries of a cycle, in percent of the blocks. A longer one moves less, but its dummies take more
/// room. Runs with a small share of a round are mostly padding, and so leave room for less.
const LONG_CYCLE: u64 = 56;
const SHORT_CYCLE: u64 = 36;
const AMPLE_SHARE: u64 = 256;
/// Replaced runs stay until a checkpoint, so there are so many in a round.
const CHECKPOINTS_PER_ROUND: u64 = 6;
/// This keeps the runs of all partitions few enough for a root.
const LONGEST_COUNT: u64 = 256;
/// The lag is this part of a round. A longer one has merges read more slots that were probed meanwhile.
const LAGS_PER_ROUND: u64 = 10;

#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub geometry: Geometry,
    pub plan: PartitionPlan,
    /// The first query number of the epoch, and a bound on the blocks that were live then.
    pub start: QueryNumber,
    pub loaded: u64,
}

impl PartitionCycle {
    /// The cut of the eviction with this number, from 1. Number 0 is the cycle's own base.
    fn cut(&self, number: u64) -> QueryNumber {
        number.checked_sub(1).map_or(self.start, |earlier| self.first_cut + earlier * self.round)
    }

    /// The query number at which the base of this cycle is replaced.
    pub(crate) fn end(&self) -> QueryNumber {
        self.cut(self.count) + self.lag
    }

    /// The number of the eviction that has this cut, if there is one.
    fn number_at(&self, cut: QueryNumber) -> Option<u64> {
        let distance = cut.0.checked_sub(self.first_cut.0)?;
        distance.is_multiple_of(self.round).then(|| distance / self.round + 1)
    }
}

impl Schedule {
    pub fn of(geometry: Geometry, stored: &Partitions) -> Self {
        Self { geometry, plan: stored.plan, start: stored.start, loaded: stored.loaded }
    }

    pub fn partitions(&self) -> u32 {
        1 << self.plan.bits
    }

    pub fn partition_of(&self, label: u64) -> u32 {
        (label >> (64 - self.plan.bits)) as u32
    }

    /// Returns a public bound on the live blocks before `query`. Each query adds one at most.
    pub fn block_bound(&self, query: QueryNumber, capacity: u64) -> u64 {
        capacity.min(self.loaded + (query - self.start))
    }

    /// The cycle with which a partition starts the epoch. Those of the partitions differ in length,
    /// which spreads the merges of the bases evenly from then on.
    pub fn first_cycle(&self, partition: u32) -> PartitionCycle {
        self.cycle(partition, self.start, self.loaded, None)
    }

    /// The base that a rebuild writes.
    pub fn first_base(&self, partition: u32) -> PartitionRunShape {
        base(partition, &self.first_cycle(partition), self.start)
    }

    /// Plans the cycle of a base that is cut at `start`, and goes live after `lag_before`.
    fn cycle(
        &self,
        partition: u32,
        start: QueryNumber,
        payload: u64,
        lag_before: Option<u64>,
    ) -> PartitionCycle {
        let tick = self.geometry.tick();
        let partitions = u64::from(self.partitions());
        let wanted = (payload / 4).max(LEAST_SHARE * partitions).min(self.plan.longest_round);
        let ticks = (wanted / tick).max(1);
        let round = ticks * tick;
        let percent = if round >= AMPLE_SHARE * partitions { LONG_CYCLE } else { SHORT_CYCLE };
        let usual_count = (payload * percent / 100 + round / 2).max(round) / round;
        let usual_count = usual_count.min(LONGEST_COUNT);

        // Each partition has its own place within a round, and its own round for the base.
        let offset = u64::from(partition) * ticks / partitions * tick;
        let earliest = start.0 + lag_before.unwrap_or(tick);
        let first_round = earliest.saturating_sub(offset).div_ceil(round);
        let own_round =
            u64::from(partition) * usual_count.max(partitions) / partitions % usual_count;
        let mut count = (own_round + usual_count - first_round % usual_count) % usual_count + 1;
        if lag_before.is_some() && count <= usual_count / 2 {
            count += usual_count;
        }
        PartitionCycle {
            start,
            payload,
            first_cut: QueryNumber(first_round * round + offset),
            round,
            count,
            lag: ticks.div_ceil(LAGS_PER_ROUND) * tick,
        }
    }

    /// If the partition has an eviction at `cut`, returns the run that this writes. The run replaces
    /// those that are live until it is. A merge of the base also moves `cycle` on.
    pub fn evict(
        &self,
        partition: u32,
        cycle: &mut PartitionCycle,
        cut: QueryNumber,
        capacity: u64,
    ) -> Option<PartitionRunShape> {
        let number = cycle.number_at(cut)?;
        let live_from = cut + cycle.lag;
        if number >= cycle.count {
            *cycle = self.cycle(partition, cut, self.block_bound(cut, capacity), Some(cycle.lag));
            return Some(base(partition, cycle, live_from));
        }
        let mut older_room = record_room(cycle.payload, self.plan.bits);
        let (mut low, mut high) = (0, cycle.count);
        loop {
            let middle = (low + high) / 2;
            let payload = cycle.cut(middle) - cycle.cut(low);
            if number == middle {
                return Some(PartitionRunShape {
                    partition,
                    first_version: cycle.cut(low),
                    cut,
                    live_from,
                    live_until: cycle.cut(high) + cycle.lag,
                    payload,
                    older_room,
                });
            } else if number < middle {
                high = middle;
            } else {
                low = middle;
                older_room += record_room(payload, self.plan.bits);
            }
        }
    }

    /// The queries from one checkpoint to the next.
    pub fn checkpoint_interval(&self, round: u64) -> u64 {
        let tick = self.geometry.tick();
        (round / tick / CHECKPOINTS_PER_ROUND).max(1) * tick
    }

    /// For how many queries replaced runs may stay.
    pub fn garbage_window(&self, round: u64) -> u64 {
        (round * 3 / 8).max(2 * self.checkpoint_interval(round))
    }

    /// The query number at which an eviction falls due. Those of one tick are spread over it, so that
    /// a short command does only its share.
    pub fn due_at(&self, shape: &PartitionRunShape, round: u64) -> QueryNumber {
        let within_round = (u64::from(shape.partition) * round) >> self.plan.bits;
        shape.cut + within_round % self.geometry.tick() * 3 / 4
    }
}

fn base(partition: u32, cycle: &PartitionCycle, live_from: QueryNumber) -> PartitionRunShape {
    PartitionRunShape {
        partition,
        first_version: QueryNumber(0),
        cut: cycle.start,
        live_from,
        live_until: cycle.end(),
        payload: cycle.payload,
        older_room: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_runs_of_a_partition_tile_its_past_while_the_vault_grows() {
        for (bits, longest_round, loaded, mut capacity) in
            [(2, 64, 0, 1), (2, 300, 100, 2000), (4, 5000, 0, 40_000), (6, 3600, 65_536, 65_536)]
        {
            let plan = PartitionPlan { bits, longest_round, capacity, cache: 0, grows: false };
            let geometry = Geometry::of_partitions(8, 64);
            let schedule = Schedule { geometry, plan, start: QueryNumber(1024), loaded };
            for partition in [0, 1, schedule.partitions() - 1] {
                let mut cycle = schedule.first_cycle(partition);
                let mut runs = Vec::from_iter((loaded > 0).then(|| schedule.first_base(partition)));
                for tick in 1..4000 {
                    capacity += if tick == 2000 { capacity } else { 0 };
                    let now = schedule.start + tick * geometry.tick();
                    let Some(new) = schedule.evict(partition, &mut cycle, now, capacity) else {
                        assert!(runs.iter().all(|run| run.live_until > now));
                        continue;
                    };
                    assert!(runs.iter().all(|run| run.live_from <= now));
                    let covered = runs.last().map_or(schedule.start, |run| run.cut);
                    assert!(now - covered < 2 * longest_round, "records wait too long");
                    runs.retain(|run| run.live_until != new.live_from);
                    assert!(runs.iter().all(|run| run.live_until > new.live_from));
                    assert!(runs.last().is_none_or(|older| older.cut == new.first_version));
                    let room = runs.iter().map(|run| record_room(run.payload, bits)).sum();
                    assert_eq!(new.older_room, room);
                    runs.push(new);
                    assert!(runs[0].first_version <= schedule.start);
                }
            }
        }
    }
}
