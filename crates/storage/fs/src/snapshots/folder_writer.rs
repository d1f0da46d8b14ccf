//! Cutting a folder's entries into shared pages.
//!
//! Where a page ends follows from the names in it. So a change of one entry changes one leaf and the
//! branches above it, and the other pages come out as they were the night before.

use veilram_crypto::checksum;
use veilram_error::Result;

use crate::format::{Blob, PageRef, encode};
use crate::model::{BlockLimits, Entry, Page};

/// A large folder has about so many entries in a page.
const USUAL_ENTRIES: u8 = 16;
/// No page is larger, even if a block is.
const LARGEST_PAGE: usize = 3800;

/// Stores a page unless there is one with these bytes, and returns its blob.
pub(super) type StorePage<'a> = &'a mut dyn FnMut(&[u8]) -> Result<Blob>;

pub(super) struct FolderWriter {
    room: usize,
    entries: Vec<Entry>,
    sizes: Vec<usize>,
    leaves: Vec<(Vec<u8>, PageRef)>,
}

/// Returns how many of these items go into the next page of a level that takes several.
fn page_length<'a>(
    items: impl Iterator<Item = (&'a [u8], usize)>,
    room: usize,
    level: usize,
) -> usize {
    let (mut count, mut filled) = (0, 0);
    for (name, size) in items {
        filled += size;
        if count > 0 && filled > room {
            break;
        }
        count += 1;
        // A branch needs two children, or the tree might never come to a top.
        if count > 1 && checksum(name)[level % 32].is_multiple_of(USUAL_ENTRIES) {
            break;
        }
    }
    count
}

impl FolderWriter {
    pub fn new(limits: BlockLimits) -> Self {
        let room = limits.least_inline_room().min(LARGEST_PAGE) - 4;
        Self { room, entries: Vec::new(), sizes: Vec::new(), leaves: Vec::new() }
    }

    /// Takes the entries in the order of their names.
    pub fn push(&mut self, entry: Entry, store: StorePage<'_>) -> Result<()> {
        self.sizes.push(encode(&entry.to_shared()).len());
        self.entries.push(entry);
        while self.sizes.iter().sum::<usize>() > self.room {
            self.end_leaf(store)?;
        }
        Ok(())
    }

    fn end_leaf(&mut self, store: StorePage<'_>) -> Result<()> {
        let names = self.entries.iter().map(|entry| &entry.name[..]);
        let count = page_length(names.zip(self.sizes.iter().copied()), self.room, 0);
        let blob = store(&Page::encode_shared(&self.entries[..count]))?;
        self.leaves.push((self.entries[0].name.clone(), PageRef::Shared(blob)));
        self.entries.drain(..count);
        self.sizes.drain(..count);
        Ok(())
    }

    /// Returns the top page.
    pub fn finish(mut self, store: StorePage<'_>) -> Result<Blob> {
        if self.leaves.is_empty() {
            return store(&Page::encode_shared(&self.entries));
        }
        while !self.entries.is_empty() {
            self.end_leaf(store)?;
        }
        let (mut children, mut level) = (self.leaves, 0);
        loop {
            let sizes: Vec<_> = children.iter().map(|child| encode(child).len()).collect();
            if sizes.iter().sum::<usize>() <= self.room {
                return store(&Page::Branch(children).encode());
            }
            level += 1;
            let (mut branches, mut done) = (Vec::new(), 0);
            while done < children.len() {
                let items = (done..children.len()).map(|at| (&children[at].0[..], sizes[at]));
                let some = &children[done..][..page_length(items, self.room, level)];
                let blob = store(&Page::Branch(some.to_vec()).encode())?;
                branches.push((some[0].0.clone(), PageRef::Shared(blob)));
                done += some.len();
            }
            children = branches;
        }
    }
}
