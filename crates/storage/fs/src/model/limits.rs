//! The sizes that follow from the size of a block.

use veilram_error::{Error, Result};

use super::attributes::Attributes;
use crate::format::{
    EXTENDED_INODE_SIZE, ORPHAN_SIZE, PACK_RESERVE, PLAIN_INODE_SIZE, POSIX_INODE_SIZE,
    SUPERBLOCK_SIZE,
};

/// The smallest block that can hold files. Two entries of a folder, or three children of a branch,
/// have to fit in it with the longest names.
pub const MIN_BLOCK_SIZE: u64 = 1024;

/// A put of a folder packs the files of up to so many blocks.
pub(crate) const PACKED_BLOCKS: u64 = 16;

/// The sizes that follow from the block size.
#[derive(Clone, Copy)]
pub(crate) struct BlockLimits {
    pub block_size: u64,
}

impl BlockLimits {
    pub fn new(block_size: u64) -> Result<Self> {
        if block_size < MIN_BLOCK_SIZE {
            return Err(Error::invalid(format!(
                "files need blocks of 1 KiB or more, not {block_size} bytes"
            )));
        }
        Ok(Self { block_size })
    }

    /// Returns the most bytes inside an inode of version 1, and so in any directory page.
    pub fn inline_size(self) -> usize {
        (self.block_size - PLAIN_INODE_SIZE) as usize
    }

    /// Returns the most bytes inside the inode of a node with these attributes.
    pub fn inline_room(self, attributes: &Attributes) -> usize {
        let header = match attributes.posix {
            _ if attributes.has_extra() => EXTENDED_INODE_SIZE,
            Some(_) => POSIX_INODE_SIZE,
            None => PLAIN_INODE_SIZE,
        };
        (self.block_size - header) as usize
    }

    /// Returns the most bytes inside an inode of any version.
    pub fn least_inline_room(self) -> usize {
        (self.block_size - EXTENDED_INODE_SIZE) as usize
    }

    /// Returns the blocks that content of this size takes beside its inode.
    pub fn content_blocks(self, size: u64) -> u64 {
        if size <= self.inline_size() as u64 { 0 } else { size.div_ceil(self.block_size) }
    }

    /// Returns the bytes of content that one pack stands for.
    pub fn pack_capacity(self) -> u64 {
        self.block_size - self.block_size / 64 - PACK_RESERVE
    }

    pub fn max_orphans(self) -> usize {
        ((self.block_size - SUPERBLOCK_SIZE) / ORPHAN_SIZE) as usize
    }

    /// Returns how many blocks to ask for at once, which is enough to hide the cost of two syncs.
    pub fn batch(self) -> usize {
        1 << ((4 << 20) / self.block_size).clamp(16, 1024).ilog2()
    }
}
