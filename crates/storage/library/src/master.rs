//! Writing the master copy of an edition: the files' blocks in order, and the catalogue.

use std::io::{self, Read};
use std::sync::Arc;

use veilram_error::{Error, Result};
use veilram_store::BlobStore;

use crate::edition::Edition;
use crate::format::{Contents, Digest, Entry, Listed};
use crate::limits::check_block_count;
use crate::slots::Slots;

/// Writes a master, file by file.
pub(crate) struct MasterWriter {
    edition: Edition,
    slots: Slots,
    files: Vec<(Entry, Digest)>,
    /// The object that is being filled.
    buffer: Vec<u8>,
    blocks: u64,
}

impl MasterWriter {
    pub fn new(edition: Edition, store: &Arc<dyn BlobStore>) -> Self {
        let slots = edition.slots(store);
        Self { edition, slots, files: Vec::new(), buffer: Vec::new(), blocks: 0 }
    }

    /// Adds a file. `progress` is told the bytes of each block, and an error from it ends the
    /// writing.
    pub fn add(
        &mut self,
        name: &str,
        content: &mut dyn Read,
        progress: &mut dyn FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let first = self.blocks;
        let block_size = self.slots.size as u64;
        let mut hasher = blake3::Hasher::new();
        let failed = |cause: io::Error| Error::io(format!("cannot read {name}"), cause);
        // The first block that is not full is the file's last.
        while hasher.count() == (self.blocks - first) * block_size {
            let start = self.buffer.len();
            let length = content.take(block_size).read_to_end(&mut self.buffer).map_err(failed)?;
            if length == 0 && self.blocks > first {
                break;
            }
            hasher.update(&self.buffer[start..]);
            self.buffer.resize(start + self.slots.sealed_size(), 0);
            self.blocks += 1;
            // The file may have grown since the limits were checked.
            check_block_count(self.blocks)?;
            progress(length as u64)?;
            if self.blocks.is_multiple_of(self.slots.per_object) {
                self.write_object()?;
            }
        }
        let file = Listed { name: name.to_owned(), size: hasher.count() };
        let blocks = self.blocks - first;
        self.files
            .push((Entry { file, first, blocks, reads: blocks }, Digest(hasher.finalize().into())));
        Ok(())
    }

    fn write_object(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.slots.write(self.slots.object(self.blocks - 1).start, &mut self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Chooses the size classes, writes the catalogue, and makes it all durable.
    pub fn finish(mut self) -> Result<(Edition, Contents)> {
        self.write_object()?;
        let Self { mut edition, slots, mut files, blocks, .. } = self;
        files.sort_by(|(a, _), (b, _)| a.file.name.cmp(&b.file.name));
        let sizes: Vec<_> = files.iter().map(|(entry, _)| entry.blocks).collect();
        for ((entry, _), reads) in files.iter_mut().zip(edition.layout().padding.apply(&sizes)) {
            entry.reads = reads;
        }
        let (entries, digests) = files.into_iter().unzip();
        let contents = Contents { entries, digests };
        edition.stored.blocks = blocks;
        edition.write_contents(&*slots.store, &contents)?;
        let objects = slots.objects(0..blocks).map(|object| slots.name(object.start));
        slots.store.sync(&objects.chain([edition.catalogue_name()]).collect::<Vec<_>>())?;
        Ok((edition, contents))
    }
}
