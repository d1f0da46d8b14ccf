//! Where the file layer reads its blocks: the vault, plainly or padded, or a salvage.

use veilram_base::Result;
use veilram_vault::{BlockId, Op, Salvaged, Vault, Work};

use crate::format::Layout;

/// What padding reads. Any id would look the same.
const FILLER: BlockId = [0; 32];

pub(crate) trait Blocks {
    /// Reads in order: no block is read before one that comes earlier in `ids`.
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>>;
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

/// Counts accesses and decides on their batches.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tally {
    pub work: Work,
    /// If set, batch sizes follow one fixed series up to this, or they would tell what the total hides.
    pad_up_to: Option<u64>,
}

impl Tally {
    /// The size of the next batch, when `wanted` blocks are.
    fn next_batch(&mut self, wanted: usize) -> usize {
        let padded = (1 << self.work.accesses.max(1).ilog2()) / 8;
        let size = self.pad_up_to.map_or(wanted as u64, |most| padded.clamp(1, most));
        self.work.accesses += size;
        self.work.batches += 1;
        size as usize
    }

    /// Counts a fetch without making it.
    pub fn charge(&mut self, mut wanted: usize) {
        while wanted > 0 {
            wanted = wanted.saturating_sub(self.next_batch(wanted));
        }
    }

    /// The accesses that padding still has to add.
    pub fn shortfall(&self) -> usize {
        let made = self.work.accesses;
        if self.pad_up_to.is_some() { (made.next_power_of_two() - made) as usize } else { 0 }
    }
}

pub(crate) struct Reader<'a> {
    vault: &'a Vault,
    pub tally: Tally,
}

impl<'a> Reader<'a> {
    pub fn new(vault: &'a Vault, is_padded: bool) -> Self {
        let most = Layout { block_size: vault.block_size() as u64 }.batch() as u64 / 4;
        Self { vault, tally: Tally { pad_up_to: is_padded.then_some(most), ..Tally::default() } }
    }

    /// Rounds the accesses up to a power of two, if they are padded.
    pub fn finish(&mut self) -> Result<()> {
        while self.tally.shortfall() > 0 {
            self.fetch(&[FILLER])?;
        }
        Ok(())
    }
}

impl Blocks for Reader<'_> {
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = Vec::with_capacity(ids.len());
        while values.len() < ids.len() {
            let left = &ids[values.len()..];
            let padded = left.iter().copied().chain(std::iter::repeat(FILLER));
            let reads: Vec<_> =
                padded.take(self.tally.next_batch(left.len())).map(Op::Read).collect();
            values.extend(self.vault.batch(&reads)?.into_iter().take(left.len()));
        }
        Ok(values)
    }
}
