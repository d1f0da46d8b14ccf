//! The sizes that a vault is created with, and how an instance divides its memory.

use veilram_crypto::TAG_SIZE;
use veilram_error::{Error, Remedy, Result};

use crate::numbers::{Period, QueryNumber};
use crate::record::{MARKER_SIZE, META_SIZE};

pub(crate) const MIB: u64 = 1 << 20;

/// The memory budget unless another is asked for.
pub const DEFAULT_RAM: u64 = 256 * MIB;

/// A smaller block counts as this large wherever a number of blocks follows from a number of bytes.
pub(crate) const SMALLEST_COUNTED_BLOCK: u64 = 256;
pub(crate) const MIN_PERIOD: u64 = 64;
const MAX_PERIOD: u64 = 1 << 20;
/// What the logs and one merge step may take beyond a budget that is too small for them.
pub(crate) const RAM_ALLOWANCE: u64 = 48 * MIB;

/// The numbers from which all stored sizes follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Geometry {
    pub block_size: u64,
    /// The queries in one log, a power of two. A merge step holds about as many records.
    pub period_length: u64,
    tick_length: u64,
}

impl Geometry {
    /// The levels have four ticks to a period.
    pub fn of_levels(block_size: u64, period_length: u64) -> Self {
        Self { block_size, period_length, tick_length: (period_length / 4).max(MIN_PERIOD) }
    }

    /// The partitions have a log for each tick, so that little is kept that is no longer needed.
    pub fn of_partitions(block_size: u64, tick_length: u64) -> Self {
        Self { block_size, period_length: tick_length, tick_length }
    }

    /// A longer period saves merges, but every command downloads a log, so it grows slowly
    /// beyond 16 MiB. It also stays well below the capacity, or logs would dwarf the data.
    pub fn choose(block_size: u64, capacity: u64, ram: u64) -> Result<Self> {
        let log_bytes = (ram / 4).min((ram / 16).max(16 * MIB));
        let queries = (log_bytes / block_size.max(SMALLEST_COUNTED_BLOCK)).min(capacity / 16);
        let period_length = 1 << queries.clamp(MIN_PERIOD, MAX_PERIOD).ilog2();
        let geometry = Self::of_levels(block_size, period_length);
        geometry.check_ram(ram)?;
        Ok(geometry)
    }

    pub fn check_ram(self, ram: u64) -> Result<()> {
        let least = (3 * self.period_bytes()).saturating_sub(RAM_ALLOWANCE);
        if ram < least {
            let error = Error::invalid("the memory budget is too small for this vault");
            return Err(error.with_remedy(Remedy::RaiseRam { mebibytes: least.div_ceil(MIB) }));
        }
        Ok(())
    }

    /// The memory for held indexes, which is what a log and a half and one merge step leave.
    pub fn index_budget(self, ram: u64) -> u64 {
        ram.saturating_sub(self.period_bytes() * 8 / 3).max(ram / 3)
    }

    pub fn period_bytes(self) -> u64 {
        self.period_length * self.block_size
    }

    pub fn period_of(self, query: QueryNumber) -> Period {
        Period(query.0 / self.period_length)
    }

    pub fn first_query(self, period: Period) -> QueryNumber {
        QueryNumber(period.0 * self.period_length)
    }

    /// The queries in one *tick*. The layout changes only between ticks, and no batch spans two.
    pub fn tick(self) -> u64 {
        self.tick_length
    }

    /// The first query number of the tick after `query`'s.
    pub fn tick_end(self, query: QueryNumber) -> QueryNumber {
        QueryNumber((query.0 + 1).next_multiple_of(self.tick()))
    }

    /// The most queries that a batch takes unless it has to.
    pub fn longest_batch(self) -> u64 {
        self.tick().min(16 * MIB / self.block_size)
    }

    /// The most queries whose results fit one message to a server.
    pub fn longest_message(self) -> u64 {
        self.longest_batch().max(MIN_PERIOD)
    }

    pub fn record_size(self) -> usize {
        META_SIZE + self.block_size as usize
    }

    /// The size of one query's result in the log.
    pub fn result_size(self) -> usize {
        MARKER_SIZE + self.record_size()
    }

    pub fn slot_size(self) -> usize {
        self.record_size() + TAG_SIZE
    }
}

/// The least `bits` such that 2^`bits` parts of `size` hold `total`.
pub(crate) fn bits_to_split(total: u64, size: u64) -> u32 {
    total.div_ceil(size).next_power_of_two().ilog2()
}
