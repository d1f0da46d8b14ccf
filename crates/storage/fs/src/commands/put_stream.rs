//! Storing a stream, whose size is known only at its end.

use std::io::{BufRead, BufReader, Read};

use veilram_error::{Error, Result};
use veilram_vault::Work;

use super::file_system::FileSystem;
use super::options::{Existing, PutOptions, PutReport};
use super::plan::{kept_as_newer, node_of};
use super::stage::StagingWriter;
use crate::format::Kind;
use crate::local::Source;
use crate::model::{Attributes, Inode, NodeRange};
use crate::padding::{BatchSeries, NAME_COMMIT, file_blocks, file_class};
use crate::path::VaultPath;
use crate::totals::{Progress, Totals};

impl FileSystem {
    /// Stores all that `input` gives as the file `path`.
    pub fn put_stream(
        &self,
        input: &mut dyn Read,
        path: &VaultPath,
        existing: Existing,
        progress: Progress<'_>,
    ) -> Result<PutReport> {
        let limits = self.volume.limits()?;
        let mut chunks = Chunks::new(input, limits.batch() as u64 * limits.block_size);
        let chunk = chunks.next()?;
        if chunks.has_ended {
            let options = PutOptions { existing, bulk: false };
            return self.put(&Source::bytes(&chunk), path, options, progress);
        }
        path.check_fits(Kind::File)?;
        self.make_way(path)?;
        let series = BatchSeries::transaction(path.names().len(), u64::MAX, NAME_COMMIT, limits);
        let write =
            |stage: &mut StagingWriter<'_>| self.write_stream(stage, chunk, chunks, progress);
        let nodes = NodeRange::new(self.volume.new_prefix(), 1);
        let linked =
            self.put_staged(nodes, node_of(nodes.prefix, 1), path, existing, series, write)?;
        let skipped = Vec::from_iter(linked.is_none().then(|| kept_as_newer(path)));
        Ok(PutReport { copied: Totals::of(&linked), bulk: false, skipped })
    }

    fn write_stream(
        &self,
        stage: &mut StagingWriter<'_>,
        mut chunk: Vec<u8>,
        mut chunks: Chunks<'_>,
        progress: Progress<'_>,
    ) -> Result<Attributes> {
        let limits = self.volume.limits()?;
        let mut class = 0;
        let attributes = Attributes::new(Kind::File, 0);
        let mut inode = Inode::new(node_of(stage.prefix, 0), attributes, 0, Vec::new());
        while !chunk.is_empty() {
            let first = inode.blocks;
            inode.attributes.size += chunk.len() as u64;
            inode.blocks = limits.content_blocks(inode.attributes.size);
            if inode.blocks > class {
                class = file_class(inode.blocks);
                // The disk has to take the rest of this class, and also the freeing of the whole
                // file should the put fail.
                self.store().check_disk_room(Work::batch(2 * class - first))?;
                self.store()
                    .make_room(file_blocks(class, limits) - stage.written() + NAME_COMMIT)?;
            }
            // The inode goes first, so that a sweep knows of every block.
            stage.push(inode.node.inode_id(), inode.encode())?;
            for (block, value) in (first..).zip(chunk.chunks(limits.block_size as usize)) {
                stage.push(inode.node.block_id(block), value.to_vec())?;
            }
            progress(inode.attributes.size, 0);
            chunk = chunks.next()?;
        }
        if self.volume.is_padded {
            stage.fill_to(file_blocks(class, limits))?;
        }
        stage.flush().map(|()| inode.attributes)
    }
}

/// Reads a stream in chunks of one size.
struct Chunks<'a> {
    input: BufReader<&'a mut dyn Read>,
    size: u64,
    /// A terminal may give more bytes after an end of input, so nothing is read once this is set.
    has_ended: bool,
}

impl<'a> Chunks<'a> {
    fn new(input: &'a mut dyn Read, size: u64) -> Self {
        Self { input: BufReader::new(input), size, has_ended: false }
    }

    fn next(&mut self) -> Result<Vec<u8>> {
        let mut read = || {
            let mut chunk = Vec::new();
            if !self.has_ended {
                chunk.reserve(self.size as usize);
                let length = (&mut self.input).take(self.size).read_to_end(&mut chunk)?;
                self.has_ended = (length as u64) < self.size || self.input.fill_buf()?.is_empty();
            }
            Ok(chunk)
        };
        read().map_err(|cause| Error::io("cannot read the input", cause))
    }
}
