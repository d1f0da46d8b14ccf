//! One fetch: the blocks of a file or of a folder, and then random ones as padding.
//!
//! The store and the network see one run of equal reads, whose number is the padded size.

use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::{Error, ErrorKind, Result};

use super::Gateway;
use super::served::ServedEdition;
use crate::catalogue::Selection;
use crate::format::{FolderId, Found, Start};

/// What [`Gateway::fetch`] gives.
pub(crate) enum FetchPart<'a> {
    /// No block is ready yet.
    Wait,
    /// The encoded listing, which comes before the start of a folder.
    Listing(&'a [u8]),
    /// The fetch begins, or begins again because the library was republished.
    Start(Start),
    /// The next block.
    Block(&'a [u8]),
}

/// How far a fetch has come in one edition.
struct FetchState {
    edition: FolderId,
    /// The selection's files are those that have blocks left to read.
    selection: Selection,
    has_listing: bool,
    /// The blocks that were read of the first of those files.
    blocks_of_file: u64,
    /// All blocks that were read, with the padding.
    done: u64,
}

impl FetchState {
    /// Starts a fetch. If a new edition has removed the name, as many blocks are read as `before`,
    /// so that the number of reads does not show that the name is one of those that are gone.
    fn new(served: &ServedEdition, mut selection: Selection, before: Option<Self>) -> Self {
        let mut has_listing = selection.found == Found::Folder;
        if let Some(before) = before.filter(|_| selection.files.is_empty()) {
            selection.reads = before.selection.reads;
            has_listing = before.has_listing;
        }
        Self { edition: served.edition.id(), selection, has_listing, blocks_of_file: 0, done: 0 }
    }

    fn start(&self, served: &ServedEdition) -> Start {
        let Selection { found, files, reads, blocks } = &self.selection;
        let block_size = served.edition.layout().block_size;
        let size = match found {
            Found::File => served.catalogue.entries[files.start].file.size,
            _ => blocks * block_size,
        };
        let first_file = files.start as u32;
        let files = files.len() as u32;
        Start { found: *found, size, first_file, files, blocks: *reads, block_size }
    }

    /// Returns the next block, unless only padding is left.
    fn block(&self, served: &ServedEdition) -> Option<u32> {
        let entry = served.catalogue.entries[self.selection.files.clone()].first()?;
        Some((entry.first + self.blocks_of_file) as u32)
    }

    fn advance(&mut self, served: &ServedEdition) {
        self.done += 1;
        self.blocks_of_file += 1;
        let entry = served.catalogue.entries[self.selection.files.clone()].first();
        if entry.is_some_and(|entry| entry.blocks == self.blocks_of_file) {
            self.selection.files.start += 1;
            self.blocks_of_file = 0;
        }
    }
}

impl Gateway {
    /// Reads what `name` stands for. A new edition begins the fetch again, whether or not it
    /// changed those files. `buffer` is for reuse.
    pub(crate) fn fetch(
        &self,
        name: &str,
        with_folders: bool,
        buffer: &mut Vec<u8>,
        sink: &mut dyn FnMut(FetchPart) -> Result<()>,
    ) -> Result<()> {
        let mut random = Stream::new(&Key::from_bytes(Entropy::from_os()?.bytes()), 0);
        let mut current: Option<FetchState> = None;
        loop {
            self.check_running()?;
            let served = self.served();
            let mut state = match current {
                Some(state) if state.edition == served.edition.id() => state,
                before => {
                    let selection = served.catalogue.select(name, with_folders);
                    let state = FetchState::new(&served, selection, before);
                    if state.has_listing {
                        sink(FetchPart::Listing(&served.listing))?;
                    }
                    sink(FetchPart::Start(state.start(&served)))?;
                    state
                }
            };
            let padding = random.below(served.rounds.budget.slots as u32);
            let wanted = state.block(&served).unwrap_or(padding);
            match served.rounds.read(wanted, buffer).map_err(for_reader)? {
                Some(block) => {
                    sink(FetchPart::Block(block))?;
                    state.advance(&served);
                }
                None => sink(FetchPart::Wait)?,
            }
            if state.done == state.selection.reads {
                return Ok(());
            }
            current = Some(state);
        }
    }
}

/// A store that is full, or that refuses the gateway, must not look like the reader's own trouble.
fn for_reader(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Tampered => error,
        _ => Error::new(ErrorKind::Unreachable, format!("the gateway cannot serve now: {error}"))
            .with_source(error),
    }
}
