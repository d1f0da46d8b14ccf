//! Inodes, the pages of folders, and the extents of files.
//!
//! Most nodes have an inode and numbered blocks, which hold a file's content or a folder's pages.
//! An inode's block holds its version byte and a [`StoredInode`]. Version 2 adds a [`Posix`] and an
//! [`InodeExtension`], and version 3 an optional pair of those and an [`Extra`]. Then come the inline
//! bytes, which are content that fits, [`StoredExtents`], or a folder's top page.

use postcard::fixint::le;
use serde::{Deserialize, Serialize};

use super::blobs::{Blob, Extra, Fingerprint};
use super::ids::NodeId;

/// The version of the inode of a node that no mount has made or changed.
pub(crate) const PLAIN_INODE_VERSION: u8 = 1;
/// The version of an inode with [`Posix`] attributes.
pub(crate) const POSIX_INODE_VERSION: u8 = 2;
/// The version of an inode with [`Extra`] attributes.
pub(crate) const EXTENDED_INODE_VERSION: u8 = 3;
/// The most bytes that come before the inline bytes in an inode of version 1.
pub(crate) const PLAIN_INODE_SIZE: u64 = 64;
/// The most bytes that come before the inline bytes in an inode of version 2.
pub(crate) const POSIX_INODE_SIZE: u64 = 128;
/// The most bytes that come before the inline bytes in an inode of version 3.
pub(crate) const EXTENDED_INODE_SIZE: u64 = 240;

/// Stands for whoever mounts the vault as an owner or a group, since user numbers differ between
/// machines.
pub(crate) const MOUNTER: u32 = u32::MAX;

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Kind {
    /// A regular file.
    File,
    /// A folder.
    Folder,
    /// A symbolic link. Its content is its target, which the vault never follows.
    Symlink,
    /// A named pipe.
    Pipe,
    /// A socket's name.
    Socket,
    /// A character device.
    CharDevice,
    /// A block device.
    BlockDevice,
}

/// A time, as the seconds since 1970 and the nanoseconds after that second.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Time(#[serde(with = "le")] pub i64, #[serde(with = "le")] pub u32);

/// The attributes of every node. Their size is fixed, so changing them never needs another block.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct StoredAttributes {
    pub kind: Kind,
    #[serde(with = "le")]
    pub mode: u32,
    #[serde(with = "le")]
    pub size: u64,
    pub modified: Time,
}

/// The attributes that a node gains when a mount makes or changes it. Its content then changes in
/// place, and may have holes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Posix {
    #[serde(with = "le")]
    pub user: u32,
    #[serde(with = "le")]
    pub group: u32,
    /// The number of names. A folder has two more than its subfolders, or zero if those were never
    /// counted.
    #[serde(with = "le")]
    pub links: u32,
    /// The number of blocks in a file's extents. If it is zero, the inode holds the content.
    #[serde(with = "le")]
    pub stored: u32,
    #[serde(with = "le")]
    pub device: u32,
    pub accessed: Time,
    pub changed: Time,
    /// The node has had several names, so only the inode's attributes count, and not an entry's.
    pub is_linked: bool,
}

/// The part of an inode that both versions have.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredInode {
    pub node: NodeId,
    pub attributes: StoredAttributes,
    #[serde(with = "le")]
    pub blocks: u64,
    #[serde(with = "le")]
    pub changes: u64,
}

/// What an inode of version 2 holds beside its attributes.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InodeExtension {
    /// The folder that names the node. It means nothing for a node with hard links.
    pub parent: NodeId,
    /// The node's blocks are being freed, so a reader must not take a missing one for a hole.
    pub is_dead: bool,
    /// The extents were too many to list, so they were merged and now include some holes.
    pub is_coarse: bool,
}

/// For each range of a file's blocks, the length of the hole before it and its own length.
pub(crate) type StoredExtents = Vec<(u32, u32)>;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredEntry<'a> {
    pub name: &'a [u8],
    pub node: NodeId,
    pub attributes: StoredAttributes,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum StoredPage<'a> {
    Leaf(#[serde(borrow)] Vec<StoredEntry<'a>>),
    /// Holds the first name and the page number of each child.
    Branch(#[serde(borrow)] Vec<(&'a [u8], u64)>),
    /// A leaf in which at least one entry has [`Posix`] attributes.
    WideLeaf(#[serde(borrow)] Vec<(StoredEntry<'a>, Option<Posix>)>),
    /// A leaf in which at least one entry has [`Extra`] attributes.
    FullLeaf(#[serde(borrow)] Vec<FullEntry<'a>>),
    /// A branch with at least one shared child.
    MixedBranch(#[serde(borrow)] Vec<(&'a [u8], PageRef)>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct FullEntry<'a> {
    pub name: &'a [u8],
    /// This is `None` in a shared page.
    pub node: Option<NodeId>,
    pub attributes: StoredAttributes,
    pub posix: Option<Posix>,
    pub extra: Extra,
    pub fingerprint: Option<Fingerprint>,
}

/// Where a page of a folder lies.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum PageRef {
    /// In the folder's block of this number.
    Own(u64),
    /// In a blob that a backup wrote. All below it is shared too.
    Shared(Blob),
}
