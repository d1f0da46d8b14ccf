//! The nodes that the kernel knows, and finding where each of them stands in the tree.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use veilram_base::Error;

use super::ahead::Ahead;
use super::write::Unwritten;
use super::{Live, Outcome, Refusal};
use crate::attributes::{Attributes, Kind};
use crate::blocks::{Blocks, Kept};
use crate::format::{Inode, Node, Superblock, superblock_id};
use crate::walk::Walker;
use crate::{Attempt, Stop};

/// A node's inode number, which is the same on every machine.
pub type Id = u64;
/// The top folder's.
pub const ROOT: Id = 1;

/// Only a moving tree can look deeper than this.
const MAX_DEPTH: usize = 1 << 16;

pub(super) fn id_of(node: Node) -> Id {
    let stem = u64::from_le_bytes(node.stem.as_chunks().0[0]) >> 2;
    stem + u64::from(node.number) + if node == Node::ROOT { 1 } else { 2 }
}

/// Where a node was last seen.
#[derive(Clone, Default)]
pub(super) struct Place {
    pub parent: Node,
    pub name: Vec<u8>,
    /// For a folder, the count of detachments at which it was found to hang from the root.
    attached_at: Option<u64>,
}

impl Place {
    pub fn new(parent: Node, name: &[u8]) -> Self {
        Self { parent, name: name.to_vec(), attached_at: None }
    }
}

#[derive(Default)]
pub(super) struct Known {
    pub node: Node,
    place: Mutex<Place>,
    /// Whoever changes the content, or takes the last name away, holds it alone.
    pub unwritten: RwLock<Unwritten>,
    pub ahead: Mutex<Ahead>,
    pub opens: AtomicU32,
    /// The inode's count of changes that the kernel's cached pages go with.
    pub cached_at: Mutex<Option<u64>>,
    lookups: AtomicU64,
}

impl Known {
    pub fn place(&self) -> Place {
        self.place.lock().clone()
    }

    pub fn move_to(&self, place: Place) {
        let mut old = self.place.lock();
        if (old.parent, &old.name) != (place.parent, &place.name) {
            *old = place;
        }
    }
}

pub(super) struct Table {
    all: Mutex<HashMap<Id, Arc<Known>>>,
    /// Those with unwritten bytes, which stay when the kernel forgets them.
    pub dirty: Mutex<HashMap<Id, Arc<Known>>>,
}

impl Table {
    pub fn new() -> Self {
        Self { all: Mutex::new([(ROOT, Arc::default())].into()), dirty: Mutex::default() }
    }

    pub fn get(&self, id: Id) -> Outcome<Arc<Known>> {
        let known = self.all.lock().get(&id).cloned();
        Ok(known.or_else(|| self.dirty.lock().get(&id).cloned()).ok_or(Refusal::Stale)?)
    }

    pub fn find(&self, node: Node) -> Option<Arc<Known>> {
        self.get(id_of(node)).ok().filter(|known| known.node == node)
    }

    /// Counts one more lookup.
    pub fn learn(&self, node: Node, place: Place) -> Outcome<Arc<Known>> {
        let (id, mut all) = (id_of(node), self.all.lock());
        let dirty = || self.dirty.lock().get(&id).cloned();
        let known = all.entry(id).or_insert_with(|| {
            dirty().unwrap_or_else(|| Arc::new(Known { node, ..Known::default() }))
        });
        if known.node != node {
            return Err(Error::other("two files share an inode number; copy one anew").into());
        }
        known.lookups.fetch_add(1, Relaxed);
        known.move_to(place);
        Ok(known.clone())
    }
}

/// A node as it stands now.
pub(super) struct Standing {
    pub attributes: Attributes,
    /// `None` for the root, and for a linked node that has left the place where it was seen.
    pub place: Option<Place>,
}

impl Live {
    /// Takes back so many lookups.
    pub fn forget(&self, id: Id, lookups: u64) {
        let mut all = self.table.all.lock();
        if id != ROOT
            && all
                .get(&id)
                .is_some_and(|known| known.lookups.fetch_sub(lookups, Relaxed) <= lookups)
        {
            all.remove(&id);
        }
    }

    pub(super) fn walk<T>(&self, act: impl FnOnce(&mut Walker<'_>) -> Attempt<T>) -> Attempt<T> {
        act(&mut Walker::new(&mut Kept(&self.fs.vault), self.layout))
    }

    pub(super) fn inode(&self, node: Node) -> Attempt<Inode> {
        let inode = self.walk(|walker| walker.inodes(&[node]))?.pop().flatten();
        Ok(inode.filter(|inode| !inode.whereabouts.is_dead).ok_or(Refusal::Stale)?)
    }

    pub(super) fn superblock(&self) -> Attempt<Superblock> {
        let stored = Kept(&self.fs.vault).fetch(&[superblock_id()])?.pop().flatten();
        Ok(Superblock::decode(stored.as_deref())?)
    }

    /// Looks where the node was last seen, which spares its inode, and then where that points.
    pub(super) fn standing(&self, node: Node) -> Attempt<Standing> {
        let known = self.table.find(node).filter(|_| node != Node::ROOT);
        if let Some(place) = known.as_ref().map(|known| known.place())
            && let Some(folder) =
                self.walk(|walker| walker.inodes(&[place.parent]))?.pop().flatten()
            && let Some(entry) = self.walk(|walker| walker.entry(&folder, &place.name))?
            && entry.node == node
        {
            return Ok(Standing { attributes: entry.attributes, place: Some(place) });
        }
        let Inode { attributes, whereabouts, .. } = self.inode(node)?;
        if node == Node::ROOT || attributes.is_linked() {
            return Ok(Standing { attributes, place: None });
        }
        attributes.posix.ok_or(Refusal::Stale)?;
        let folder = self.inode(whereabouts.parent)?;
        let entries = self.walk(|walker| walker.entries(&folder, "".as_ref()))?;
        let entry = entries.into_iter().find(|entry| entry.node == node).ok_or(Refusal::Stale)?;
        let place = Place::new(folder.node, &entry.name);
        known.iter().for_each(|known| known.move_to(place.clone()));
        Ok(Standing { attributes: entry.attributes, place: Some(place) })
    }

    /// The node and the folders above it. It is stale unless they lead to the root or to our limbo,
    /// for nothing may be written into, or moved out of, a tree that is being freed.
    pub(super) fn lineage(&self, node: Node, superblock: &mut Superblock) -> Attempt<Vec<Node>> {
        let (mut lineage, mut checked, now) =
            (vec![node], Vec::new(), Some(superblock.detachments));
        while let Some(&at) = lineage.last().filter(|&&at| at != Node::ROOT) {
            if at.number == 0 && self.is_limbo(at) {
                superblock.lease(at.stem).ok_or(Refusal::Stale)?;
                break;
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
