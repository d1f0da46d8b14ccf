//! The entries of a folder, and the pages of the B-tree that holds them.

use veilram_error::Result;

use super::attributes::Attributes;
use crate::format::{
    Extra, Fingerprint, FullEntry, NodeId, PageRef, Posix, StoredEntry, StoredPage, decode, encode,
    malformed,
};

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
    /// Only what a backup wrote has one, until it is changed.
    pub fingerprint: Option<Fingerprint>,
}

impl Entry {
    pub fn new(name: &[u8], node: NodeId, attributes: Attributes) -> Self {
        Self { name: name.to_vec(), node, attributes, fingerprint: None }
    }

    fn from_stored(stored: StoredEntry<'_>, posix: Option<Posix>) -> Self {
        let attributes = Attributes::from_stored(stored.attributes, posix, Extra::default());
        Self::new(stored.name, stored.node, attributes)
    }

    /// A shared page may hang in several places, so it names no nodes. Each gets an id that follows from
    /// its folder's, and that changes with a file's content.
    fn from_full(stored: FullEntry<'_>, folder: Option<NodeId>) -> Self {
        let FullEntry { name, node, attributes, posix, extra, fingerprint } = stored;
        let attributes = Attributes::from_stored(attributes, posix, extra);
        let content = extra.content.filter(|_| !attributes.is_folder());
        let derived = || Some(folder?.derive(&encode(&(name, attributes.kind, content))));
        let node = node.or_else(derived).unwrap_or_default();
        Self { name: name.to_vec(), node, attributes, fingerprint }
    }

    fn to_stored(&self) -> StoredEntry<'_> {
        StoredEntry { name: &self.name, node: self.node, attributes: self.attributes.to_stored() }
    }

    fn to_stored_wide(&self) -> (StoredEntry<'_>, Option<Posix>) {
        (self.to_stored(), self.attributes.posix)
    }

    fn to_full(&self) -> FullEntry<'_> {
        FullEntry { node: Some(self.node), ..self.to_shared() }
    }

    pub fn to_shared(&self) -> FullEntry<'_> {
        let Attributes { posix, extra, .. } = self.attributes;
        let (attributes, fingerprint) = (self.attributes.to_stored(), self.fingerprint);
        FullEntry { name: &self.name, node: None, attributes, posix, extra, fingerprint }
    }
}

/// A page of a folder's B-tree, sorted by name.
#[derive(Clone)]
pub(crate) enum Page {
    Leaf(Vec<Entry>),
    /// Holds the first name and the place of each child. The first child also takes the names that come
    /// before its own.
    Branch(Vec<(Vec<u8>, PageRef)>),
}

/// Returns the stored size of each of a leaf's entries.
pub(crate) fn entry_sizes(entries: &[Entry]) -> Vec<usize> {
    let size: fn(&Entry) -> usize = match () {
        () if is_full(entries) => |entry| encode(&entry.to_full()).len(),
        () if is_wide(entries) => |entry| encode(&entry.to_stored_wide()).len(),
        () => |entry| encode(&entry.to_stored()).len(),
    };
    entries.iter().map(size).collect()
}

fn is_wide(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.attributes.posix.is_some())
}

fn is_full(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.attributes.has_extra())
}

impl Page {
    /// Takes the oldest form that can hold the page.
    pub fn encode(&self) -> Vec<u8> {
        encode(&match self {
            Self::Leaf(entries) if is_full(entries) => {
                StoredPage::FullLeaf(entries.iter().map(Entry::to_full).collect())
            }
            Self::Leaf(entries) if is_wide(entries) => {
                StoredPage::WideLeaf(entries.iter().map(Entry::to_stored_wide).collect())
            }
            Self::Leaf(entries) => StoredPage::Leaf(entries.iter().map(Entry::to_stored).collect()),
            Self::Branch(children) => {
                let named = children.iter().map(|(name, page)| (&name[..], *page));
                let own = named.clone().map(|(name, page)| match page {
                    PageRef::Own(number) => Some((name, number)),
                    PageRef::Shared(_) => None,
                });
                let own: Option<_> = own.collect();
                own.map_or_else(|| StoredPage::MixedBranch(named.collect()), StoredPage::Branch)
            }
        })
    }

    /// Encodes a leaf for snapshots to share.
    pub fn encode_shared(entries: &[Entry]) -> Vec<u8> {
        encode(&StoredPage::FullLeaf(entries.iter().map(Entry::to_shared).collect()))
    }

    pub fn decode(bytes: &[u8], folder: NodeId) -> Result<Self> {
        Self::decode_in(bytes, Some(folder))
    }

    /// Decodes a shared page for a caller that has no use for the ids of its nodes.
    pub fn decode_shared(bytes: &[u8]) -> Result<Self> {
        Self::decode_in(bytes, None)
    }

    fn decode_in(bytes: &[u8], folder: Option<NodeId>) -> Result<Self> {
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
            StoredPage::FullLeaf(entries) => Self::Leaf(
                entries.into_iter().map(|entry| Entry::from_full(entry, folder)).collect(),
            ),
            StoredPage::Branch(children) => Self::Branch(
                children.into_iter().map(|(name, at)| (name.to_vec(), PageRef::Own(at))).collect(),
            ),
            StoredPage::MixedBranch(children) => Self::Branch(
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
