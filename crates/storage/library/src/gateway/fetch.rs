//! One fetch: the blocks of a file or of a folder, and then random ones as padding.
//!
//! The store and the network see one run of equal reads, whose number is the padded size.

use std::sync::Arc;

use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::Result;

use super::Gateway;
use super::served::{ServedEdition, View};
use crate::catalogue::Selection;
use crate::format::{Date, Found, Rights, Start};

/// What [`Gateway::fetch`] gives.
pub(crate) enum FetchPart<'a> {
    /// No block is ready yet.
    Wait,
    /// The encoded listing, which comes before the start of a folder.
    Listing(&'a [u8]),
    /// The fetch begins, or begins again because the master was written anew.
    Start(Start),
    /// The next block.
    Block(&'a [u8]),
}

/// How far a fetch has come in one edition.
struct FetchState {
    served: Arc<ServedEdition>,
    view: Arc<View>,
    selection: Selection,
    has_listing: bool,
}

impl FetchState {
    fn start(&self) -> Start {
        let Selection { found, files, reads, blocks } = &self.selection;
        let block_size = self.served.edition.layout().block_size;
        let file = (*found == Found::File).then(|| &self.view.catalogue.entries[files.start].file);
        Start {
            found: *found,
            size: file.map_or(blocks * block_size, |file| file.size),
            first_file: files.start as u32,
            files: files.len() as u32,
            modified: file.map_or(Date::UNKNOWN, |file| file.modified),
            blocks: *reads,
            block_size,
        }
    }

    /// Returns the blocks to read: those of the files, and then random ones.
    fn blocks(&self, random: &mut Stream) -> impl Iterator<Item = u32> {
        let entries = self.view.catalogue.entries[self.selection.files.clone()].iter();
        let mut own = entries.flat_map(|entry| entry.first..entry.first + entry.blocks);
        (0..self.selection.reads).map(move |_| {
            let padding = random.below(self.served.blocks as u32);
            own.next().map_or(padding, |block| block as u32)
        })
    }
}

impl Gateway {
    /// Reads what `name` stands for, from one edition. If that edition's source is replaced, the fetch begins
    /// again, whether or not its files have changed. `buffer` is for reuse.
    pub(crate) fn fetch(
        &self,
        rights: &Rights,
        (name, with_folders): (&str, bool),
        buffer: &mut Vec<u8>,
        sink: &mut dyn FnMut(FetchPart) -> Result<()>,
    ) -> Result<()> {
        let mut before: Option<FetchState> = None;
        loop {
            let served = self.served();
            let view = served.view(rights);
            let mut selection = view.catalogue.select(name, with_folders);
            let mut has_listing = selection.found == Found::Folder;
            // The number of reads must not show that the name is one of those that a new edition has removed.
            if let Some(before) = before.filter(|_| selection.files.is_empty()) {
                selection.reads = before.selection.reads;
                has_listing = before.has_listing;
            }
            let state = FetchState { served, view, selection, has_listing };
            if self.fetch_from(&state, buffer, sink)? {
                return Ok(());
            }
            before = Some(state);
        }
    }

    /// Returns false if the source was replaced before the end.
    fn fetch_from(
        &self,
        state: &FetchState,
        buffer: &mut Vec<u8>,
        sink: &mut dyn FnMut(FetchPart) -> Result<()>,
    ) -> Result<bool> {
        if state.has_listing {
            sink(FetchPart::Listing(&state.view.listing))?;
        }
        sink(FetchPart::Start(state.start()))?;
        tracing::debug!("a fetch has begun");
        let source = &state.served.source;
        let mut random = Stream::new(&Key::from_bytes(Entropy::from_os()?.bytes()), 0);
        let mut blocks = state.blocks(&mut random);
        let mut batch = Vec::new();
        loop {
            batch.extend(blocks.by_ref().take(source.batch() - batch.len()));
            if batch.is_empty() {
                return Ok(true);
            }
            self.check_running()?;
            if self.served().source.id() != source.id() {
                return Ok(false);
            }
            match source.read(&batch, buffer, &mut |block| sink(FetchPart::Block(block)))? {
                true => batch.clear(),
                false => sink(FetchPart::Wait)?,
            }
        }
    }
}
