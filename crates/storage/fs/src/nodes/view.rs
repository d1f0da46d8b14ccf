//! A snapshot as a tree of its own, in which its files have the paths that they had in the vault.

use crate::format::{Kind, NodeId, Time, encode};
use crate::model::{Attributes, Entry, Inode, Page};

/// The folders that lead to a snapshot's top. They are made up, and never stored.
pub(crate) struct View {
    folders: Vec<Inode>,
}

impl View {
    /// `names` lead to the node `top`. There is at least one.
    pub fn new(names: &[Vec<u8>], top: NodeId, attributes: Attributes, time: Time) -> Self {
        let mut folders: Vec<Inode> = Vec::new();
        for (depth, name) in names.iter().enumerate().rev() {
            let below = folders.last();
            let entry = below.map_or(Entry::new(name, top, attributes), |inode| inode.entry(name));
            let node = if depth == 0 { NodeId::ROOT } else { top.derive(&encode(&depth)) };
            let attributes = Attributes::new(Kind::Folder, 0).modified_at(time);
            folders.push(Inode::new(node, attributes, 0, Page::Leaf(vec![entry]).encode()));
        }
        Self { folders }
    }

    pub(super) fn folder(&self, node: NodeId) -> Option<Inode> {
        self.folders.iter().find(|inode| inode.node == node).cloned()
    }

    /// Makes the names of one file lead to one node, which is safe where nothing changes. A node with an
    /// inode keeps its id, since its blocks are found by that.
    pub(super) fn join_links(entry: &mut Entry) {
        if let Some(key) =
            entry.attributes.link_key().filter(|_| entry.attributes.extra.has_no_inode)
        {
            entry.node = NodeId::ROOT.derive(&key);
        }
    }
}

impl Attributes {
    /// Returns what all names have in common that were one file where they were copied from, and are
    /// unchanged since.
    pub(crate) fn link_key(&self) -> Option<Vec<u8>> {
        let link = self.extra.link?;
        let shared = self.extra.content.filter(|blob| blob.is_shared);
        Some(encode(&(link, self.to_stored(), shared)))
    }
}
