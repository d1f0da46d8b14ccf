//! What the user chooses for a new vault.

use veilram_error::{Error, Result};

use crate::geometry::MIB;

/// The block size unless another is asked for.
pub const DEFAULT_BLOCK_SIZE: u64 = 4096;
/// The capacity of the levels in bytes, unless another is asked for.
pub const DEFAULT_CAPACITY: u64 = 4 << 30;
/// The cache of the partitions in bytes, unless another is asked for.
pub const DEFAULT_CACHE: u64 = 256 * MIB;

const MAX_BLOCK_SIZE: u64 = MIB;

/// The two arrangements of the blocks on the storage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LayoutName {
    /// Many small hierarchies, which move and store about half as much as the levels.
    Partitions,
    /// The levels of PD-ORAM, which need no index in memory.
    Levels,
}

impl LayoutName {
    /// The name as users type it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Partitions => "partitions",
            Self::Levels => "levels",
        }
    }
}

impl std::str::FromStr for LayoutName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut names = [Self::Partitions, Self::Levels].into_iter();
        names
            .find(|name| name.as_str().eq_ignore_ascii_case(text))
            .ok_or_else(|| Error::invalid("the layout must be `partitions` or `levels`"))
    }
}

/// A layout with its options.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayoutKind {
    /// See [`LayoutName::Levels`].
    Levels,
    /// See [`LayoutName::Partitions`].
    Partitions {
        /// The most bytes of blocks that are accessed in one round. With 0, memory sets the bound.
        cache: u64,
        /// Whether the capacity rises by itself.
        grows: bool,
    },
}

impl LayoutKind {
    /// Which layout it is.
    pub fn name(self) -> LayoutName {
        match self {
            Self::Levels => LayoutName::Levels,
            Self::Partitions { .. } => LayoutName::Partitions,
        }
    }

    /// Whether the capacity rises by itself.
    pub fn grows(self) -> bool {
        matches!(self, Self::Partitions { grows: true, .. })
    }
}

/// All that is decided when a vault is created.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The most bytes in one block.
    pub block_size: u64,
    /// The most blocks, or the first step of a capacity that rises.
    pub capacity: u64,
    /// The arrangement of the blocks.
    pub layout: LayoutKind,
}

impl Shape {
    /// Keeps slot numbers within 32 bits, and a clash of 96-bit fingerprints in a run below 2^-40.
    pub const MAX_CAPACITY: u64 = 1 << 28;

    /// The shape of levels that hold so many blocks.
    pub const fn of_levels(capacity: u64, block_size: u64) -> Self {
        Self { block_size, capacity, layout: LayoutKind::Levels }
    }

    pub(crate) fn check(self) -> Result<()> {
        if !(1..=MAX_BLOCK_SIZE).contains(&self.block_size) {
            return Err(Error::invalid("the block size must be from 1 byte to 1 MiB"));
        }
        if !(1..=Self::MAX_CAPACITY).contains(&self.capacity) {
            return Err(Error::invalid(format!(
                "a vault holds from 1 to {} blocks, not {}; larger blocks hold more",
                Self::MAX_CAPACITY,
                self.capacity
            )));
        }
        Ok(())
    }
}

/// Returns the capacity to which a vault grows for so many blocks: 5 or 7 times a power of two. The
/// storage learns this number, and so it is coarse.
pub(crate) fn capacity_step(blocks: u64) -> u64 {
    let step = |factor: u64| factor * blocks.div_ceil(factor).next_power_of_two();
    step(5).min(step(7)).min(Shape::MAX_CAPACITY)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_hold_their_blocks_and_are_coarse() {
        let steps = [1000, 1280, 1281, 1792, 1793].map(capacity_step);
        assert_eq!(steps, [1280, 1280, 1792, 1792, 2560]);
    }
}
