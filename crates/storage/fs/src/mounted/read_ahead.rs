//! Reading ahead of a reader that goes through a file, so that a batch is worth its round trips.
//!
//! The batches of such a reader follow one fixed series. With padding, the last is filled up, so
//! that the files of one class of size give the storage the same batches.

use std::collections::BTreeMap;
use std::ops::Range;

use super::bursts::{BurstNumber, BurstPadding};
use crate::model::BlockLimits;

/// A reader counts as streaming once it has read so many bytes without a jump.
const STREAK_BYTES: u64 = 256 << 10;
/// The kernel's own requests may come this far out of order.
const NEAR_BYTES: u64 = 512 << 10;

#[derive(Default)]
pub(super) struct ReadAhead {
    /// The inode's count of changes that `blocks` go with.
    changes: u64,
    /// The block after the furthest read since the last jump, if there was a read.
    end: Option<u64>,
    /// How many blocks were read since the last jump.
    streak: u64,
    pub stream: Option<ReadStream>,
    /// The blocks that were read ahead, by number. An absent block is `None`.
    pub blocks: BTreeMap<u64, Option<Vec<u8>>>,
}

/// A pass through a file from front to back.
#[derive(Clone, Copy)]
pub(super) struct ReadStream {
    /// The first block that was not fetched yet.
    pub next: u64,
    /// The accesses so far, which decide on the size of the next batch. It is `None` before the
    /// first batch.
    pub accesses: Option<u64>,
    /// The number of the burst in which it began.
    pub burst: BurstNumber,
}

impl ReadAhead {
    /// Notes a read of the `wanted` blocks, which may begin or end a stream. `changes` is the
    /// inode's count of changes.
    pub fn note_read(
        &mut self,
        wanted: &Range<u64>,
        changes: u64,
        limits: BlockLimits,
        bursts: &BurstPadding,
    ) {
        let near = NEAR_BYTES.div_ceil(limits.block_size);
        let streak = STREAK_BYTES.div_ceil(limits.block_size);
        let is_at_front = wanted.start == 0 || (self.end.is_none() && wanted.start <= streak);
        if changes != self.changes || wanted.start.abs_diff(self.end.unwrap_or(0)) > near {
            *self = Self { changes, ..Self::default() };
        }
        self.blocks = self.blocks.split_off(&wanted.start.saturating_sub(near));
        if self.stream.is_none() {
            let burst = bursts.number();
            if bursts.is_on() && is_at_front {
                self.stream = Some(ReadStream { next: 0, accesses: None, burst });
            } else if self.streak > streak {
                let accesses = Some(self.streak);
                self.stream = Some(ReadStream { next: wanted.start, accesses, burst });
            }
        }
        self.end = self.end.max(Some(wanted.end));
        self.streak += wanted.end - wanted.start;
    }

    /// Drops the blocks, which the stream then has to fetch again.
    pub fn evict(&mut self) {
        if let Some(stream) = &mut self.stream
            && !self.blocks.is_empty()
        {
            stream.next = self.end.unwrap_or(0);
        }
        self.blocks.clear();
    }
}
