//! A block store that is a plain map in memory. It hides nothing, and is for tests.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_vault::BlockId;

use super::interface::{Batch, BatchRoom, BlockStore, Confirmation, Usage};

/// No vault allows fewer blocks in one access, so code that keeps to this works on all of them.
const LARGEST_BATCH: usize = 64;

/// The blocks that any number of [`MemoryBlockStore`]s share.
pub struct MemoryBlocks {
    block_size: u64,
    capacity: u64,
    values: Mutex<HashMap<BlockId, Vec<u8>>>,
    open_instances: AtomicUsize,
}

/// One instance on [`MemoryBlocks`].
pub struct MemoryBlockStore {
    blocks: Arc<MemoryBlocks>,
    entropy: Entropy,
    accesses: AtomicU64,
}

impl MemoryBlocks {
    /// Makes an empty set with room for `capacity` blocks.
    pub fn new(block_size: u64, capacity: u64) -> Arc<Self> {
        let open_instances = AtomicUsize::new(0);
        Arc::new(Self { block_size, capacity, values: Mutex::default(), open_instances })
    }

    /// Opens one more instance. Each needs a seed of its own, or their new nodes would collide.
    pub fn open(self: &Arc<Self>, seed: u64) -> MemoryBlockStore {
        self.open_instances.fetch_add(1, Relaxed);
        MemoryBlockStore {
            blocks: self.clone(),
            entropy: Entropy::seeded(seed),
            accesses: AtomicU64::new(0),
        }
    }
}

impl Drop for MemoryBlockStore {
    fn drop(&mut self) {
        self.blocks.open_instances.fetch_sub(1, Relaxed);
    }
}

struct MemoryBatch<'a, 'v> {
    ids: &'a [BlockId],
    stored: &'a HashMap<BlockId, Vec<u8>>,
    changes: HashMap<BlockId, Option<Cow<'v, [u8]>>>,
}

impl<'v> Batch<'v> for MemoryBatch<'_, 'v> {
    fn count(&self) -> usize {
        self.ids.len()
    }

    fn get(&self, position: usize) -> Option<&[u8]> {
        let id = &self.ids[position];
        self.changes
            .get(id)
            .map_or_else(|| self.stored.get(id).map(Vec::as_slice), Option::as_deref)
    }

    fn set(&mut self, position: usize, value: Option<Cow<'v, [u8]>>) {
        self.changes.insert(self.ids[position], value);
    }
}

impl BlockStore for MemoryBlockStore {
    fn access<'v>(
        &self,
        ids: &[BlockId],
        at_least: usize,
        _: Confirmation,
        act: &mut dyn FnMut(&mut dyn Batch<'v>) -> Result<()>,
    ) -> Result<()> {
        let ids = &ids[..ids.len().min(LARGEST_BATCH)];
        if !(1..=ids.len()).contains(&at_least) {
            return Err(Error::invalid(format!("an access covers 1 to {LARGEST_BATCH} blocks")));
        }
        let mut values = self.blocks.values.lock();
        self.accesses.fetch_add(ids.len() as u64, Relaxed);
        let mut batch = MemoryBatch { ids, stored: &values, changes: HashMap::new() };
        act(&mut batch)?;
        let changes = batch.changes;

        if changes.values().flatten().any(|value| value.len() as u64 > self.blocks.block_size) {
            return Err(Error::invalid("a value does not fit its block"));
        }
        let written = changes.values().flatten().count();
        let replaced = changes.keys().filter(|id| values.contains_key(*id)).count();
        if (values.len() + written - replaced) as u64 > self.blocks.capacity {
            return Err(Error::new(ErrorKind::Full, "the block store is full"));
        }
        for (id, change) in changes {
            match change {
                Some(value) => values.insert(id, value.into_owned()),
                None => values.remove(&id),
            };
        }
        Ok(())
    }

    fn block_size(&self) -> u64 {
        self.blocks.block_size
    }

    fn batch_room(&self) -> Result<BatchRoom> {
        Ok(BatchRoom { most: LARGEST_BATCH as u64, cheap: LARGEST_BATCH as u64 })
    }

    fn usage(&self) -> Result<Usage> {
        let (used, capacity) = (self.blocks.values.lock().len() as u64, self.blocks.capacity);
        Ok(Usage { used, capacity, nominal: capacity })
    }

    fn accesses(&self) -> u64 {
        self.accesses.load(Relaxed)
    }

    fn is_alone(&self) -> Result<bool> {
        Ok(self.blocks.open_instances.load(Relaxed) == 1)
    }

    fn entropy(&self) -> &Entropy {
        &self.entropy
    }
}
