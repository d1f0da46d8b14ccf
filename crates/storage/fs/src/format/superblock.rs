//! The superblock, whose block holds its version byte and a [`StoredSuperblock`]. Version 3 adds
//! [`Collections`], and the orphans after the first four.

use postcard::fixint::le;
use serde::{Deserialize, Serialize};

use super::ids::{NodeId, NodePrefix};

pub(crate) const SUPERBLOCK_VERSION: u8 = 2;
pub(crate) const EXTENDED_SUPERBLOCK_VERSION: u8 = 3;
/// About the most bytes that a superblock without orphans takes.
pub(crate) const SUPERBLOCK_SIZE: u64 = 32;
/// The most bytes that each orphan adds.
pub(crate) const ORPHAN_SIZE: u64 = 28;

/// A time by the wall clock, in minutes since 1970.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Minutes(#[serde(with = "le")] pub u32);

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredSuperblock {
    #[serde(with = "le")]
    pub changes: u64,
    #[serde(with = "le")]
    pub renames: u64,
    pub orphans: Vec<StoredOrphan>,
    #[serde(with = "le")]
    pub detachments: u64,
    /// When each orphan that is under a lease was last renewed, in the order of `orphans`.
    pub renewals: Vec<Minutes>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum StoredOrphan {
    Tree(NodeId),
    Staged(StoredNodeRange),
    Abandoned(StoredNodeRange),
    PrivateFolder(StoredNodeRange),
    Blob { stream: NodeId, offset: u64, length: u64 },
    Backup(NodePrefix, [u32; 2]),
    Streams(NodePrefix, [u32; 2]),
}

/// How the freeing of what snapshots share stands.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Collections {
    /// How many have begun to delete. A backup that one has overlapped starts over.
    #[serde(with = "le")]
    pub count: u32,
    /// A snapshot was forgotten, and no collection has ended since.
    pub is_due: bool,
    /// The last one found files in the tree whose shared blobs no snapshot has.
    pub has_loose_blobs: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredNodeRange {
    pub prefix: NodePrefix,
    pub from: u32,
    pub to: u32,
}
