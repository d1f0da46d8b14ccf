//! Turning what a user asks for into the shape of a new vault.

use veilram_error::{Error, Result};

use crate::geometry::MIB;
use crate::layouts;
use crate::shape::{
    DEFAULT_BLOCK_SIZE, DEFAULT_CACHE, DEFAULT_CAPACITY, LayoutKind, LayoutName, Shape,
    capacity_step,
};

/// A vault that grows starts with room for so many bytes, within these bounds on its blocks.
const FIRST_BYTES: u64 = 16 * MIB;
const FIRST_BLOCKS: (u64, u64) = (64, 4096);

/// What is asked for. All that is left out gets its default.
#[derive(Clone, Copy, Debug, Default)]
pub struct ShapeRequest {
    /// By default the partitions, unless their index would not fit the memory budget.
    pub layout: Option<LayoutName>,
    /// In bytes. By default the partitions grow by themselves.
    pub capacity: Option<u64>,
    /// In bytes.
    pub block_size: Option<u64>,
    /// In bytes.
    pub cache: Option<u64>,
}

impl ShapeRequest {
    /// The block size that the vault will have.
    pub fn block_size(&self) -> u64 {
        self.block_size.unwrap_or(DEFAULT_BLOCK_SIZE)
    }

    /// Returns the shape of a vault that is about to be given `expected` blocks.
    pub fn resolve(&self, expected: u64, ram: u64) -> Result<Shape> {
        let block_size = self.block_size();
        let blocks_in = |bytes: u64| bytes.div_ceil(block_size.max(1));
        let fixed = self.capacity.map(blocks_in);
        // The levels get room to replace their first content once.
        let roomy = (2 * expected).next_power_of_two().min(Shape::MAX_CAPACITY).max(expected);
        let usual = blocks_in(DEFAULT_CAPACITY).min(Shape::MAX_CAPACITY).max(roomy);
        let levels = Shape::of_levels(fixed.unwrap_or(usual), block_size);

        let cache = self.cache.unwrap_or(DEFAULT_CACHE);
        let first = capacity_step(blocks_in(FIRST_BYTES).clamp(FIRST_BLOCKS.0, FIRST_BLOCKS.1));
        let layout = LayoutKind::Partitions { cache, grows: fixed.is_none() };
        let partitions = Shape { block_size, capacity: fixed.unwrap_or(first), layout };
        let filled = Shape { capacity: fixed.unwrap_or(first.max(expected)), ..partitions };

        let shape = match (self.layout, self.cache) {
            (Some(LayoutName::Levels), Some(_)) => {
                return Err(Error::invalid("only the partitions take a size for their cache"));
            }
            (Some(LayoutName::Levels), None) => levels,
            (None, None) if layouts::create(filled, ram).is_err() => levels,
            _ => partitions,
        };
        layouts::create(shape, ram).map(|_| shape)
    }
}
