//! Sharing the memory for read-ahead among the open files.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::known::KnownNode;
use crate::model::BlockLimits;

/// A reader that has fetched nothing for this long no longer makes the others' share smaller.
const IDLE: Duration = Duration::from_secs(1);

/// The memory that one file's blocks may take.
struct Reservation {
    file: Arc<KnownNode>,
    blocks: u64,
    made_at: Instant,
}

pub(super) struct ReadBudget {
    /// How many blocks all files together may have read ahead.
    blocks: u64,
    /// The most blocks that one file reads ahead at once.
    pub longest_read: u64,
    /// The oldest reservation comes first.
    reservations: Mutex<VecDeque<Reservation>>,
}

impl ReadBudget {
    pub fn new(bytes: u64, limits: BlockLimits) -> Self {
        let blocks = bytes / limits.block_size;
        let longest_read = (1 << (blocks / 2).max(1).ilog2()).min(limits.batch() as u64);
        Self { blocks, longest_read, reservations: Mutex::default() }
    }

    /// Returns how many of `wanted` more blocks a file may fetch, beside the `kept` ones that it
    /// has. The files that fetched longest ago lose their blocks to make room.
    pub fn reserve(&self, file: &Arc<KnownNode>, kept: u64, wanted: u64) -> u64 {
        let budget = self.blocks;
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

    /// Gives back the memory of a file that keeps no blocks any more.
    pub fn end_reservation(&self, file: &Arc<KnownNode>) {
        self.reservations.lock().retain(|other| !Arc::ptr_eq(&other.file, file));
    }
}
