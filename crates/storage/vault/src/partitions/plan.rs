//! Choosing the number of partitions and the longest round, from the client's memory and cache.

use veilram_crypto::tail::bin_room;
use veilram_error::{Error, Remedy, Result};
use veilram_system::machine::check_memory;

use super::run::record_room;
use crate::context::Epoch;
use crate::format::PartitionPlan;
use crate::geometry::{Geometry, MIB, MIN_PERIOD, SMALLEST_COUNTED_BLOCK};
use crate::record::META_SIZE;
use crate::shape::Shape;

/// The manifest lists every run, and has to stay below the size that a server accepts.
const MOST_BITS: u32 = 10;
/// The memory that the index and the lists of the runs take for each block.
const INDEX_BYTES_PER_BLOCK: u64 = 48;
/// So much of the index is not counted against the budget.
const INDEX_ALLOWANCE: u64 = 24 * MIB;
/// An eviction is one step, so a larger one makes a short command wait too long.
const PREFERRED_ARENA: u64 = 48 * MIB;
/// A partition with room for fewer records is mostly padding, so large blocks get a larger arena.
const PREFERRED_RECORDS: u64 = 352;
/// A smaller budget counts as this one.
const LEAST_BUDGET: u64 = 32 << 10;
/// The longest round has at least so many ticks, which keeps the lag short.
const TICKS_PER_ROUND: u64 = 12;
/// A vault that grows is planned for so many times its capacity.
const HEADROOM: u64 = 4;

/// What a plan takes of an instance's memory, in bytes.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    index: u64,
    /// Holds one partition's records during an eviction.
    arena: u64,
    pub waiting: u64,
}

impl Memory {
    pub fn of(plan: PartitionPlan, block_size: u64, blocks: u64) -> Self {
        let record_size = META_SIZE as u64 + block_size;
        Self {
            index: (blocks * INDEX_BYTES_PER_BLOCK).saturating_sub(INDEX_ALLOWANCE),
            arena: record_room(blocks, plan.bits) * record_size,
            // A record waits for half a round on average, and then for the lag.
            waiting: plan.longest_round * 5 / 8 * record_size,
        }
    }

    /// All but the waiting records, which can lie on disk.
    pub fn least(self) -> u64 {
        self.index + self.arena
    }
}

fn preferred_arena(block_size: u64) -> u64 {
    PREFERRED_ARENA.max(PREFERRED_RECORDS * block_size)
}

impl PartitionPlan {
    /// Returns the plan that moves the fewest blocks when the vault is full.
    pub(super) fn choose(shape: Shape, ram: u64, cache: u64, grows: bool) -> Result<Self> {
        let plan = |capacity| Self { bits: 0, longest_round: MIN_PERIOD, capacity, cache, grows };
        let roomy = plan(shape.capacity * if grows { HEADROOM } else { 1 });
        let best = |plan: Self| plan.best(shape.block_size, ram);
        best(roomy).or_else(|_| best(plan(shape.capacity)))
    }

    /// Returns the plan for a rebuild. A vault that has outgrown the budget gets partitions of the usual
    /// size all the same.
    pub(super) fn after_growth(self, block_size: u64, capacity: u64, ram: u64) -> Self {
        if capacity <= self.capacity {
            return self;
        }
        let shape = Shape::of_levels(capacity, block_size);
        let choose = |ram| Self::choose(shape, ram, self.cache, self.grows);
        let beyond_budget =
            |_| choose(u64::MAX / 8).map(|plan| Self { longest_round: self.longest_round, ..plan });
        choose(ram).or_else(beyond_budget).unwrap_or(self)
    }

    /// Whether the partitions have become so large that a rebuild should divide them further.
    pub(super) fn is_outgrown(self, block_size: u64, capacity: u64) -> bool {
        self.bits < MOST_BITS
            && capacity > self.capacity
            && (capacity >> self.bits) * block_size > 2 * preferred_arena(block_size)
    }

    /// Fills in the partitions and the round.
    fn best(self, block_size: u64, ram: u64) -> Result<Self> {
        let Self { capacity, cache, grows, .. } = self;
        let budget = ram.max(LEAST_BUDGET);
        let fewest_bits = capacity.ilog2().saturating_sub(8).clamp(2, 4);
        let mut least_needed = u64::MAX;
        let mut plans = Vec::new();
        for bits in fewest_bits..=MOST_BITS {
            let memory = Memory::of(Self { bits, ..self }, block_size, capacity);
            let needed = memory.least() + if cache == 0 { memory.waiting } else { 0 };
            least_needed = least_needed.min(needed);
            let is_quick = memory.arena <= preferred_arena(block_size);
            if needed <= budget && (is_quick || bits == MOST_BITS) {
                let round = match cache {
                    0 => (budget - memory.least()) / (META_SIZE as u64 + block_size) * 8 / 5,
                    _ => cache / block_size.max(SMALLEST_COUNTED_BLOCK),
                };
                let useful = if grows { Shape::MAX_CAPACITY } else { capacity / 4 };
                plans.push(Self { bits, longest_round: round.min(useful).max(MIN_PERIOD), ..self });
            }
        }
        plans.into_iter().min_by_key(Self::written_per_thousand).ok_or_else(|| {
            Error::invalid("the memory budget is too small for partitions of this capacity")
                .with_remedy(Remedy::RaiseRam { mebibytes: least_needed.div_ceil(MIB) })
        })
    }

    /// The slots that a thousand accesses write, if the evictions of a cycle count in binary.
    fn written_per_thousand(&self) -> u64 {
        let mut span = self.longest_round.min(self.capacity / 4).max(MIN_PERIOD);
        let cycle = (self.capacity / 2).max(span);
        let slots = |balls| bin_room(balls, 1 << self.bits, 1, 40) << self.bits;
        let mut written = 1000 * slots(self.capacity + cycle) / cycle;
        while span < cycle {
            // The last level is there for only a part of the cycle.
            written += 1000 * slots(2 * span) / (2 * span) * (cycle - span).min(span) / span;
            span *= 2;
        }
        written
    }

    /// Returns the length of the ticks that goes with this plan.
    pub(super) fn geometry(self, block_size: u64, ram: u64) -> Result<Geometry> {
        let capacity = if self.grows { Shape::MAX_CAPACITY } else { self.capacity };
        let longest = Geometry::choose(block_size, capacity, ram)?.tick();
        let tick = 1 << (self.longest_round / TICKS_PER_ROUND).max(MIN_PERIOD).ilog2();
        Ok(Geometry::of_partitions(block_size, longest.min(tick)))
    }
}

/// A vault that has outgrown the budget still opens, with a notice, as long as the machine has the memory.
/// The index already has `held` of the blocks.
pub(super) fn check_budget(
    epoch: &Epoch,
    plan: PartitionPlan,
    blocks: u64,
    held: u64,
) -> Result<()> {
    let settings = &epoch.context.settings;
    let needed = Memory::of(plan, epoch.geometry.block_size, blocks).least();
    if needed <= settings.ram.saturating_add(INDEX_ALLOWANCE) {
        return Ok(());
    }
    let problem = |limit| {
        format!(
            "{blocks} blocks in partitions take about {} MiB of memory, which is more than {limit}; a \
             vault with larger blocks, or with the levels, takes less",
            needed.div_ceil(MIB)
        )
    };
    let more = needed.saturating_sub(held * INDEX_BYTES_PER_BLOCK);
    check_memory(more as f64).map_err(|_| Error::invalid(problem("this machine has free")))?;
    (settings.notify)(&problem("the budget"));
    Ok(())
}
