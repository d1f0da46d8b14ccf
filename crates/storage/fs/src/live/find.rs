//! Finding where a node stands in a tree that other machines change.

use super::table::Place;
use super::{Live, Outcome, Refusal};
use crate::attributes::{Attributes, Kind};
use crate::blocks::{Blocks, Kept};
use crate::format::{Entry, Inode, Node, Orphan, Superblock, superblock_id};
use crate::walk::Walker;
use crate::{Attempt, Stop, VaultPath};

/// Only a moving tree can look deeper than this.
const MAX_DEPTH: usize = 1 << 16;

/// A node as it stands now.
pub(super) struct Standing {
    pub attributes: Attributes,
    /// `None` for the root, and for a linked node that has left the place where it was seen.
    pub place: Option<Place>,
}

impl Live {
    pub(super) fn walk<T>(&self, act: impl FnOnce(&mut Walker<'_>) -> Attempt<T>) -> Attempt<T> {
        act(&mut Walker::new(&mut Kept(&self.fs.vault), self.layout))
    }

    pub(super) fn inode(&self, node: Node) -> Attempt<Inode> {
        let inode = self.walk(|walker| walker.inodes(&[node]))?.pop().flatten();
        Ok(inode.filter(|inode| !inode.is_dying(self.layout)).ok_or(Refusal::Stale)?)
    }

    pub(super) fn superblock(&self) -> Attempt<Superblock> {
        let stored = Kept(&self.fs.vault).fetch(&[superblock_id()])?.pop().flatten();
        Ok(Superblock::decode(stored.as_deref())?)
    }

    /// The entry at `place`, if that names `node`.
    fn entry_at(&self, place: &Place, node: Node) -> Attempt<Option<Entry>> {
        self.walk(|walker| match walker.inodes(&[place.parent])?.pop().flatten() {
            Some(folder) => {
                Ok(walker.entry(&folder, &place.name)?.filter(|entry| entry.node == node))
            }
            None => Ok(None),
        })
    }

    /// Whether the names that led the kernel to a node still do. Those that do not are corrected,
    /// so each change gives one no.
    pub(super) fn is_where_seen(&self, node: Node) -> Outcome<bool> {
        let (mut at, mut holds) = (node, true);
        for _ in 0..MAX_DEPTH {
            let Some(known) = self.table.find(at).filter(|_| at != Node::ROOT) else { break };
            let place = known.place();
            if !place.name.is_empty() && self.settle(|| self.entry_at(&place, at))?.is_none() {
                holds = false;
                known.move_to(self.settle(|| self.standing(at))?.place.unwrap_or_default());
            }
            at = known.place().parent;
        }
        Ok(holds)
    }

    /// An inode of version 1 does not name its parent, so it has to be looked for.
    fn search(&self, node: Node) -> Attempt<()> {
        let tree = self.walk(|walker| {
            walker.find(&VaultPath::default()).and_then(|root| walker.tree(root, usize::MAX))
        })?;
        let path = &tree.iter().find(|found| found.node == node).ok_or(Refusal::Stale)?.path;
        let mut parent = Node::ROOT;
        for found in tree[1..].iter().filter(|found| path.starts_with(&found.path)) {
            let name = found.path.file_name().unwrap_or_default().as_encoded_bytes();
            self.table.learn(found.node, Place::new(parent, name), 0)?;
            parent = found.node;
        }
        Ok(())
    }

    /// Looks where the node was last seen, which spares its inode, and then where that points.
    pub(super) fn standing(&self, node: Node) -> Attempt<Standing> {
        let known = self.table.find(node).filter(|_| node != Node::ROOT);
        if let Some(place) = known.as_ref().map(|known| known.place())
            && let Some(entry) = self.entry_at(&place, node)?
        {
            return Ok(Standing { attributes: entry.attributes, place: Some(place) });
        }
        let Inode { attributes, whereabouts, .. } = self.inode(node)?;
        if node == Node::ROOT || attributes.is_linked() {
            return Ok(Standing { attributes, place: None });
        }
        if attributes.posix.is_none() {
            self.search(node)?;
            return Err(Stop::Changed);
        }
        let folder = self.inode(whereabouts.parent)?;
        let entries = self.walk(|walker| walker.entries(&folder, "".as_ref()))?;
        let entry = entries.into_iter().find(|entry| entry.node == node).ok_or(Refusal::Stale)?;
        let place = Place::new(folder.node, &entry.name);
        known.iter().for_each(|known| known.move_to(place.clone()));
        Ok(Standing { attributes: entry.attributes, place: Some(place) })
    }

    /// The node and the folders above it. It is stale unless they lead to the root or to our limbo,
    /// for nothing may be written into, or moved out of, a tree that is being freed.
    pub(super) fn lineage(&self, node: Node, superblock: &Superblock) -> Attempt<Vec<Node>> {
        let (mut lineage, mut checked, now) =
            (vec![node], Vec::new(), Some(superblock.detachments));
        while let Some(&at) = lineage.last().filter(|&&at| at != Node::ROOT) {
            let is_limbo = superblock
                .orphans
                .iter()
                .any(|orphan| matches!(orphan, Orphan::Limbo(nodes) if nodes.stem == at.stem));
            match (is_limbo, self.is_limbo(at)) {
                (true, true) => break,
                (false, false) => {}
                _ => return Err(Refusal::Stale.into()),
            }
            let known = self.table.find(at);
            let seen = known.as_ref().map(|known| known.place());
            let place = match seen.filter(|place| at != node && place.attached_at == now) {
                Some(place) => place,
                None => match self.standing(at)? {
                    Standing { attributes, place: Some(place) } if !attributes.is_linked() => {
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
                return Err(Stop::Changed);
            }
            lineage.push(place.parent);
        }
        for (known, parent) in checked {
            let mut place = known.place.lock();
            place.attached_at = now.filter(|_| place.parent == parent);
        }
        Ok(lineage)
    }
}
