//! Some bytes of a block, which are laid over whatever the block holds when they are stored.

use std::ops::Range;

/// Roughly the bytes that a patch takes beside its two lists.
const OVERHEAD: usize = 128;

#[derive(Clone, Default)]
pub(crate) struct Patch {
    bytes: Vec<u8>,
    /// The parts of `bytes` that were written. No two of them touch.
    ranges: Vec<Range<usize>>,
}

impl Patch {
    pub fn write(&mut self, offset: usize, bytes: &[u8]) {
        let mut range = offset..offset + bytes.len();
        self.bytes.resize(self.end().max(range.end), 0);
        self.bytes[range.clone()].copy_from_slice(bytes);
        self.ranges.retain(|other| {
            let is_apart = other.end < range.start || range.end < other.start;
            if !is_apart {
                range = range.start.min(other.start)..range.end.max(other.end);
            }
            is_apart
        });
        self.ranges.push(range);
    }

    pub fn end(&self) -> usize {
        self.bytes.len()
    }

    /// Returns the bytes that the patch takes, with its place in a map.
    pub fn memory(&self) -> u64 {
        let ranges = self.ranges.capacity() * size_of::<Range<usize>>();
        (OVERHEAD + self.bytes.capacity() + ranges) as u64
    }

    /// Returns whether the patch replaces all of the first `length` bytes of its block.
    pub fn covers(&self, length: usize) -> bool {
        self.ranges.iter().any(|range| range.start == 0 && range.end >= length)
    }

    pub fn apply(&self, block: &mut Vec<u8>) {
        block.resize(block.len().max(self.end()), 0);
        for range in &self.ranges {
            block[range.clone()].copy_from_slice(&self.bytes[range.clone()]);
        }
    }
}
