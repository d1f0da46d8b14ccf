//! Reading ahead of a reader that goes through a file, so that a batch is worth its round trips.

use std::collections::BTreeMap;
use std::ops::Range;

/// The kernel's own requests may come this far out of order, and a streak counts from this length.
const NEAR_BYTES: u64 = 256 << 10;

#[derive(Default)]
pub(super) struct Ahead {
    /// The inode's count of changes that `blocks` go with.
    changes: u64,
    end: u64,
    /// How many blocks were read since the last jump.
    streak: u64,
    /// `None` is a block that is absent.
    pub blocks: BTreeMap<u64, Option<Vec<u8>>>,
}

impl Ahead {
    /// Notes a read, and says how many more blocks would be worth fetching with it. That is never
    /// more than half of those that were wanted.
    pub fn note(&mut self, wanted: &Range<u64>, changes: u64, block_size: u64) -> u64 {
        let near = NEAR_BYTES.div_ceil(block_size);
        if changes != self.changes || wanted.start.abs_diff(self.end) > near {
            *self = Self { changes, ..Self::default() };
        }
        self.blocks = self.blocks.split_off(&wanted.start.saturating_sub(2 * near));
        (self.end, self.streak) = (wanted.end, self.streak + wanted.end - wanted.start);
        if self.streak > near + wanted.end - wanted.start { self.streak / 2 } else { 0 }
    }
}
