//! Everything that the file layer stores, as `docs/vault-format.md` describes it.
//!
//! These types are frozen. Postcard writes fields and variants in their order and without names, so
//! adding, removing or moving one makes stored files unreadable. A change takes a new version and
//! new types. What the fields mean is said at the types of `model` that are made from them.

mod blobs;
mod encoding;
mod ids;
mod nodes;
mod record;
mod snapshots;
mod superblock;

pub(crate) use blobs::{
    Blob, Extra, Fingerprint, LinkGroup, PACK_RESERVE, SourceOwner, StoredPack, StoredPiece,
    StoredSpans, StoredXattrs,
};
pub(crate) use encoding::{decode, encode, malformed, split_version};
pub use ids::{InodeNumber, ROOT};
pub(crate) use ids::{NodeId, NodePrefix, filler_id, superblock_id};
pub use nodes::Kind;
pub(crate) use nodes::{
    EXTENDED_INODE_SIZE, EXTENDED_INODE_VERSION, FullEntry, InodeExtension, MOUNTER,
    PLAIN_INODE_SIZE, PLAIN_INODE_VERSION, POSIX_INODE_SIZE, POSIX_INODE_VERSION, PageRef, Posix,
    StoredAttributes, StoredEntry, StoredExtents, StoredInode, StoredPage, Time,
};
pub use record::LockCall;
pub(crate) use record::{
    Claim, ClaimPurpose, RECORD_NAME, RECORD_NODE_NUMBER, RECORD_PAGES, RECORD_VERSION, Receipt,
    StoredRecord, Ticket,
};
pub(crate) use snapshots::{
    CATALOGUE, CONTENT_STREAM, DESCRIPTION_VERSION, Description, FREED_BITS, JournalHeader,
    KEPT_SUFFIX, LISTED, PAGE_STREAM, RUN_SUFFIX, SNAPSHOT_TOP, run_name,
};
pub(crate) use superblock::{
    Collections, EXTENDED_SUPERBLOCK_VERSION, Minutes, ORPHAN_SIZE, SUPERBLOCK_SIZE,
    SUPERBLOCK_VERSION, StoredNodeRange, StoredOrphan, StoredSuperblock,
};
