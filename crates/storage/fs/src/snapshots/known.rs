//! Finding content and pages that the vault has already, under whatever name.
//!
//! The index takes 12 bytes for each file. It leads to a leaf, which is then read from this machine's disk.

use std::collections::HashMap;

use veilram_error::Result;

use super::journal::Journal;
use super::page_cache::PageCache;
use crate::format::{Blob, Fingerprint};
use crate::model::{Entry, Page};

pub(super) type Digest = [u8; 16];

pub(super) fn shorten(hash: blake3::Hash) -> Digest {
    hash.as_bytes().as_chunks().0[0]
}

#[derive(Clone, Copy)]
pub(super) enum Leaf {
    Shared(Blob),
    /// The position in the journal.
    Noted(u64),
}

#[derive(Default)]
pub(super) struct KnownContent {
    leaves: Vec<Leaf>,
    /// Each holds the low bits of a digest, and the index of a leaf.
    by_digest: Vec<(u32, u32)>,
    /// The low bits of all sizes.
    sizes: Vec<u32>,
    pub pages: HashMap<Digest, Blob>,
}

fn low_bits(digest: Digest) -> u32 {
    u32::from_le_bytes(digest.as_chunks().0[0])
}

impl Entry {
    /// Returns the fingerprint, if a backup wrote the entry and it has this size.
    pub(super) fn fingerprint_at(&self, size: u64) -> Option<Fingerprint> {
        self.fingerprint.filter(|_| self.attributes.is_backed_up() && self.attributes.size == size)
    }
}

impl KnownContent {
    pub fn add_page(&mut self, blob: Blob, bytes: &[u8], page: &Page) {
        self.pages.insert(shorten(blake3::hash(bytes)), blob);
        if let Page::Leaf(entries) = page {
            self.add_leaf(Leaf::Shared(blob), entries);
        }
    }

    pub fn add_leaf(&mut self, leaf: Leaf, entries: &[Entry]) {
        let index = self.leaves.len() as u32;
        self.leaves.push(leaf);
        for entry in entries
            .iter()
            .filter(|entry| !entry.attributes.is_folder() && entry.attributes.size > 0)
        {
            let Some(Fingerprint { digest, .. }) = entry.fingerprint else { continue };
            self.by_digest.push((low_bits(digest), index));
            self.sizes.push(entry.attributes.size as u32);
        }
    }

    /// Makes the index ready for lookups.
    pub fn sort(&mut self) {
        self.by_digest.sort_unstable();
        self.sizes.sort_unstable();
        self.sizes.dedup();
    }

    /// If this is false, no known file has this size, and hashing one would be in vain.
    pub fn may_have_size(&self, size: u64) -> bool {
        self.sizes.binary_search(&(size as u32)).is_ok()
    }

    pub fn find(
        &self,
        digest: Digest,
        size: u64,
        cache: &PageCache<'_>,
        journal: &Journal<'_>,
    ) -> Result<Option<Entry>> {
        let (index, wanted) = (&self.by_digest, low_bits(digest));
        let fits = |entry: &Entry| entry.fingerprint_at(size).is_some_and(|it| it.digest == digest);
        let candidates = &index[index.partition_point(|&(key, _)| key < wanted)..];
        for &(_, leaf) in candidates.iter().take_while(|&&(key, _)| key == wanted) {
            let entries = match self.leaves[leaf as usize] {
                Leaf::Noted(position) => journal.stored_entries(position)?,
                Leaf::Shared(blob) => match Page::decode_shared(&cache.get(blob)?)? {
                    Page::Leaf(entries) => entries,
                    Page::Branch(_) => continue,
                },
            };
            if let Some(found) = entries.into_iter().find(fits) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}
