//! Reading ahead of a reader that goes through a file, so that a batch is worth its round trips.
//!
//! The batches of such a reader follow one fixed series. With padding, the last is filled up, so
//! that the files of one class of size give the storage the same batches.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Live;
use super::table::Known;

/// A streak counts from this length.
const STREAK_BYTES: u64 = 256 << 10;
/// The kernel's own requests may come this far out of order.
const NEAR_BYTES: u64 = 512 << 10;
/// A reader that has fetched nothing for this long no longer makes the others' share smaller.
const IDLE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Ahead {
    /// The inode's count of changes that `blocks` go with.
    changes: u64,
    /// The block after the furthest read since the last jump, if there was a read.
    end: Option<u64>,
    /// How many blocks were read since the last jump.
    streak: u64,
    pub stream: Option<Stream>,
    /// `None` is a block that is absent.
    pub blocks: BTreeMap<u64, Option<Vec<u8>>>,
}

/// A pass through a file from front to back.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    /// The first block that was not fetched yet.
    pub next: u64,
    /// The accesses so far, which decide on the size of the next batch. `None` before the first.
    pub accesses: Option<u64>,
    /// The number of the burst in which it began.
    pub burst: u64,
}

/// The memory that one file's blocks may take.
pub(super) struct Reservation {
    file: Arc<Known>,
    blocks: u64,
    made_at: Instant,
}

/// The oldest first.
pub(super) type Reservations = VecDeque<Reservation>;

impl Live {
    /// Notes a read, which may begin or end a stream.
    pub(super) fn note_read(&self, ahead: &mut Ahead, wanted: &Range<u64>, changes: u64) {
        let near = NEAR_BYTES.div_ceil(self.layout.block_size);
        let streak = STREAK_BYTES.div_ceil(self.layout.block_size);
        let is_at_front = wanted.start == 0 || (ahead.end.is_none() && wanted.start <= streak);
        if changes != ahead.changes || wanted.start.abs_diff(ahead.end.unwrap_or(0)) > near {
            *ahead = Ahead { changes, ..Ahead::default() };
        }
        ahead.blocks = ahead.blocks.split_off(&wanted.start.saturating_sub(near));
        if ahead.stream.is_none() {
            let burst = self.burst_number();
            if self.settings.is_padded && is_at_front {
                ahead.stream = Some(Stream { next: 0, accesses: None, burst });
            } else if ahead.streak > streak {
                let accesses = Some(ahead.streak);
                ahead.stream = Some(Stream { next: wanted.start, accesses, burst });
            }
        }
        ahead.end = ahead.end.max(Some(wanted.end));
        ahead.streak += wanted.end - wanted.start;
    }

    /// The most blocks that one file reads ahead at once.
    pub(super) fn longest_read(&self) -> u64 {
        let half = self.buffer_budget / self.layout.block_size / 2;
        (1 << half.max(1).ilog2()).min(self.layout.batch() as u64)
    }

    /// How many of `wanted` more blocks a file may fetch, beside the `kept` ones that it has. The
    /// files that fetched longest ago lose their blocks to make room.
    pub(super) fn reserve(&self, file: &Arc<Known>, kept: u64, wanted: u64) -> u64 {
        let budget = self.buffer_budget / self.layout.block_size;
        let mut all = self.reservations.lock();
        all.retain(|other| !Arc::ptr_eq(&other.file, file));
        let now = Instant::now();
        let busy = all.iter().rev().take_while(|other| now - other.made_at < IDLE).count() as u64;
        let wanted = wanted.min(1 << (budget / 2 / (busy + 1)).max(1).ilog2());
        let mut used = kept + all.iter().map(|other| other.blocks).sum::<u64>();
        all.retain(|other| {
            let is_short = used + wanted > budget;
            let Some(mut ahead) = is_short.then(|| other.file.ahead.try_lock()).flatten() else {
                return true;
            };
            ahead.evict();
            used -= other.blocks;
            false
        });
        let granted = wanted.min(budget.saturating_sub(used));
        all.push_back(Reservation { file: file.clone(), blocks: kept + granted, made_at: now });
        granted
    }

    /// For a file that keeps no blocks any more.
    pub(super) fn end_reservation(&self, file: &Arc<Known>) {
        self.reservations.lock().retain(|other| !Arc::ptr_eq(&other.file, file));
    }
}

impl Ahead {
    fn evict(&mut self) {
        if let Some(stream) = &mut self.stream
            && !self.blocks.is_empty()
        {
            stream.next = self.end.unwrap_or(0);
        }
        self.blocks.clear();
    }
}
