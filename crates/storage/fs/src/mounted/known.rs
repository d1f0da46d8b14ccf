//! The nodes that the kernel knows.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use veilram_error::{Error, Result};

use super::read_ahead::ReadAhead;
use super::unwritten::Unwritten;
use crate::attempt::{Outcome, Refusal};
use crate::format::{InodeNumber, NodeId, ROOT};
use crate::model::Entry;
use crate::nodes::{EntryPlace, PlacedNode};

/// Where a node was last seen.
#[derive(Clone, Default)]
pub(super) struct LastSeen {
    pub place: EntryPlace,
    /// For a folder, the superblock's count of detachments when it was found to hang from the root.
    /// While that count stands, it still does.
    pub attached_at: Option<u64>,
}

/// Which version of a file the kernel's cached pages show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CachedPages {
    /// The inode's count of changes.
    pub changes: u64,
    /// Whether the kernel is sure to have dropped the pages of earlier versions.
    pub is_sure: bool,
}

impl CachedPages {
    pub fn exactly(changes: u64) -> Option<Self> {
        Some(Self { changes, is_sure: true })
    }
}

/// What a mount keeps in memory for a node that the kernel knows.
#[derive(Default)]
pub(super) struct KnownNode {
    pub node: NodeId,
    pub last_seen: Mutex<LastSeen>,
    /// Whoever changes the content, or takes the last name away, holds this lock for writing.
    pub unwritten: RwLock<Unwritten>,
    /// The memory that `unwritten` takes, for threads that must not wait for its lock.
    pub unwritten_memory: AtomicU64,
    /// Whether it had no inode when its entry was last read. A node that has one never loses it.
    pub lacks_inode: AtomicBool,
    /// Whether a program has ever locked it.
    pub was_locked: AtomicBool,
    pub ahead: Mutex<ReadAhead>,
    pub opens: AtomicU32,
    /// This is `None` if the pages may be of any version.
    pub cached_pages: Mutex<Option<CachedPages>>,
    /// The lookups that the kernel has not forgotten yet.
    lookups: AtomicU64,
}

impl KnownNode {
    pub fn place(&self) -> EntryPlace {
        self.last_seen.lock().place.clone()
    }

    pub fn move_to(&self, place: EntryPlace) {
        let mut last_seen = self.last_seen.lock();
        if last_seen.place != place {
            *last_seen = LastSeen { place, attached_at: None };
        }
    }
}

/// The nodes that the kernel knows, by inode number.
pub(super) struct KnownNodes {
    all: Mutex<HashMap<InodeNumber, Arc<KnownNode>>>,
    /// The files with unwritten bytes. They stay here even if the kernel forgets them.
    pub dirty: Mutex<HashMap<InodeNumber, Arc<KnownNode>>>,
    pub open: Mutex<HashMap<InodeNumber, Arc<KnownNode>>>,
}

impl KnownNodes {
    pub fn new() -> Self {
        Self {
            all: Mutex::new([(ROOT, Arc::default())].into()),
            dirty: Mutex::default(),
            open: Mutex::default(),
        }
    }

    pub fn dirty_files(&self) -> Vec<Arc<KnownNode>> {
        self.dirty.lock().values().cloned().collect()
    }

    pub fn get(&self, id: InodeNumber) -> Outcome<Arc<KnownNode>> {
        let known = self.all.lock().get(&id).cloned();
        let known = known.or_else(|| self.dirty.lock().get(&id).cloned());
        Ok(known.or_else(|| self.open.lock().get(&id).cloned()).ok_or(Refusal::Stale)?)
    }

    pub fn find(&self, node: NodeId) -> Option<Arc<KnownNode>> {
        self.get(node.inode_number()).ok().filter(|known| known.node == node)
    }

    /// Notes where a node is, and counts so many lookups of it by the kernel.
    pub fn learn(&self, folder: NodeId, entry: &Entry, lookups: u64) -> Result<Arc<KnownNode>> {
        let node = entry.node;
        let id = node.inode_number();
        let mut all = self.all.lock();
        let dirty = || self.dirty.lock().get(&id).cloned();
        let known = all.entry(id).or_insert_with(|| {
            dirty().unwrap_or_else(|| Arc::new(KnownNode { node, ..KnownNode::default() }))
        });
        if known.node != node {
            return Err(Error::other("two files share an inode number; copy one anew"));
        }
        known.lookups.fetch_add(lookups, Relaxed);
        known.move_to(EntryPlace::new(folder, &entry.name));
        known.lacks_inode.store(entry.attributes.extra.has_no_inode, Relaxed);
        Ok(known.clone())
    }

    /// Returns the node with the place where it was last seen, if the kernel knows it.
    pub fn placed(&self, node: NodeId) -> PlacedNode {
        PlacedNode { node, place: self.find(node).map(|known| known.place()) }
    }

    /// Returns how many names lead from the root to a node, but no more than `most`.
    pub fn depth(&self, node: NodeId, most: usize) -> usize {
        let parent = |&node: &NodeId| Some(self.find(node)?.place().parent);
        let path = std::iter::successors(Some(node), parent).take(most);
        path.take_while(|&node| node != NodeId::ROOT).count()
    }

    /// Takes back so many of the kernel's lookups, and drops the node with the last.
    pub fn forget(&self, id: InodeNumber, lookups: u64) {
        let mut all = self.all.lock();
        if id != ROOT
            && all
                .get(&id)
                .is_some_and(|known| known.lookups.fetch_sub(lookups, Relaxed) <= lookups)
        {
            all.remove(&id);
        }
    }
}
