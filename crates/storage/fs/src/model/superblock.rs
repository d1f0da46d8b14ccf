//! The superblock: the counters by which transactions and walks notice each other, and the list of
//! nodes that take room without being in the tree.

use veilram_error::{Error, Result};

use crate::format::{
    Blob, Collections, EXTENDED_SUPERBLOCK_VERSION, Minutes, NodeId, NodePrefix,
    SUPERBLOCK_VERSION, StoredNodeRange, StoredOrphan, StoredSuperblock, decode, encode,
    split_version,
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
    pub collections: Collections,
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
    /// The pieces in packs of a node that was unlinked. A sweep frees them.
    Blob(Blob),
    /// The two streams that a backup is writing under a lease, with a bound on the blocks of each.
    Backup(NodeRange, [u32; 2]),
    /// The streams of a backup that failed or died. A sweep frees them.
    Streams(NodePrefix, [u32; 2]),
}

impl Orphan {
    /// Returns the nodes, if they are under a lease.
    pub fn lease(&mut self) -> Option<&mut NodeRange> {
        match self {
            Self::Staged(nodes) | Self::PrivateFolder(nodes) | Self::Backup(nodes, _) => {
                Some(nodes)
            }
            Self::Tree(_) | Self::Abandoned(_) | Self::Blob(_) | Self::Streams(..) => None,
        }
    }

    /// Returns what a sweep is to free once the owner of this lease is gone.
    pub fn abandoned(self) -> Self {
        match self {
            Self::Staged(nodes) => {
                Self::Abandoned(NodeRange { renewed: Minutes::default(), ..nodes })
            }
            Self::PrivateFolder(nodes) => Self::Tree(NodeId::first_of(nodes.prefix)),
            Self::Backup(nodes, blocks) => Self::Streams(nodes.prefix, blocks),
            garbage => garbage,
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
            StoredOrphan::Blob { stream, offset, length } => {
                Self::Blob(Blob { stream, offset, length, is_shared: false })
            }
            StoredOrphan::Backup(prefix, blocks) => {
                Self::Backup(range(StoredNodeRange { prefix, from: 0, to: 0 }), blocks)
            }
            StoredOrphan::Streams(prefix, blocks) => Self::Streams(prefix, blocks),
        }
    }

    fn to_stored(self) -> StoredOrphan {
        let range = |NodeRange { prefix, from, to, .. }| StoredNodeRange { prefix, from, to };
        match self {
            Self::Tree(node) => StoredOrphan::Tree(node),
            Self::Staged(nodes) => StoredOrphan::Staged(range(nodes)),
            Self::Abandoned(nodes) => StoredOrphan::Abandoned(range(nodes)),
            Self::PrivateFolder(nodes) => StoredOrphan::PrivateFolder(range(nodes)),
            Self::Blob(Blob { stream, offset, length, .. }) => {
                StoredOrphan::Blob { stream, offset, length }
            }
            Self::Backup(nodes, blocks) => StoredOrphan::Backup(nodes.prefix, blocks),
            Self::Streams(prefix, blocks) => StoredOrphan::Streams(prefix, blocks),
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
        let is_new = |orphan: &Orphan| {
            matches!(orphan, Orphan::Blob(_) | Orphan::Backup(..) | Orphan::Streams(..))
        };
        match self.collections == Collections::default() && !self.orphans.iter().any(is_new) {
            true => encode(&(SUPERBLOCK_VERSION, stored)),
            false => encode(&(EXTENDED_SUPERBLOCK_VERSION, stored, self.collections)),
        }
    }

    /// A store that never held files has no superblock, which counts as an empty one.
    pub fn decode(bytes: Option<&[u8]>) -> Result<Self> {
        let Some(bytes) = bytes else { return Ok(Self::default()) };
        let (version, rest) =
            split_version(bytes, SUPERBLOCK_VERSION..=EXTENDED_SUPERBLOCK_VERSION)?;
        let (StoredSuperblock { changes, renames, orphans, detachments, renewals }, rest) =
            decode(rest)?;
        let collections =
            if version == SUPERBLOCK_VERSION { Collections::default() } else { decode(rest)?.0 };
        let mut orphans: Vec<_> = orphans.into_iter().map(Orphan::from_stored).collect();
        for (lease, renewed) in orphans.iter_mut().filter_map(Orphan::lease).zip(renewals) {
            lease.renewed = renewed;
        }
        Ok(Self { changes, renames, orphans, detachments, collections })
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
            .ok_or_else(|| Error::other("another command took this one for dead; try again"))
    }

    /// Returns the orphan that is under this lease.
    pub fn leased(&mut self, prefix: NodePrefix) -> Option<&mut Orphan> {
        let is_it = |mut orphan: Orphan| orphan.lease().is_some_and(|lease| lease.prefix == prefix);
        self.orphans.iter_mut().find(|orphan| is_it(**orphan))
    }

    /// Ends a lease, so that the next sweep frees all that was under it.
    pub fn abandon(&mut self, prefix: NodePrefix) {
        if let Some(orphan) = self.leased(prefix) {
            *orphan = orphan.abandoned();
        }
    }

    /// Ends a lease whose nodes need no sweep any more.
    pub fn end_lease(&mut self, prefix: NodePrefix) {
        let ended = self.leased(prefix).copied();
        self.orphans.retain(|&orphan| Some(orphan) != ended);
    }
}
