//! The superblock, whose block holds its version byte and a [`StoredSuperblock`].

use postcard::fixint::le;
use serde::{Deserialize, Serialize};

use super::ids::{NodeId, NodePrefix};

pub(crate) const SUPERBLOCK_VERSION: u8 = 2;
/// The most bytes that a superblock without orphans takes.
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
}

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredNodeRange {
    pub prefix: NodePrefix,
    pub from: u32,
    pub to: u32,
}
