//! This machine's copies of the pages that backups wrote.
//!
//! A shared page never changes, so a copy is never stale. Only the vault says which pages are in use.

use std::collections::{HashMap, HashSet};

use veilram_error::{Error, Result};

use super::sealed_file::SealedFile;
use crate::attempt::{Attempt, Fault};
use crate::format::{Blob, PageRef, decode, encode};
use crate::model::Page;
use crate::nodes::Walker;
use crate::padding::NextReads;
use crate::store::BlockStore;

pub(super) struct PageCache<'a> {
    store: &'a dyn BlockStore,
    file: SealedFile<'a>,
    positions: HashMap<Blob, u64>,
}

impl<'a> PageCache<'a> {
    pub fn open(store: &'a dyn BlockStore) -> Self {
        let mut positions = HashMap::new();
        let file = SealedFile::open(store, "pages", |position, frame| {
            positions.extend(decode(frame).ok().map(|(blob, _)| (blob, position)));
        });
        Self { store, file, positions }
    }

    pub fn insert(&mut self, blob: Blob, page: &[u8]) {
        let position = self.file.push(&[&encode(&blob), page].concat());
        self.positions.insert(blob, position);
    }

    /// Returns a page that a walk has met, or that was inserted.
    pub fn get(&self, blob: Blob) -> Result<Vec<u8>> {
        let position =
            self.positions.get(&blob).ok_or_else(|| Error::other("a page is not in the cache"))?;
        let frame = self.file.get(*position)?;
        Ok(decode::<Blob>(&frame)?.1.to_vec())
    }

    /// Gives `visit` each page below `tops` that is not in `seen`, and adds it there. Those without a copy
    /// are fetched, a level at a time.
    pub fn walk(
        &mut self,
        walker: &mut Walker<'_>,
        tops: Vec<Blob>,
        seen: &mut HashSet<Blob>,
        mut visit: impl FnMut(Blob, &[u8], &Page),
    ) -> Attempt<()> {
        let mut level = tops;
        while !level.is_empty() {
            level.retain(|&blob| seen.insert(blob));
            level.sort_by_key(|blob| (blob.stream, blob.offset));
            let missing: Vec<_> =
                level.iter().copied().filter(|it| !self.positions.contains_key(it)).collect();
            for blobs in missing.chunks(walker.limits.batch()) {
                walker.blocks.prepare_for(NextReads::Tree)?;
                for (&blob, page) in blobs.iter().zip(walker.blobs(blobs)?) {
                    self.insert(blob, &page.ok_or(Fault::Changed)?);
                }
            }
            for blob in std::mem::take(&mut level) {
                let bytes = self.get(blob)?;
                let page = Page::decode_shared(&bytes)?;
                visit(blob, &bytes, &page);
                level.extend(pages_below(&page));
            }
        }
        Ok(())
    }

    /// Drops the copies that are not `needed`, if there are over `slack` of them for each that is.
    pub fn prune(&mut self, needed: &HashSet<Blob>, slack: usize) -> Result<()> {
        if self.positions.len() <= needed.len() * (1 + slack) {
            return Ok(());
        }
        let mut kept = SealedFile::scratch(self.store);
        for (_, &position) in self.positions.iter().filter(|(blob, _)| needed.contains(blob)) {
            kept.push(&self.file.get(position)?);
        }
        self.file.cut(0);
        self.positions.clear();
        let mut position = 0;
        while position < kept.end {
            let frame = kept.get(position)?;
            self.positions.insert(decode(&frame)?.0, self.file.push(&frame));
            position = SealedFile::after(position, &frame);
        }
        Ok(())
    }
}

/// Returns the shared pages that a page leads to.
pub(super) fn pages_below(page: &Page) -> Vec<Blob> {
    match page {
        Page::Leaf(entries) => {
            entries.iter().filter_map(|entry| entry.attributes.top_page()).collect()
        }
        Page::Branch(children) => (children.iter())
            .filter_map(
                |&(_, page)| if let PageRef::Shared(blob) = page { Some(blob) } else { None },
            )
            .collect(),
    }
}
