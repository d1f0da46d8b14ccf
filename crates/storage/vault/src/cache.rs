//! Blocks that the instance keeps in memory, and the log keeps up to date.
//!
//! Every access by anybody puts the block's new value into the log, and an instance reads all of
//! the log anyway. So a kept block is never stale as of the last entry read, and another's access
//! to it never causes one here.

use std::collections::HashMap;
use std::sync::Arc;

use veilram_error::Result;

use crate::record::{BlockId, BlockKey, Record};
use crate::server::Name;
use crate::vault::Vault;

/// A block's value, or `None` if it is absent.
type Value = Option<Arc<[u8]>>;

#[derive(Default)]
pub(crate) struct Cache {
    /// The most blocks in each half.
    room: usize,
    /// Those used lately, and those used before. `None`: wanted, but not seen in the log yet.
    halves: [HashMap<BlockKey, Option<Value>>; 2],
    /// The epoch, and the last entry that was taken in.
    position: Option<(Name, u64)>,
}

impl Cache {
    /// The entries after `sequence` are about to come. Keeps the blocks if that leaves no gap.
    pub fn resume(&mut self, epoch: Name, sequence: u64) {
        if self.position.is_none_or(|(name, last)| name != epoch || last < sequence) {
            self.clear();
            self.position = Some((epoch, sequence));
        }
    }

    pub fn clear(&mut self) {
        (self.halves, self.position) = Default::default();
    }

    /// Takes in log entry `sequence`.
    pub fn follow<'a>(&mut self, sequence: u64, records: impl Iterator<Item = Record<'a>>) {
        let Some((_, last)) = self.position.as_mut().filter(|(_, last)| *last < sequence) else {
            return;
        };
        *last = sequence;
        for record in records.take_while(|_| self.room > 0) {
            if let Some(kept) = self.halves.iter_mut().find_map(|half| half.get_mut(&record.key()))
            {
                *kept = Some(record.value().map(Arc::from));
            }
        }
    }

    /// The block if it is kept. Otherwise it will be, from its next access on.
    fn want(&mut self, key: BlockKey) -> Option<Value> {
        if let Some(kept) = self.halves[0].get(&key) {
            return kept.clone();
        }
        let kept = self.halves[1].remove(&key).flatten();
        if self.halves[0].len() >= self.room {
            self.halves[1] = std::mem::take(&mut self.halves[0]);
        }
        self.halves[0].insert(key, kept.clone());
        kept
    }
}

impl Vault {
    /// Lets [`Vault::read_kept`] keep so many bytes of blocks.
    pub fn set_cache_size(&self, bytes: u64) {
        self.context().cache.lock().room = (bytes as usize / 2 / self.block_size()).max(1);
    }

    /// Asks to keep these blocks from their next access on, and returns those that are kept
    /// already, as of one point in the log. See [`Vault::refresh`].
    pub fn keep(&self, ids: &[BlockId]) -> Result<Vec<Option<Value>>> {
        let context = self.context();
        let keys: Vec<_> = ids.iter().map(|id| context.key_of(id)).collect();
        // Through the engine, so that nothing comes from a history that is not verified.
        self.running(|_| {
            let mut cache = context.cache.lock();
            let is_on = cache.room > 0;
            Ok(keys.iter().map(|&key| is_on.then(|| cache.want(key)).flatten()).collect())
        })
    }

    /// Reads blocks as of one point in the log, without an access if all are kept. A single missing
    /// block is read alone, so that a folder's page looks like any other step of a path.
    pub fn read_kept(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut kept = self.keep(ids)?;
        let mut missing = ids.iter().zip(&kept).filter(|(_, kept)| kept.is_none());
        if let (Some((&only, _)), None, 2..) = (missing.next(), missing.next(), ids.len()) {
            self.read_many(&[only])?;
            kept = self.keep(ids)?;
        }
        let copy = |kept: Option<Value>| Some(kept?.map(|value| value.to_vec()));
        match kept.into_iter().map(copy).collect() {
            Some(values) => Ok(values),
            None => self.read_many(ids),
        }
    }
}
