//! The held index: the entries of all headers of a run, searched in memory.

use crate::record::BlockKey;

/// A key's top 96 bits, and a slot in the low 32.
pub(crate) type IndexEntry = u128;

pub(super) fn entry(key: BlockKey, slot: u32) -> IndexEntry {
    fingerprint(key) << 32 | u128::from(slot)
}

/// The part of a key that an entry holds. It is the same for the key and for its entry.
pub(crate) fn fingerprint(key_or_entry: u128) -> u128 {
    key_or_entry >> 32
}

pub(crate) struct Index(Vec<IndexEntry>);

impl Index {
    pub(super) fn new(mut entries: Vec<IndexEntry>) -> Self {
        entries.sort_unstable();
        Self(entries)
    }

    pub(super) fn find(&self, key: BlockKey) -> Option<u32> {
        let at = self.0.partition_point(|&other| other < entry(key, 0));
        let found = self.0.get(at).filter(|&&found| fingerprint(found) == fingerprint(key));
        found.map(|&found| found as u32)
    }
}
