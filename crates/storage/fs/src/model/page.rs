//! The entries of a folder, and the pages of the B-tree that holds them.

use veilram_error::Result;

use super::attributes::Attributes;
use crate::format::{NodeId, Posix, StoredEntry, StoredPage, decode, encode, malformed};

pub(crate) const MAX_NAME_LENGTH: usize = 255;

/// Returns whether an entry may have this name.
pub(crate) fn is_name(name: &[u8]) -> bool {
    (1..=MAX_NAME_LENGTH).contains(&name.len())
        && !matches!(name, b"." | b"..")
        && !name.iter().any(|byte| matches!(byte, b'/' | 0))
}

/// One name in a folder. It repeats the node's attributes, so that a listing reads no inodes.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub name: Vec<u8>,
    pub node: NodeId,
    pub attributes: Attributes,
}

impl Entry {
    fn from_stored(stored: StoredEntry<'_>, posix: Option<Posix>) -> Self {
        let attributes = Attributes::from_stored(stored.attributes, posix);
        Self { name: stored.name.to_vec(), node: stored.node, attributes }
    }

    fn to_stored(&self) -> StoredEntry<'_> {
        StoredEntry { name: &self.name, node: self.node, attributes: self.attributes.to_stored() }
    }

    fn to_stored_wide(&self) -> (StoredEntry<'_>, Option<Posix>) {
        (self.to_stored(), self.attributes.posix)
    }
}

/// A page of a folder's B-tree, sorted by name.
#[derive(Clone)]
pub(crate) enum Page {
    Leaf(Vec<Entry>),
    /// Holds the first name and the page number of each child. The first child also takes the names
    /// that come before its own.
    Branch(Vec<(Vec<u8>, u64)>),
}

/// Returns the stored size of each of a leaf's entries.
pub(crate) fn entry_sizes(entries: &[Entry]) -> Vec<usize> {
    if is_wide(entries) {
        entries.iter().map(|entry| encode(&entry.to_stored_wide()).len()).collect()
    } else {
        entries.iter().map(|entry| encode(&entry.to_stored()).len()).collect()
    }
}

fn is_wide(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.attributes.posix.is_some())
}

impl Page {
    pub fn encode(&self) -> Vec<u8> {
        encode(&match self {
            Self::Leaf(entries) if is_wide(entries) => {
                StoredPage::WideLeaf(entries.iter().map(Entry::to_stored_wide).collect())
            }
            Self::Leaf(entries) => StoredPage::Leaf(entries.iter().map(Entry::to_stored).collect()),
            Self::Branch(children) => {
                StoredPage::Branch(children.iter().map(|(name, page)| (&name[..], *page)).collect())
            }
        })
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let page = match decode(bytes)?.0 {
            StoredPage::Leaf(entries) => Self::Leaf(
                entries.into_iter().map(|entry| Entry::from_stored(entry, None)).collect(),
            ),
            StoredPage::WideLeaf(entries) => Self::Leaf(
                entries
                    .into_iter()
                    .map(|(entry, posix)| Entry::from_stored(entry, posix))
                    .collect(),
            ),
            StoredPage::Branch(children) => Self::Branch(
                children.into_iter().map(|(name, page)| (name.to_vec(), page)).collect(),
            ),
        };
        let is_valid = match &page {
            Self::Leaf(entries) => entries.iter().all(|entry| is_name(&entry.name)),
            Self::Branch(children) => !children.is_empty(),
        };
        if is_valid { Ok(page) } else { Err(malformed("a bad directory page")) }
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::Leaf(entries) => entries.is_empty(),
            Self::Branch(children) => children.is_empty(),
        }
    }
}
