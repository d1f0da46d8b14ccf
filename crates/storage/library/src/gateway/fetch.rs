//! One fetch: the blocks of a file or of a folder, and then random ones as padding.
//!
//! The store and the network see one run of equal reads, whose number is the padded size.

use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::{Error, ErrorKind, Result};

use super::{Gateway, Shelf};
use crate::catalogue::{Found, Selection};
use crate::wire::Start;

/// What [`Gateway::fetch`] gives.
pub(crate) enum Part<'a> {
    /// Nothing yet.
    Wait,
    /// The encoded listing, which comes before the start of a folder.
    Listing(&'a [u8]),
    /// The fetch begins, or begins again because the library was republished.
    Start(Start),
    /// The next one.
    Block(&'a [u8]),
}

/// How far a fetch has come in one edition.
struct Cursor {
    edition: String,
    /// Its files are those that have blocks left to read.
    selection: Selection,
    has_listing: bool,
    /// The blocks that were read of the first of those files.
    blocks_of_file: u64,
    /// All blocks that were read, with the padding.
    done: u64,
}

impl Cursor {
    /// What a new edition has removed is read for as it was `before`. So the number of reads does
    /// not show that the name is one of those that are gone.
    fn new(shelf: &Shelf, mut selection: Selection, before: Option<Self>) -> Self {
        let mut has_listing = selection.found == Found::Folder;
        if let Some(before) = before.filter(|_| selection.files.is_empty()) {
            selection.reads = before.selection.reads;
            has_listing = before.has_listing;
        }
        Self { edition: shelf.edition.id(), selection, has_listing, blocks_of_file: 0, done: 0 }
    }

    fn start(&self, shelf: &Shelf) -> Start {
        let Selection { found, files, reads, blocks } = &self.selection;
        let block_size = shelf.edition.layout().block_size;
        let size = match found {
            Found::File => shelf.catalogue.entries[files.start].file.size,
            _ => blocks * block_size,
        };
        let (first_file, files) = (files.start as u32, files.len() as u32);
        Start { found: *found, size, first_file, files, blocks: *reads, block_size }
    }

    /// The next block, unless only padding is left.
    fn block(&self, shelf: &Shelf) -> Option<u32> {
        let entry = shelf.catalogue.entries[self.selection.files.clone()].first()?;
        Some((entry.first + self.blocks_of_file) as u32)
    }

    fn advance(&mut self, shelf: &Shelf) {
        self.done += 1;
        self.blocks_of_file += 1;
        let entry = shelf.catalogue.entries[self.selection.files.clone()].first();
        if entry.is_some_and(|entry| entry.blocks == self.blocks_of_file) {
            self.selection.files.start += 1;
            self.blocks_of_file = 0;
        }
    }
}

impl Gateway {
    /// Reads what `name` stands for. A new edition begins the fetch again, whether or not it changed
    /// those files. `buffer` is for reuse.
    pub(crate) fn fetch(
        &self,
        name: &str,
        with_folders: bool,
        buffer: &mut Vec<u8>,
        sink: &mut dyn FnMut(Part) -> Result<()>,
    ) -> Result<()> {
        let mut random = Stream::new(&Key::from_bytes(Entropy::from_os()?.bytes()), 0);
        let mut current: Option<Cursor> = None;
        loop {
            self.check_running()?;
            let shelf = self.shelf();
            let mut cursor = match current {
                Some(cursor) if cursor.edition == shelf.edition.id() => cursor,
                before => {
                    let selection = shelf.catalogue.select(name, with_folders);
                    let cursor = Cursor::new(&shelf, selection, before);
                    if cursor.has_listing {
                        sink(Part::Listing(&shelf.listing))?;
                    }
                    sink(Part::Start(cursor.start(&shelf)))?;
                    cursor
                }
            };
            let padding = random.below(shelf.rounds.budget.slots as u32);
            let wanted = cursor.block(&shelf).unwrap_or(padding);
            match shelf.rounds.read(wanted, buffer).map_err(for_reader)? {
                Some(block) => {
                    sink(Part::Block(block))?;
                    cursor.advance(&shelf);
                }
                None => sink(Part::Wait)?,
            }
            if cursor.done == cursor.selection.reads {
                return Ok(());
            }
            current = Some(cursor);
        }
    }
}

/// A store that is full, or that refuses the gateway, must not look like the reader's own trouble.
fn for_reader(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Tampered => error,
        _ => Error::new(ErrorKind::Unreachable, format!("the gateway cannot serve now: {error}")),
    }
}
