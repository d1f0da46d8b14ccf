//! Blocks that the instance keeps in memory, and the log keeps up to date.
//!
//! Every access by anybody puts the block's new value into the log, and an instance reads all of
//! the log anyway. So a kept block is never stale as of the last entry read, and another's access
//! to it never causes one here.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;

use crate::names::EpochName;
use crate::numbers::EntryNumber;
use crate::record::{BlockKey, Record};

/// A block's value, or `None` if the block is absent.
pub(crate) type Value = Option<Arc<[u8]>>;

#[derive(Default)]
pub(crate) struct Cache {
    /// This is `None` until the cache is given a size. An entry is `None` while its block is wanted
    /// and has not been seen in the log.
    blocks: Option<LruCache<BlockKey, Option<Value>>>,
    /// The epoch, and the last entry that was taken in.
    position: Option<(EpochName, EntryNumber)>,
}

impl Cache {
    pub fn set_room(&mut self, blocks: NonZeroUsize) {
        self.blocks.get_or_insert_with(LruCache::unbounded).resize(blocks);
    }

    /// Announces the entries after `entry`. The blocks stay only if no entry was missed.
    pub fn resume(&mut self, epoch: EpochName, entry: EntryNumber) {
        if self.position.is_none_or(|(name, last)| name != epoch || last < entry) {
            self.clear();
            self.position = Some((epoch, entry));
        }
    }

    pub fn clear(&mut self) {
        self.blocks.iter_mut().for_each(LruCache::clear);
        self.position = None;
    }

    /// Takes in the records of a log entry, unless it has done so before.
    pub fn follow<'a>(&mut self, entry: EntryNumber, records: impl Iterator<Item = Record<'a>>) {
        let Some((_, last)) = self.position.as_mut().filter(|(_, last)| *last < entry) else {
            return;
        };
        *last = entry;
        self.take_in(records);
    }

    /// Takes in records that are as of the last entry.
    pub fn take_in<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) {
        let Some(blocks) = &mut self.blocks else { return };
        for record in records {
            if let Some(kept) = blocks.peek_mut(&record.key()) {
                *kept = Some(record.value().map(Arc::from));
            }
        }
    }

    /// Returns the block if it is kept. Otherwise it will be kept from its next access on.
    pub fn want(&mut self, key: BlockKey) -> Option<Value> {
        self.blocks.as_mut()?.get_or_insert(key, || None).clone()
    }
}
