//! Bytes that lie in blocks which several nodes share, and the attributes that lead to them.
//!
//! A *stream* is a series of numbered blocks, and a [`Blob`] is a range of its bytes that never
//! changes. There are two sorts of stream. A put writes *packs*, whose blobs each belong to one node
//! and are freed with it. A backup writes plain blocks, whose blobs any number of snapshots share.

use postcard::fixint::le;
use serde::{Deserialize, Serialize};

use super::ids::NodeId;

/// A pack keeps so many bytes, and a 64th of its block, for what is not content.
pub(crate) const PACK_RESERVE: u64 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Blob {
    pub stream: NodeId,
    pub offset: u64,
    pub length: u64,
    /// A backup wrote it, so it is freed only once no snapshot and no file has it.
    pub is_shared: bool,
}

/// One block of a put's stream. It names itself, so that a salvage finds files that lost their folder.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredPack<'a> {
    pub stream: NodeId,
    pub number: u64,
    #[serde(borrow)]
    pub pieces: Vec<StoredPiece<'a>>,
}

/// The part of one blob that lies in a pack.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredPiece<'a> {
    /// Counts from the first offset that the pack stands for.
    pub start: u64,
    /// The length of the blob if it begins here, and otherwise zero.
    pub blob_length: u64,
    pub bytes: &'a [u8],
}

/// The attributes that inodes of version 3 and their entries add.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Extra {
    /// The node's entry is all that is stored of it. It gets an inode before it is first changed, and
    /// so do the folders above it.
    pub has_no_inode: bool,
    /// A file's content or a link's target, or the top page of a folder that has no inode.
    pub content: Option<Blob>,
    /// For a file with holes, `content` is the data alone, and then so many bytes of [`StoredSpans`].
    pub map_length: u32,
    /// Holds [`StoredXattrs`].
    pub xattrs: Option<Blob>,
    pub owner: Option<SourceOwner>,
    pub link: Option<LinkGroup>,
    pub device: u32,
}

/// Who owned a file on the machine that it was copied from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SourceOwner {
    pub user: u32,
    pub group: u32,
    /// The user was the one who made the copy, so a mount shows its own user.
    pub is_own_user: bool,
    pub is_own_group: bool,
}

/// Marks the names that were hard links to one file where they were copied from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct LinkGroup {
    pub id: [u8; 8],
    /// How many names the file had there.
    pub names: u32,
}

/// What a backup knows a file again by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// A hash of the inode number, the size and the times that the file had on its disk.
    #[serde(with = "le")]
    pub stamp: u64,
    /// A hash of the bytes of its content's blob.
    pub digest: [u8; 16],
}

/// The offset and the length of each range of a file that is no hole.
pub(crate) type StoredSpans = Vec<(u64, u64)>;

/// The name and the value of each extended attribute, sorted by name.
pub(crate) type StoredXattrs = Vec<(Vec<u8>, Vec<u8>)>;
