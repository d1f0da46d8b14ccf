//! Cutting the streams of backups into blocks of another size. Their blobs keep their offsets.

use veilram_error::Result;
use veilram_vault::{BlockId, Scanned};

use crate::format::Blob;
use crate::model::BlockLimits;
use crate::snapshots::{FreedBits, Run};

pub(super) struct RecutRun<'a> {
    source: &'a Scanned,
    old: BlockLimits,
    new: BlockLimits,
    /// A new block counts as freed if all the old ones that it covers are.
    freed: FreedBits,
}

impl<'a> RecutRun<'a> {
    pub fn new(source: &'a Scanned, run: &Run, old: BlockLimits, new: BlockLimits) -> Self {
        let mut freed = FreedBits::all(run, new);
        for (blob, _) in FreedBits::all(run, old).blocks() {
            if blob.parts(old).all(|part| source.contains(&part.id)) {
                freed.clear(blob);
            }
        }
        Self { source, old, new, freed }
    }

    fn needed(&self) -> impl Iterator<Item = Blob> {
        self.freed.blocks().filter(|&(_, is_freed)| !is_freed).map(|(blob, _)| blob)
    }

    fn pages_of_bits(&self) -> impl Iterator<Item = (BlockId, &[u8])> {
        self.freed.pages().filter(|(_, bits)| bits.iter().any(|&byte| byte != 0))
    }

    pub fn count(&self) -> u64 {
        (self.needed().count() + self.pages_of_bits().count()) as u64
    }

    pub fn blocks(&self) -> impl Iterator<Item = Result<(BlockId, Vec<u8>)>> {
        let read = |blob: Blob| {
            let mut bytes = Vec::new();
            for part in blob.parts(self.old) {
                let end = bytes.len() + part.length() as usize;
                // The last block of a run that was killed may be short.
                let old = self.source.get(&part.id)?.unwrap_or_default();
                bytes.extend(
                    old.iter().skip(part.within.start as usize).take(part.length() as usize),
                );
                bytes.resize(end, 0);
            }
            Ok((blob.stream.block_id(blob.blocks(self.new).start), bytes))
        };
        self.needed()
            .map(read)
            .chain(self.pages_of_bits().map(|(id, bits)| Ok((id, bits.to_vec()))))
    }
}
