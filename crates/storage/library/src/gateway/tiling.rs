//! How the shuffle cuts the collection into pieces that fit in memory.
//!
//! Whole blocks would fill the shuffle's cells so thinly that padding took most of the traffic. So
//! the blocks are cut into *stripes*, and each stripe is shuffled on its own, by the same
//! permutation. A *tile* is one stripe of one *group* of neighbouring blocks.

use std::ops::Range;

/// Thinner stripes would make too many requests. They go through several columns instead.
const MIN_WIDTH: u64 = 512;
const MAX_GROUP_BYTES: u64 = 16 << 20;
/// A record of the shuffle is a block's new position, in so many bytes, and one stripe of it.
pub(super) const POSITION: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// The width of a stripe, in bytes.
    pub width: usize,
    pub stripes: u64,
    /// The blocks in a group.
    pub group: u64,
    /// The groups in one column of the shuffle.
    pub column_groups: u64,
    /// The shuffle has 2^`column_bits` columns, so that one column of a stripe fits in memory.
    pub column_bits: u32,
}

impl Tiling {
    /// Chooses the widest stripes that fit in `memory`, which is what one thread has.
    pub fn new(slots: u64, block_size: u64, memory: u64) -> Self {
        // A record also costs its position, and a reference to it.
        let usable = memory * 3 / 4;
        let overhead = POSITION as u64 + 16;
        let widest = (usable / slots).saturating_sub(overhead).max(MIN_WIDTH).min(block_size);
        let stripes = block_size.div_ceil(widest);
        let width = block_size.div_ceil(stripes);
        let columns = (slots * (width + overhead)).div_ceil(usable).next_power_of_two();
        let largest_group = ((memory / 2).min(MAX_GROUP_BYTES) / block_size).max(1);
        let column_groups = slots.div_ceil(columns).div_ceil(largest_group);
        let group = slots.div_ceil(columns * column_groups);
        Self { width: width as usize, stripes, group, column_groups, column_bits: columns.ilog2() }
    }

    pub fn groups(self) -> u64 {
        self.column_groups << self.column_bits
    }

    /// Returns the slots of an array, which are rounded up to whole groups.
    pub fn slots(self) -> u64 {
        self.groups() * self.group
    }

    pub fn blocks_of(self, group: u64) -> Range<u64> {
        group * self.group..(group + 1) * self.group
    }
}
