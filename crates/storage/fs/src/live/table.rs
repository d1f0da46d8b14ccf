//! The nodes that the kernel knows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use veilram_error::{Error, Result};

use super::ahead::Ahead;
use super::unwritten::Unwritten;
use super::{Live, Outcome, Refusal};
use crate::format::Node;

/// A node's inode number, which is the same on every machine.
pub type Id = u64;
/// The top folder's.
pub const ROOT: Id = 1;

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
    pub attached_at: Option<u64>,
}

impl Place {
    pub fn new(parent: Node, name: &[u8]) -> Self {
        Self { parent, name: name.to_vec(), attached_at: None }
    }
}

#[derive(Default)]
pub(super) struct Known {
    pub node: Node,
    pub place: Mutex<Place>,
    /// Whoever changes the content, or takes the last name away, holds it alone.
    pub unwritten: RwLock<Unwritten>,
    /// The memory that `unwritten` takes, for those who must not wait for it.
    pub unwritten_memory: AtomicU64,
    /// Whether a program has ever locked it.
    pub was_locked: AtomicBool,
    pub ahead: Mutex<Ahead>,
    pub opens: AtomicU32,
    /// The inode's count of changes that the kernel's cached pages go with, and whether it is sure
    /// to have dropped the pages from before.
    pub cached_at: Mutex<Option<(u64, bool)>>,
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
    pub open: Mutex<HashMap<Id, Arc<Known>>>,
}

impl Table {
    pub fn new() -> Self {
        Self {
            all: Mutex::new([(ROOT, Arc::default())].into()),
            dirty: Mutex::default(),
            open: Mutex::default(),
        }
    }

    pub fn dirty_files(&self) -> Vec<Arc<Known>> {
        self.dirty.lock().values().cloned().collect()
    }

    pub fn get(&self, id: Id) -> Outcome<Arc<Known>> {
        let known = self.all.lock().get(&id).cloned();
        let known = known.or_else(|| self.dirty.lock().get(&id).cloned());
        Ok(known.or_else(|| self.open.lock().get(&id).cloned()).ok_or(Refusal::Stale)?)
    }

    pub fn find(&self, node: Node) -> Option<Arc<Known>> {
        self.get(id_of(node)).ok().filter(|known| known.node == node)
    }

    /// Notes where a node is, and counts so many lookups of it by the kernel.
    pub fn learn(&self, node: Node, place: Place, lookups: u64) -> Result<Arc<Known>> {
        let (id, mut all) = (id_of(node), self.all.lock());
        let dirty = || self.dirty.lock().get(&id).cloned();
        let known = all.entry(id).or_insert_with(|| {
            dirty().unwrap_or_else(|| Arc::new(Known { node, ..Known::default() }))
        });
        if known.node != node {
            return Err(Error::other("two files share an inode number; copy one anew"));
        }
        known.lookups.fetch_add(lookups, Relaxed);
        known.move_to(place);
        Ok(known.clone())
    }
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
}
