//! Cutting files into blocks, and writing those as a volume of the master with its catalogue.

use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::Arc;

use veilram_error::{Error, Result};
use veilram_store::BlobStore;

use crate::edition::Edition;
use crate::format::{Contents, Digest};
use crate::limits::check_block_count;
use crate::slots::Slots;

/// Is told the bytes of each step. An error from it ends the work.
pub(crate) type Step<'a> = &'a mut dyn FnMut(u64) -> Result<()>;

/// Takes blocks in their order.
pub(crate) trait BlockSink {
    fn block_size(&self) -> usize;

    /// How many it has taken.
    fn count(&self) -> u64;

    fn push(&mut self, block: &[u8]) -> Result<()>;

    /// Adds a file, and returns its size and digest. Its last block is filled up with zeros.
    fn add(&mut self, name: &str, content: &mut dyn Read, step: Step) -> Result<(u64, Digest)> {
        let first = self.count();
        let size = self.block_size();
        let mut hasher = blake3::Hasher::new();
        let mut block = Vec::with_capacity(size);
        let failed = |cause: io::Error| Error::io(format!("cannot read {name}"), cause);
        // The first block that is not full is the file's last.
        while hasher.count() == (self.count() - first) * size as u64 {
            block.clear();
            let length = content.take(size as u64).read_to_end(&mut block).map_err(failed)?;
            if length == 0 && self.count() > first {
                break;
            }
            hasher.update(&block);
            block.resize(size, 0);
            self.push(&block)?;
            // The file may have grown since the limits were checked.
            check_block_count(self.count())?;
            step(length as u64)?;
        }
        Ok((hasher.count(), Digest(hasher.finalize().into())))
    }
}

/// Fills a sink up to so many blocks. The zeros take the same work as a file's content.
pub(crate) fn pad(sink: &mut impl BlockSink, blocks: u64, step: Step) -> Result<()> {
    if blocks <= sink.count() {
        return Ok(());
    }
    let mut zeros = io::repeat(0).take((blocks - sink.count()) * sink.block_size() as u64);
    sink.add("padding", &mut zeros, &mut |_| step(0)).map(drop)
}

/// Blocks in a file on the trusted machine.
pub(crate) struct Staged {
    pub file: File,
    pub block_size: usize,
    pub count: u64,
}

impl BlockSink for Staged {
    fn block_size(&self) -> usize {
        self.block_size
    }

    fn count(&self) -> u64 {
        self.count
    }

    fn push(&mut self, block: &[u8]) -> Result<()> {
        self.count += 1;
        self.file.write_all(block).map_err(scratch_failed)
    }
}

pub(crate) fn scratch_failed(cause: io::Error) -> Error {
    Error::io("cannot use a temporary file in the library's private folder", cause)
}

pub(crate) struct VolumeWriter {
    edition: Edition,
    slots: Slots,
    /// The object that is being filled.
    buffer: Vec<u8>,
    blocks: u64,
}

impl BlockSink for VolumeWriter {
    fn block_size(&self) -> usize {
        self.slots.size
    }

    fn count(&self) -> u64 {
        self.blocks
    }

    fn push(&mut self, block: &[u8]) -> Result<()> {
        let end = self.buffer.len() + self.slots.sealed_size();
        self.buffer.extend_from_slice(block);
        self.buffer.resize(end, 0);
        self.blocks += 1;
        if self.blocks.is_multiple_of(self.slots.per_object) { self.write_object() } else { Ok(()) }
    }
}

impl VolumeWriter {
    pub fn new(edition: Edition, store: &Arc<dyn BlobStore>) -> Self {
        Self { slots: edition.slots(store), edition, buffer: Vec::new(), blocks: 0 }
    }

    fn write_object(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.slots.write(self.slots.object(self.blocks - 1).start, &mut self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Writes the catalogue, and makes it all durable.
    pub fn finish(mut self, contents: &Contents) -> Result<Edition> {
        self.write_object()?;
        let Self { mut edition, slots, blocks, .. } = self;
        edition.stored.blocks = blocks;
        edition.stored.uploads = contents.entries.iter().filter(|it| it.is_upload).count() as u64;
        edition.write_contents(&*slots.store, contents)?;
        let objects = slots.objects(0..blocks).map(|object| slots.name(object.start));
        slots.store.sync(&objects.chain([edition.catalogue_name()]).collect::<Vec<_>>())?;
        Ok(edition)
    }
}
