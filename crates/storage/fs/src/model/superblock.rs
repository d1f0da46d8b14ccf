//! The superblock: the counters by which transactions and walks notice each other, and the list of
//! nodes that take room without being in the tree.

use veilram_error::{Error, Result};

use crate::format::{
    Minutes, NodeId, NodePrefix, SUPERBLOCK_VERSION, StoredNodeRange, StoredOrphan,
    StoredSuperblock, decode, encode, split_version,
};

/// A lease that was not renewed for so long belongs to a dead process.
const LEASE_MINUTES: u32 = 24 * 60;
/// A lease is renewed once it is so old.
const RENEWAL_MINUTES: u32 = 60;

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Superblock {
    /// Grows with every write of the superblock, and so with every transaction that goes by paths.
    pub changes: u64,
    /// Counts the renames that could hide a node from a walk.
    pub renames: u64,
    pub orphans: Vec<Orphan>,
    /// Counts the folders that were moved, or unlinked with something in them.
    pub detachments: u64,
}

/// Nodes that take room and are not in the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Orphan {
    /// A node that was unlinked, with all below it. A sweep frees it.
    Tree(NodeId),
    /// Nodes that a `put` is writing under a lease. It stops as soon as they become `Abandoned`.
    Staged(NodeRange),
    /// Nodes of a `put` that failed or died. A sweep frees them.
    Abandoned(NodeRange),
    /// A folder under a lease, in which one process collects the nodes that it unlinks. A mount
    /// keeps open files there, and an update the files that it replaces.
    PrivateFolder(NodeRange),
}

impl Orphan {
    /// Returns the nodes, if they are under a lease.
    pub fn lease(&mut self) -> Option<&mut NodeRange> {
        match self {
            Self::Staged(nodes) | Self::PrivateFolder(nodes) => Some(nodes),
            Self::Tree(_) | Self::Abandoned(_) => None,
        }
    }

    fn from_stored(stored: StoredOrphan) -> Self {
        let range = |StoredNodeRange { prefix, from, to }| NodeRange {
            prefix,
            from,
            to,
            renewed: Minutes::default(),
        };
        match stored {
            StoredOrphan::Tree(node) => Self::Tree(node),
            StoredOrphan::Staged(nodes) => Self::Staged(range(nodes)),
            StoredOrphan::Abandoned(nodes) => Self::Abandoned(range(nodes)),
            StoredOrphan::PrivateFolder(nodes) => Self::PrivateFolder(range(nodes)),
        }
    }

    fn to_stored(self) -> StoredOrphan {
        let range = |NodeRange { prefix, from, to, .. }| StoredNodeRange { prefix, from, to };
        match self {
            Self::Tree(node) => StoredOrphan::Tree(node),
            Self::Staged(nodes) => StoredOrphan::Staged(range(nodes)),
            Self::Abandoned(nodes) => StoredOrphan::Abandoned(range(nodes)),
            Self::PrivateFolder(nodes) => StoredOrphan::PrivateFolder(range(nodes)),
        }
    }
}

/// The nodes with one prefix and the numbers `from..to`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct NodeRange {
    pub prefix: NodePrefix,
    pub from: u32,
    pub to: u32,
    /// When the owner of the lease last showed life.
    renewed: Minutes,
}

fn now() -> Minutes {
    Minutes((std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 60) as u32)
}

impl NodeRange {
    pub fn new(prefix: NodePrefix, count: u32) -> Self {
        Self { prefix, from: 0, to: count, renewed: now() }
    }

    /// Renews the lease if that is due, and returns whether it was.
    pub fn renew(&mut self) -> bool {
        let is_due = now().0.abs_diff(self.renewed.0) > RENEWAL_MINUTES;
        if is_due {
            self.renewed = now();
        }
        is_due
    }

    pub fn abandoned(self) -> Orphan {
        Orphan::Abandoned(Self { renewed: Minutes::default(), ..self })
    }

    pub fn has_expired(&self) -> bool {
        now().0.saturating_sub(self.renewed.0) > LEASE_MINUTES
    }
}

impl Superblock {
    pub fn encode(&self) -> Vec<u8> {
        let stored = StoredSuperblock {
            changes: self.changes,
            renames: self.renames,
            orphans: self.orphans.iter().map(|orphan| orphan.to_stored()).collect(),
            detachments: self.detachments,
            renewals: self.leases().map(|lease| lease.renewed).collect(),
        };
        encode(&(SUPERBLOCK_VERSION, stored))
    }

    /// A store that never held files has no superblock, which counts as an empty one.
    pub fn decode(bytes: Option<&[u8]>) -> Result<Self> {
        let Some(bytes) = bytes else { return Ok(Self::default()) };
        let (_, rest) = split_version(bytes, SUPERBLOCK_VERSION..=SUPERBLOCK_VERSION)?;
        let (StoredSuperblock { changes, renames, orphans, detachments, renewals }, _) =
            decode(rest)?;
        let mut orphans: Vec<_> = orphans.into_iter().map(Orphan::from_stored).collect();
        for (lease, renewed) in orphans.iter_mut().filter_map(Orphan::lease).zip(renewals) {
            lease.renewed = renewed;
        }
        Ok(Self { changes, renames, orphans, detachments })
    }

    pub fn leases(&self) -> impl Iterator<Item = NodeRange> {
        self.orphans.iter().copied().filter_map(|mut orphan| orphan.lease().copied())
    }

    pub fn lease(&mut self, prefix: NodePrefix) -> Option<&mut NodeRange> {
        self.orphans.iter_mut().filter_map(Orphan::lease).find(|lease| lease.prefix == prefix)
    }

    /// Returns the lease of a `put`, and fails if a sweep has taken it away.
    pub fn staged(&mut self, prefix: NodePrefix) -> Result<&mut NodeRange> {
        self.lease(prefix)
            .ok_or_else(|| Error::other("another command took this put for dead; try again"))
    }

    /// Ends the lease on a private folder, so that the next sweep frees it with all that is in it.
    pub fn release_private_folder(&mut self, folder: NodeId) {
        for orphan in &mut self.orphans {
            if orphan.lease().is_some_and(|lease| lease.prefix == folder.prefix) {
                *orphan = Orphan::Tree(folder);
            }
        }
    }
}
