//! The listings of open folders, within a budget of memory.
//!
//! A name's position in a listing is its hash. A listing that was dropped to make room can
//! therefore be read again and continued where it stopped, whatever has changed meanwhile.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use fuser::FileHandle;
use parking_lot::Mutex;
use veilram_fs::mounted::FolderEntry;

/// What the allocator adds to a name.
const NAME_OVERHEAD: usize = 16;

/// The names of one folder, sorted by their positions.
pub(crate) struct Listing {
    names: Vec<(u64, FolderEntry)>,
    memory: usize,
}

pub(crate) struct Listings {
    hasher: RandomState,
    budget: usize,
    /// The listing that was used longest ago comes first.
    kept: Mutex<VecDeque<(FileHandle, Listing)>>,
}

impl Listing {
    pub fn after(&self, position: u64) -> &[(u64, FolderEntry)] {
        &self.names[self.names.partition_point(|(at, _)| *at <= position)..]
    }
}

impl Listings {
    pub fn new(budget: usize) -> Self {
        Self { hasher: RandomState::new(), budget, kept: Mutex::default() }
    }

    pub fn arrange(&self, names: Vec<FolderEntry>) -> Listing {
        let position = |listed: &FolderEntry| match &listed.name[..] {
            b"." => 1,
            b".." => 2,
            name => 3 + (self.hasher.hash_one(name) >> 2),
        };
        let mut names: Vec<_> = names.into_iter().map(|name| (position(&name), name)).collect();
        names.sort_unstable_by_key(|(position, _)| *position);
        let size =
            |named: &(u64, FolderEntry)| size_of_val(named) + named.1.name.len() + NAME_OVERHEAD;
        Listing { memory: names.iter().map(size).sum(), names }
    }

    pub fn take(&self, handle: FileHandle) -> Option<Listing> {
        let mut kept = self.kept.lock();
        let at = kept.iter().rposition(|(other, _)| *other == handle)?;
        kept.remove(at).map(|(_, listing)| listing)
    }

    /// Keeps a listing, and drops the oldest ones beyond the budget. The largest does not count, or
    /// a listing beyond the budget would be read again for each page of names as soon as any other
    /// folder is listed.
    pub fn keep(&self, handle: FileHandle, listing: Listing) {
        let mut kept = self.kept.lock();
        kept.push_back((handle, listing));
        let sizes = || kept.iter().map(|(_, listing)| listing.memory);
        let largest = sizes().max().unwrap_or(0);
        let mut excess = (sizes().sum::<usize>() - largest).saturating_sub(self.budget);
        let spared = kept.iter().rfind(|(_, listing)| listing.memory == largest).map(|kept| kept.0);
        kept.retain(|(handle, listing)| {
            let stays = excess == 0 || Some(*handle) == spared;
            if !stays {
                excess = excess.saturating_sub(listing.memory);
            }
            stays
        });
    }
}
