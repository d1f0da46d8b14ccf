//! Where the file layer reads its blocks: the vault, plainly or padded, or a salvage.

use veilram_error::Result;
use veilram_vault::{BlockId, Salvaged, Vault};

/// What a walk is about to read.
#[derive(Clone, Copy)]
pub(crate) enum Next {
    /// The folders that lead to an entry so many names below the root.
    Path { depth: usize },
    /// The folders below that entry.
    Tree,
    /// So many blocks of content. For a single file they count as `padded`.
    Content { blocks: u64, padded: u64 },
}

pub(crate) trait Blocks {
    /// Reads in order: no block is read before one that comes earlier in `ids`.
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>>;

    /// Tells a source that pads its reads where a phase begins.
    fn prepare_for(&mut self, _: Next) -> Result<()> {
        Ok(())
    }

    /// How many ids the next fetch should have, if the source cares.
    fn batch_room(&self) -> Option<usize> {
        None
    }
}

/// Through the instance's cache.
pub(crate) struct Kept<'a>(pub &'a Vault);

impl Blocks for Kept<'_> {
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        self.0.read_kept(ids)
    }
}

impl Blocks for &Salvaged {
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        ids.iter().map(|id| self.get(id)).collect()
    }
}
