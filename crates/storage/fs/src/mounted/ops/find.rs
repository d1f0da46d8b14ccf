//! Finding where a node is in a tree that other machines change.

use std::sync::atomic::Ordering::Relaxed;

use crate::attempt::{Attempt, Fault, Outcome, Refusal};
use crate::format::{Kind, NodeId, superblock_id};
use crate::model::{Attributes, Entry, Inode, Orphan, Superblock};
use crate::mounted::state::MountedFiles;
use crate::nodes::{EntryPlace, Walker};
use crate::padding::CachedBlocks;
use crate::path::VaultPath;

/// A chain of parents is this long only if it was read while folders moved.
const MAX_DEPTH: usize = 1 << 16;

/// A node's attributes and place as they are now.
pub(super) struct CurrentEntry {
    pub attributes: Attributes,
    /// This is `None` for the root, and for a node with hard links that has left the place where it
    /// was seen.
    pub place: Option<EntryPlace>,
}

impl MountedFiles {
    pub(super) fn walk<T>(&self, act: impl FnOnce(&mut Walker<'_>) -> Attempt<T>) -> Attempt<T> {
        act(&mut self.volume.walker(&mut CachedBlocks(&*self.volume.store))?)
    }

    /// Returns a node's inode, or what stands in for it if it has none.
    pub(super) fn inode(&self, node: NodeId) -> Attempt<Inode> {
        let inode = self.try_inode(node)?;
        Ok(inode.filter(|inode| !inode.is_dying(self.limits)).ok_or(Refusal::Stale)?)
    }

    /// A node without an inode cannot have moved, so it is found from the nearest folder above that has one.
    fn try_inode(&self, node: NodeId) -> Attempt<Option<Inode>> {
        let mut chain = Vec::new();
        let mut top = node;
        while let Some(known) =
            self.known_nodes.find(top).filter(|known| known.lacks_inode.load(Relaxed))
            && chain.len() < MAX_DEPTH
        {
            let place = known.place();
            top = place.parent;
            chain.push((known, place.name));
        }
        self.walk(|walker| {
            let mut inode = walker.inodes(&[top])?.remove(0);
            for (known, name) in chain.into_iter().rev() {
                let entry = inode
                    .filter(|it| it.attributes.is_folder())
                    .map(|folder| walker.entry(&folder, &name));
                let entry = entry.transpose()?.flatten().filter(|entry| entry.node == known.node);
                inode = match entry.filter(|entry| entry.attributes.extra.has_no_inode) {
                    Some(entry) => walker.inode_of(entry.node, entry.attributes)?,
                    None => walker
                        .inodes(&[known.node])?
                        .remove(0)
                        .inspect(|_| known.lacks_inode.store(false, Relaxed)),
                };
            }
            Ok(inode)
        })
    }

    pub(super) fn superblock(&self) -> Attempt<Superblock> {
        let stored = self.volume.store.read_cached(&[superblock_id()])?.pop().flatten();
        Ok(Superblock::decode(stored.as_deref())?)
    }

    /// Returns the entry at `place`, if that names `node`.
    fn entry_at(&self, place: &EntryPlace, node: NodeId) -> Attempt<Option<Entry>> {
        let Some(folder) = self.try_inode(place.parent)? else { return Ok(None) };
        Ok(self
            .walk(|walker| walker.entry(&folder, &place.name))?
            .filter(|entry| entry.node == node))
    }

    /// Returns whether the names that led the kernel to a node still do. It corrects those that do
    /// not, so each move is reported once.
    pub(super) fn is_where_seen(&self, node: NodeId) -> Outcome<bool> {
        let mut at = node;
        let mut holds = true;
        for _ in 0..MAX_DEPTH {
            let Some(known) = self.known_nodes.find(at).filter(|_| at != NodeId::ROOT) else {
                break;
            };
            let place = known.place();
            if !place.name.is_empty() && self.retry(|| self.entry_at(&place, at))?.is_none() {
                holds = false;
                known.move_to(self.retry(|| self.current_entry(at))?.place.unwrap_or_default());
            }
            at = known.place().parent;
        }
        Ok(holds)
    }

    /// An inode of version 1 does not name its parent, so it has to be looked for.
    fn search(&self, node: NodeId) -> Attempt<()> {
        let tree = self.walk(|walker| {
            // Only folders with an inode hold nodes that have one.
            walker.passed_over = Some(Vec::new());
            walker.find(&VaultPath::default()).and_then(|root| walker.tree(root, usize::MAX))
        })?;
        let path = &tree.iter().find(|found| found.node == node).ok_or(Refusal::Stale)?.path;
        let mut parent = NodeId::ROOT;
        for found in tree[1..].iter().filter(|found| path.starts_with(&found.path)) {
            let name = found.path.file_name().unwrap_or_default().as_encoded_bytes();
            self.known_nodes.learn(parent, &Entry::new(name, found.node, found.attributes), 0)?;
            parent = found.node;
        }
        Ok(())
    }

    /// Finds a node's entry. It looks first where the node was last seen, which spares reading its
    /// inode, and then in the parent that the inode names.
    pub(super) fn current_entry(&self, node: NodeId) -> Attempt<CurrentEntry> {
        let known = self.known_nodes.find(node).filter(|_| node != NodeId::ROOT);
        if let Some(place) = known.as_ref().map(|known| known.place())
            && let Some(entry) = self.entry_at(&place, node)?
        {
            return Ok(CurrentEntry { attributes: entry.attributes, place: Some(place) });
        }
        let Inode { attributes, extension, .. } = self.inode(node)?;
        if node == NodeId::ROOT || attributes.is_linked() {
            return Ok(CurrentEntry { attributes, place: None });
        }
        if attributes.posix.is_none() {
            self.search(node)?;
            return Err(Fault::Changed);
        }
        let folder = self.inode(extension.parent)?;
        let entries = self.walk(|walker| walker.entries(&folder, "".as_ref()))?;
        let entry = entries.into_iter().find(|entry| entry.node == node).ok_or(Refusal::Stale)?;
        let place = EntryPlace::new(folder.node, &entry.name);
        known.iter().for_each(|known| known.move_to(place.clone()));
        Ok(CurrentEntry { attributes: entry.attributes, place: Some(place) })
    }

    /// Returns the node and the folders above it. The node is stale unless they lead to the root or
    /// to this mount's private folder, since nothing may be written into, or moved out of, a tree
    /// that is being freed.
    pub(super) fn lineage(&self, node: NodeId, superblock: &Superblock) -> Attempt<Vec<NodeId>> {
        let mut lineage = vec![node];
        // A folder that was found attached needs no new look until the count of detachments
        // changes.
        let mut checked = Vec::new();
        let now = Some(superblock.detachments);
        while let Some(&at) = lineage.last().filter(|&&at| at != NodeId::ROOT) {
            let is_leased = superblock.orphans.iter().any(|orphan| match orphan {
                Orphan::PrivateFolder(nodes) => nodes.prefix == at.prefix,
                _ => false,
            });
            // A private folder ends the chain only if it is this mount's and its lease still
            // stands.
            match (is_leased, self.is_private_folder(at)) {
                (true, true) => break,
                (false, false) => {}
                _ => return Err(Refusal::Stale.into()),
            }
            let known = self.known_nodes.find(at);
            let seen = known.as_ref().map(|known| known.last_seen.lock().clone());
            let place = match seen.filter(|seen| at != node && seen.attached_at == now) {
                Some(seen) => seen.place,
                None => match self.current_entry(at)? {
                    CurrentEntry { attributes, place: Some(place) } if !attributes.is_linked() => {
                        checked.extend(
                            known
                                .filter(|_| attributes.kind == Kind::Folder)
                                .map(|k| (k, place.parent)),
                        );
                        place
                    }
                    _ => break,
                },
            };
            if lineage.len() > MAX_DEPTH {
                return Err(Fault::Changed);
            }
            lineage.push(place.parent);
        }
        for (known, parent) in checked {
            let mut seen = known.last_seen.lock();
            seen.attached_at = now.filter(|_| seen.place.parent == parent);
        }
        Ok(lineage)
    }
}
