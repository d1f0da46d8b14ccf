//! Where a walk reads its blocks: from the store with padding, from its cache, or from a scan or a
//! salvage.

use veilram_error::Result;
use veilram_vault::{BlockId, Scanned};

use crate::store::BlockStore;

/// What a walk is about to read.
#[derive(Clone, Copy)]
pub(crate) enum NextReads {
    /// The folders that lead to an entry so many names below the root.
    Path { depth: usize },
    /// The folders below that entry.
    Tree,
    /// So many blocks of content. For a single file they count as `padded`.
    Content { blocks: u64, padded: u64 },
}

pub(crate) trait BlockSource {
    /// Reads in order: no block is read before one that comes earlier in `ids`.
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Tells a source that pads its reads where a phase begins.
    fn prepare_for(&mut self, _: NextReads) -> Result<()> {
        Ok(())
    }

    /// Tells a source that pads its reads to count the present path as so many names long.
    fn lengthen_path(&mut self, _depth: usize) {}

    /// Returns whether the walk should stop for a scan, now that it knows of so many blocks of content.
    fn stops_for_scan(&mut self, _content: u64) -> bool {
        false
    }

    /// Returns how many ids the next fetch should have, if the source cares.
    fn batch_room(&self) -> Option<usize> {
        None
    }
}

/// Reads through the store's cache, without padding.
pub(crate) struct CachedBlocks<'a>(pub &'a (dyn BlockStore + 'static));

impl BlockSource for CachedBlocks<'_> {
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        self.0.read_cached(ids)
    }
}

impl BlockSource for &Scanned {
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        ids.iter().map(|id| self.get(id)).collect()
    }
}
