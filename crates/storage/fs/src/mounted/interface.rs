//! What the kernel passes to a mount, and gets back.

use std::time::{Duration, SystemTime};

use super::lock_table::Conflict;
use crate::format::{InodeNumber, Kind};

/// How a mount runs.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whom the nodes without an owner of their own belong to.
    pub mounter: Owner,
    /// The memory budget, of which caches and buffers take a quarter.
    pub ram: u64,
    /// Whether programs cannot write.
    pub is_read_only: bool,
    /// Whether accesses are filled up to classes of size.
    pub is_padded: bool,
    /// How long this mount may be silent before another may take its locks.
    pub lock_timeout: Duration,
}

/// A user and a group, by number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Owner {
    pub user: u32,
    pub group: u32,
}

/// All of a node's attributes.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "they are the fields of POSIX's `stat`")]
pub struct Stat {
    pub id: InodeNumber,
    pub kind: Kind,
    pub mode: u32,
    pub size: u64,
    pub stored_bytes: u64,
    pub links: u32,
    pub owner: Owner,
    pub device: u32,
    pub accessed: SystemTime,
    pub modified: SystemTime,
    pub changed: SystemTime,
}

/// The attributes to set.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "they are fields of `Stat`")]
pub struct AttributeChange {
    pub mode: Option<u32>,
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub size: Option<u64>,
    pub accessed: Option<SystemTime>,
    pub modified: Option<SystemTime>,
}

impl AttributeChange {
    /// Returns this change, with whatever `earlier` set and this one does not.
    pub(super) fn after(self, earlier: Self) -> Self {
        Self {
            mode: self.mode.or(earlier.mode),
            user: self.user.or(earlier.user),
            group: self.group.or(earlier.group),
            size: self.size.or(earlier.size),
            accessed: self.accessed.or(earlier.accessed),
            modified: self.modified.or(earlier.modified),
        }
    }
}

/// A node to make.
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "they are fields of `Stat`")]
pub struct NewNode<'a> {
    pub kind: Kind,
    pub mode: u32,
    /// It applies unless the folder has a default ACL.
    pub umask: u32,
    pub owner: Owner,
    pub device: u32,
    /// A link's target.
    pub content: &'a [u8],
}

/// A change of one extended attribute.
#[derive(Clone, Copy)]
pub struct XattrChange<'a> {
    /// Its name.
    pub name: &'a [u8],
    /// Its new value, or `None` to remove it.
    pub value: Option<&'a [u8]>,
    /// Whether it has to be there already, or must not be, if that matters.
    pub must_exist: Option<bool>,
    /// Whether a new ACL clears the set-group-id bit, since its caller may be outside that group.
    pub clears_set_group: bool,
}

/// What a rename does about a target that exists.
#[derive(Clone, Copy, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it")]
pub enum Renaming {
    Replace,
    Refuse,
    Exchange,
}

/// One name in a folder.
#[expect(missing_docs, reason = "the names say it")]
pub struct FolderEntry {
    pub name: Vec<u8>,
    pub id: InodeNumber,
    pub kind: Kind,
}

/// Where a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At this offset.
    At(u64),
    /// At the file's end.
    End,
    /// At the file's end, and the next write may be a further part of the same call.
    EndUnfinished,
}

/// What came of a request for a lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Locking {
    /// The lock is held. Call [`revalidate`](super::MountedFiles::revalidate) before the program
    /// goes on.
    Granted(Outdated),
    /// Another lock is in the way, and asking again later may succeed.
    Blocked(Conflict),
}

/// The files that another mount may have changed before a lock was granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outdated {
    /// None are, since this mount had claimed the range already.
    Nothing,
    /// Only the locked file is, since no other mount was there.
    File(InodeNumber),
    /// All open files are, since a lock on one file may guard any others.
    AllOpenFiles,
}
