//! A vault as a block store.

use std::borrow::Cow;

use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_vault::{BlockId, DEFAULT_CAPACITY, Forecast, Load, LocalCache, Scanned, Vault, Work};

use super::interface::{
    Batch, BatchRoom, BlockCache, BlockStore, BulkLoader, Confirmation, Scanner, Usage,
};

/// A vault that grows takes up to so many bytes of its disk for each byte of data.
const STORED_PER_BYTE: u64 = 4;

impl<'v> Batch<'v> for veilram_vault::Batch<'_, 'v> {
    fn count(&self) -> usize {
        Self::count(self)
    }

    fn get(&self, position: usize) -> Option<&[u8]> {
        Self::get(self, position)
    }

    fn set(&mut self, position: usize, value: Option<Cow<'v, [u8]>>) {
        match value {
            Some(value) => Self::set(self, position, value),
            None => self.delete(position),
        }
    }
}

impl BlockStore for Vault {
    fn access<'v>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        confirmation: Confirmation,
        act: &mut dyn FnMut(&mut dyn Batch<'v>) -> Result<()>,
    ) -> Result<()> {
        let act = |batch: &mut veilram_vault::Batch<'_, 'v>| act(batch);
        match confirmation {
            Confirmation::Now => Vault::access(self, ids, at_least, act),
            Confirmation::Later => self.access_unconfirmed(ids, at_least, act),
        }
    }

    fn read_blocks(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        self.read_many(ids)
    }

    fn block_size(&self) -> u64 {
        Vault::block_size(self) as u64
    }

    fn batch_room(&self) -> Result<BatchRoom> {
        self.room().map(|(most, cheap)| BatchRoom { most, cheap })
    }

    fn usage(&self) -> Result<Usage> {
        let (used, capacity) = Vault::usage(self)?;
        let block_size = BlockStore::block_size(self);
        let roomy = (2 * used).max(DEFAULT_CAPACITY / block_size).min(capacity);
        Ok(Usage { used, capacity, nominal: if self.grows() { roomy } else { capacity } })
    }

    fn room_to_grow(&self) -> Option<u64> {
        let free = self.free_bytes().filter(|_| self.grows())?;
        Some(free / STORED_PER_BYTE / BlockStore::block_size(self))
    }

    fn local_cache(&self) -> Option<LocalCache> {
        Vault::local_cache(self)
    }

    fn accesses(&self) -> u64 {
        Vault::accesses(self)
    }

    fn is_alone(&self) -> Result<bool> {
        Vault::is_alone(self)
    }

    fn entropy(&self) -> &Entropy {
        Vault::entropy(self)
    }

    fn cache(&self) -> Option<&dyn BlockCache> {
        Some(self)
    }

    fn bulk_loader(&self) -> Option<&dyn BulkLoader> {
        Some(self)
    }

    fn scanner(&self) -> Option<&dyn Scanner> {
        Some(self)
    }

    fn make_room(&self, padded: u64) -> Result<()> {
        Vault::make_room(self, padded)
    }

    fn check_disk_room(&self, work: Work) -> Result<()> {
        Vault::check_disk_room(self, work)
    }
}

impl BlockCache for Vault {
    fn read(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        self.read_kept(ids)
    }

    fn keep(&self, ids: &[BlockId]) -> Result<()> {
        Vault::keep(self, ids).map(drop)
    }

    fn refresh(&self) -> Result<()> {
        Vault::refresh(self)
    }
}

impl BulkLoader for Vault {
    fn forecast(&self) -> Result<Forecast> {
        self.forecast_while_open()
    }

    fn is_unused(&self) -> Result<bool> {
        Vault::is_unused(self)
    }

    fn load(&self, load: Load<'_>, padded: u64) -> Result<()> {
        self.load_padded(load, padded)
    }
}

impl Scanner for Vault {
    fn break_even(&self) -> Result<Option<u64>> {
        self.accesses_worth_a_scan()
    }

    fn scan(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<Option<Scanned>> {
        Vault::scan(self, progress).map(Result::ok)
    }
}
