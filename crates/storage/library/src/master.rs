//! Reading the master copy: the blocks of all its volumes, numbered through.
//!
//! It is never probed. Every reader takes whole volumes, in their order.

use std::ops::Range;
use std::sync::Arc;

use veilram_crypto::TAG_SIZE;
use veilram_error::{ErrorKind, Result};
use veilram_store::BlobStore;

use crate::edition::Edition;
use crate::format::{FolderId, MASTERS, UPDATES, Volume};
use crate::slots::Slots;

pub(crate) struct Master {
    pub store: Arc<dyn BlobStore>,
    /// The size of a block.
    pub size: usize,
    pub count: u64,
    pub volumes: Vec<Volume>,
    /// The number of each volume's first block.
    starts: Vec<u64>,
}

impl Master {
    /// `earlier` are the volumes that the edition's catalogue names.
    pub fn new(store: &Arc<dyn BlobStore>, edition: &Edition, earlier: &[Volume]) -> Self {
        let volumes: Vec<_> = earlier.iter().cloned().chain([edition.volume()]).collect();
        let mut count = 0;
        let start = |volume: &Volume| {
            count += volume.blocks;
            count - volume.blocks
        };
        let starts = volumes.iter().map(start).collect();
        let size = edition.layout().block_size as usize;
        Self { store: store.clone(), size, count, volumes, starts }
    }

    pub fn sealed_size(&self) -> usize {
        self.size + TAG_SIZE
    }

    pub fn ids(&self) -> impl Iterator<Item = FolderId> {
        self.volumes.iter().map(Volume::id)
    }

    /// Returns how many blocks there are up to the end of a volume, if it is one of this master's.
    pub fn end_of(&self, volume: FolderId) -> Option<u64> {
        let index = self.ids().position(|id| id == volume)?;
        Some(self.starts[index] + self.volumes[index].blocks)
    }

    /// Returns the volume that holds a block, and the number of its first one.
    fn volume_of(&self, block: u64) -> (Slots, u64) {
        let index = self.starts.partition_point(|&start| start <= block) - 1;
        let parent = if index == 0 { MASTERS } else { UPDATES };
        (self.volumes[index].slots(&self.store, parent, self.size as u64), self.starts[index])
    }

    /// Returns the blocks from `first` to the end of its object.
    fn rest_of_object(&self, first: u64) -> Range<u64> {
        let (slots, start) = self.volume_of(first);
        first..start + slots.object(first - start).end
    }

    /// Cuts a range of blocks where objects end.
    pub fn objects(&self, blocks: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let from = move |first| {
            (first < blocks.end).then(|| first..self.rest_of_object(first).end.min(blocks.end))
        };
        std::iter::successors(from(blocks.start), move |before| from(before.end))
    }

    /// Reads blocks of one object. Each is followed by room for its tag.
    pub fn read(&self, blocks: &Range<u64>, buffer: &mut Vec<u8>) -> Result<()> {
        let (slots, start) = self.volume_of(blocks.start);
        buffer.resize((blocks.end - blocks.start) as usize * self.sealed_size(), 0);
        slots.read(std::slice::from_ref(&(blocks.start - start..blocks.end - start)), buffer)
    }

    /// Returns a cursor at block `first`.
    pub fn blocks_from(&self, first: u64) -> Blocks<'_> {
        Blocks {
            master: self,
            next: first,
            loaded: first..first,
            buffer: Vec::new(),
            is_spoilt: false,
        }
    }
}

/// Gives the master's blocks one by one.
pub(crate) struct Blocks<'a> {
    master: &'a Master,
    next: u64,
    loaded: Range<u64>,
    buffer: Vec<u8>,
    /// Whether the loaded object has a damaged block.
    is_spoilt: bool,
}

impl Blocks<'_> {
    /// Returns the next block, of which there has to be one. It moves on after a damaged one too.
    pub fn next(&mut self) -> Result<&[u8]> {
        if self.next == self.loaded.end {
            self.loaded = self.master.rest_of_object(self.next);
            self.is_spoilt = match self.master.read(&self.loaded, &mut self.buffer) {
                Err(error) if error.kind() == ErrorKind::Tampered => true,
                outcome => outcome.map(|()| false)?,
            };
        }
        let number = self.next;
        self.next += 1;
        let mut start = (number - self.loaded.start) as usize * self.master.sealed_size();
        if self.is_spoilt {
            // The object's other blocks may be whole, so each is read by itself.
            self.master.read(&(number..number + 1), &mut self.buffer)?;
            start = 0;
        }
        Ok(&self.buffer[start..][..self.master.size])
    }
}
