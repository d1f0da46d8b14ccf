//! Everything that the file layer stores, as `docs/vault-format.md` describes it.
//!
//! These types are frozen. Postcard writes fields and variants in their order and without names, so
//! adding, removing or moving one makes stored files unreadable. A change takes a new version and
//! new types. What the fields mean is said at the types of `model` that are made from them.

mod encoding;
mod ids;
mod nodes;
mod record;
mod superblock;

pub(crate) use encoding::{decode, encode, malformed, split_version};
pub use ids::{InodeNumber, ROOT};
pub(crate) use ids::{NodeId, NodePrefix, filler_id, superblock_id};
pub use nodes::Kind;
pub(crate) use nodes::{
    InodeExtension, MOUNTER, PLAIN_INODE_SIZE, PLAIN_INODE_VERSION, POSIX_INODE_SIZE,
    POSIX_INODE_VERSION, Posix, StoredAttributes, StoredEntry, StoredExtents, StoredInode,
    StoredPage, Time,
};
pub use record::LockCall;
pub(crate) use record::{
    Claim, ClaimPurpose, RECORD_NAME, RECORD_NODE_NUMBER, RECORD_PAGES, RECORD_VERSION, Receipt,
    StoredRecord, Ticket,
};
pub(crate) use superblock::{
    Minutes, ORPHAN_SIZE, SUPERBLOCK_SIZE, SUPERBLOCK_VERSION, StoredNodeRange, StoredOrphan,
    StoredSuperblock,
};
