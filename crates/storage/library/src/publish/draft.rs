//! A new edition while it is put together.

use std::io::{Read, Seek};
use std::sync::Arc;

use veilram_crypto::Entropy;
use veilram_error::Result;
use veilram_store::BlobStore;

use super::previous::Previous;
use crate::edition::Edition;
use crate::folder::PrivateFolder;
use crate::format::{BlockLayout, Contents, Entry, Listed, Source};
use crate::limits::{blocks_for, check_block_count};
use crate::volume::{BlockSink, Staged, Step, VolumeWriter, pad, scratch_failed};

/// The files of an edition, and where the blocks of the new ones go.
pub(super) struct Draft<Sink> {
    pub edition: Edition,
    pub files: Vec<(Entry, Source)>,
    sink: Sink,
    /// The number of the sink's first block in the master.
    first: u64,
}

/// Sorts the files, and puts them into classes.
pub(super) fn contents_of(mut files: Vec<(Entry, Source)>, layout: BlockLayout) -> Contents {
    files.sort_by(|(a, _), (b, _)| a.file.name.cmp(&b.file.name));
    let (mut entries, sources): (Vec<_>, _) = files.into_iter().unzip();
    layout.padding.classify(&mut entries);
    Contents { entries, sources, earlier: Vec::new() }
}

/// Returns the entry of a file that starts at block `first`.
pub(super) fn entry_at(first: u64, file: Listed, layout: BlockLayout) -> Entry {
    let blocks = blocks_for(file.size, layout.block_size);
    Entry { file, first, blocks, reads: blocks, is_upload: false }
}

impl<Sink: BlockSink> Draft<Sink> {
    /// Adds a file of the owner's or an upload. Its content decides its size and digest.
    pub fn add(
        &mut self,
        file: &Listed,
        (source, is_upload): (Source, bool),
        content: &mut dyn Read,
        step: Step,
    ) -> Result<()> {
        let first = self.first + self.sink.count();
        let (size, digest) = self.sink.add(&file.name, content, step)?;
        let entry = entry_at(first, Listed { size, ..file.clone() }, self.edition.layout());
        self.files.push((Entry { is_upload, ..entry }, Source { digest: Some(digest), ..source }));
        Ok(())
    }
}

/// A whole new master goes straight to the store.
impl Draft<VolumeWriter> {
    pub fn of_master(edition: Edition, store: &Arc<dyn BlobStore>) -> Self {
        let sink = VolumeWriter::new(edition.clone(), store);
        Self { edition, files: Vec::new(), sink, first: 0 }
    }

    pub fn finish(mut self, step: Step) -> Result<(Edition, Contents)> {
        let blocks = self.edition.layout().padding.of_master(self.sink.count());
        pad(&mut self.sink, blocks, step)?;
        let contents = contents_of(self.files, self.edition.layout());
        Ok((self.sink.finish(&contents)?, contents))
    }
}

/// An update is gathered on this machine first. Written as it is read, its pace would show where its files end
/// and its padding begins.
impl Draft<Staged> {
    pub fn of_update(
        folder: &PrivateFolder,
        previous: &Previous,
        layout: BlockLayout,
    ) -> Result<Self> {
        let edition = Edition::new(layout, true, &Entropy::from_os()?);
        let sink =
            Staged { file: folder.scratch_file()?, block_size: previous.master.size, count: 0 };
        Ok(Self { edition, files: Vec::new(), sink, first: previous.master.count })
    }

    pub fn finish(mut self, previous: &Previous, step: Step) -> Result<(Edition, Contents)> {
        let layout = self.edition.layout();
        let mut contents = contents_of(self.files, layout);
        contents.earlier = previous.master.volumes.clone();
        let blocks = layout.padding.of_update(&contents.entries, self.first);
        check_block_count(self.first + blocks)?;
        pad(&mut self.sink, blocks, step)?;

        let mut writer = VolumeWriter::new(self.edition, &previous.master.store);
        let mut block = vec![0; self.sink.block_size];
        self.sink.file.rewind().map_err(scratch_failed)?;
        for _ in 0..blocks {
            self.sink.file.read_exact(&mut block).map_err(scratch_failed)?;
            writer.push(&block)?;
            step(0)?;
        }
        Ok((writer.finish(&contents)?, contents))
    }
}
