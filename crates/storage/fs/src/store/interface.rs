//! What the file layer needs of the blocks beneath it.

use std::borrow::Cow;

use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_vault::{BlockId, Forecast, Load, LocalCache, Scanned, Work};

/// The blocks of one access, by their position among the ids that were asked for. Two positions
/// with one id are one block.
pub trait Batch<'v> {
    /// Returns how many of the ids this access covers, from the first on.
    fn count(&self) -> usize;

    /// Returns a block's value with the changes so far, or `None` if the block is absent.
    fn get(&self, position: usize) -> Option<&[u8]>;

    /// Writes a block, or with `None` deletes it.
    fn set(&mut self, position: usize, value: Option<Cow<'v, [u8]>>);
}

/// Whether the user may be told that an access has happened, once it returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    /// The user may be told. A vault makes sure that it would notice the loss of this access.
    Now,
    /// The access is a step towards a later one, so a vault saves one sync.
    Later,
}

/// How many blocks one atomic access can cover.
#[derive(Clone, Copy, Debug)]
pub struct BatchRoom {
    /// The limit for any access, which is 32 or more.
    pub most: u64,
    /// What the next access can cover at no extra cost.
    pub cheap: u64,
}

/// How full a store is, in blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The blocks that exist.
    pub used: u64,
    /// The most blocks that may exist.
    pub capacity: u64,
    /// The capacity to plan with. For a store that grows, that is far less than the most.
    pub nominal: u64,
}

/// One instance's view of a set of blocks, which other instances may use at the same time.
///
/// The methods with a default are ways to be quicker or to fail earlier, which a store may ignore.
pub trait BlockStore: Send + Sync {
    /// Reads, changes and writes blocks in one atomic and durable step.
    ///
    /// The step covers the first `at_least` of `ids`, and as many more as the store likes. `act`
    /// must not use the store. If it fails, or its writes do not fit, nothing changes. It may run
    /// several times, and only its last run counts.
    fn access<'v>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        confirmation: Confirmation,
        act: &mut dyn FnMut(&mut dyn Batch<'v>) -> Result<()>,
    ) -> Result<()>;

    /// Reads blocks in order, in as many unconfirmed accesses as that takes.
    fn read_blocks(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(ids.len());
        while values.len() < ids.len() {
            let done = values.len();
            self.access(&ids[done..], 1, Confirmation::Later, &mut |batch| {
                values.splice(done.., copy_values(batch, batch.count()));
                Ok(())
            })?;
        }
        Ok(values)
    }

    /// Returns the most bytes in one block.
    fn block_size(&self) -> u64;

    /// Returns how many blocks an access can cover.
    fn batch_room(&self) -> Result<BatchRoom>;

    /// Returns how full the store is.
    fn usage(&self) -> Result<Usage>;

    /// Returns how many blocks this instance has accessed. A mount pads its bursts by this count.
    fn accesses(&self) -> u64;

    /// Returns whether no other instance has the store open, so that all others' leases are void.
    fn is_alone(&self) -> Result<bool>;

    /// Returns the source of the names of new nodes, which a test seeds together with the store.
    fn entropy(&self) -> &Entropy;

    /// Returns the instance's cache, if it has one.
    fn cache(&self) -> Option<&dyn BlockCache> {
        None
    }

    /// Returns the store's way to add many blocks at once, if it has one.
    fn bulk_loader(&self) -> Option<&dyn BulkLoader> {
        None
    }

    /// Returns the store's way to read all its blocks at once, if it has one.
    fn scanner(&self) -> Option<&dyn Scanner> {
        None
    }

    /// Returns where this machine may keep files for the store, if anywhere.
    fn local_cache(&self) -> Option<LocalCache> {
        None
    }

    /// Returns how many more blocks the disk under a store that grows has room for, if that is known.
    fn room_to_grow(&self) -> Option<u64> {
        None
    }

    /// Announces so many new blocks, fillers included, to a store that grows in steps.
    fn make_room(&self, _padded: u64) -> Result<()> {
        Ok(())
    }

    /// Fails if the disk under the store would fill up half way through so much work.
    fn check_disk_room(&self, _: Work) -> Result<()> {
        Ok(())
    }
}

/// Copies of blocks, which are all as of one point in the store's history.
pub trait BlockCache {
    /// Reads blocks and keeps them. It makes no access if all are kept already.
    fn read(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Asks to keep these blocks from their next access on.
    fn keep(&self, ids: &[BlockId]) -> Result<()>;

    /// Takes in what other instances have changed. It makes no access.
    fn refresh(&self) -> Result<()>;
}

/// A way to add many blocks that can be cheaper than an access for each.
pub trait BulkLoader {
    /// Returns what it takes to compare the costs of the two ways.
    fn forecast(&self) -> Result<Forecast>;

    /// Returns whether the store was never used, so that a load shows no more than accesses would.
    fn is_unused(&self) -> Result<bool>;

    /// Adds all of the blocks or none. The storage sees `padded` blocks if that is more.
    fn load(&self, load: Load<'_>, padded: u64) -> Result<()>;
}

/// A way to read all blocks that can be cheaper than an access for each of many.
pub trait Scanner {
    /// Returns the number of accesses that costs as much, unless there is no room for a scan. The storage
    /// knows that number too.
    fn break_even(&self) -> Result<Option<u64>>;

    /// Returns all blocks, or `None` if accesses have to do for now.
    fn scan(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<Option<Scanned>>;
}

impl dyn BlockStore {
    /// Makes one confirmed access that covers all of `ids`.
    pub(crate) fn update<'v, T>(
        &self,
        ids: &[BlockId],
        act: impl FnMut(&mut dyn Batch<'v>) -> Result<T>,
    ) -> Result<T> {
        self.access_returning(ids, ids.len(), Confirmation::Now, act)
    }

    /// Makes one unconfirmed access that covers `at_least` of `ids`, and any more that are cheap.
    pub(crate) fn update_some<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        act: impl FnMut(&mut dyn Batch<'v>) -> Result<T>,
    ) -> Result<T> {
        self.access_returning(ids, at_least, Confirmation::Later, act)
    }

    fn access_returning<'v, T>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        confirmation: Confirmation,
        mut act: impl FnMut(&mut dyn Batch<'v>) -> Result<T>,
    ) -> Result<T> {
        let mut value = None;
        self.access(ids, at_least, confirmation, &mut |batch| {
            value = Some(act(batch)?);
            Ok(())
        })?;
        Ok(value.expect("an access that succeeds has run its action"))
    }

    /// Reads blocks through the cache, if there is one.
    pub(crate) fn read_cached(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        self.cache().map_or_else(|| self.read_blocks(ids), |cache| cache.read(ids))
    }

    /// Makes later reads see all that other instances have done so far.
    pub(crate) fn refresh(&self) -> Result<()> {
        self.cache().map_or(Ok(()), |cache| cache.refresh())
    }
}

/// Copies the values of the first `count` blocks of a batch.
pub(crate) fn copy_values(batch: &dyn Batch<'_>, count: usize) -> Vec<Option<Vec<u8>>> {
    (0..count).map(|position| batch.get(position).map(<[u8]>::to_vec)).collect()
}
