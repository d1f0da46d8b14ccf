//! Giving a copy its owner, extended attributes, mode and time.

use std::io;
use std::os::unix::fs::MetadataExt;

use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, RawMode, Timespec, Timestamps, Uid, XattrFlags,
};
use rustix::process::geteuid;

use crate::pinned::Pinned;

const ACLS: [&str; 2] = ["system.posix_acl_access", "system.posix_acl_default"];

/// What a copy is to have beside its content.
pub struct FileAttributes<'a> {
    /// File, folder, link or other.
    pub kind: FileType,
    /// The permission bits.
    pub mode: u32,
    /// The seconds since 1970, and the nanoseconds after that.
    pub modified: (i64, u32),
    /// The owner, which only root sets.
    pub user: Option<u32>,
    /// The same for the group.
    pub group: Option<u32>,
    /// It belongs to somebody else, so it keeps its set-id bits only together with its owner.
    /// In a copy by root that goes for every file.
    pub is_foreign: bool,
    /// Each name with its value. `None` stands for attributes that are lost.
    pub xattrs: Option<&'a [(Vec<u8>, Vec<u8>)]>,
}

impl FileAttributes<'_> {
    fn sets_owner(&self) -> bool {
        self.user.or(self.group).is_some() && geteuid().is_root()
    }

    /// Returns the mode of a copy that has got its owner or not.
    fn mode_with(&self, has_owner: bool) -> u32 {
        let has_owner = has_owner && self.user.and(self.group).is_some();
        let keeps_set_id = has_owner
            || self.kind != FileType::RegularFile
            || !(self.is_foreign || geteuid().is_root());
        if keeps_set_id { self.mode } else { self.mode & 0o1777 }
    }

    pub(crate) fn expected_mode(&self) -> u32 {
        self.mode_with(self.sets_owner())
    }

    /// Sets all that it can, and returns the failures. A link is not followed.
    pub(crate) fn apply(&self, at: &Pinned) -> io::Result<Vec<io::Error>> {
        let entry = at.entry()?;
        let (path, flags) = match &entry {
            Some(entry) => (&entry.path, AtFlags::empty()),
            None => (&at.path, AtFlags::SYMLINK_NOFOLLOW),
        };
        let found = entry.as_ref().map(|entry| entry.path.metadata()).transpose()?;
        if found
            .as_ref()
            .is_some_and(|found| FileType::from_raw_mode(found.mode() as RawMode) != self.kind)
        {
            return Err(io::Error::other("something else has taken its place"));
        }
        // Another user may have put a file of their own in its place, which must get no rights.
        let is_genuine = found.is_none_or(|found| found.is_dir() || found.uid() == 0);
        // A new owner clears set-id bits and capabilities, so it comes first.
        let (user, group) =
            (self.user.map(Uid::from_raw_unchecked), self.group.map(Gid::from_raw_unchecked));
        let owned = (self.sets_owner() && is_genuine)
            .then(|| rustix::fs::chownat(CWD, path, user, group, flags));
        let mode = Mode::from_raw_mode(self.mode_with(owned == Some(Ok(()))) as RawMode);
        if self.kind != FileType::Symlink {
            // The folder may have handed these down. Most entries have none to remove.
            let inherited = &ACLS[..1 + usize::from(self.kind == FileType::Directory)];
            inherited.iter().for_each(|name| _ = rustix::fs::removexattr(path, *name));
        }
        let set = |(name, value): &(Vec<u8>, Vec<u8>)| match &entry {
            _ if !is_genuine && !name.starts_with(b"user.") && !name.starts_with(b"system.") => {
                Err(rustix::io::Errno::PERM)
            }
            Some(_) => rustix::fs::setxattr(path, &name[..], value, XattrFlags::empty()),
            None => rustix::fs::lsetxattr(path, &name[..], value, XattrFlags::empty()),
        };
        // An ACL may take away the right to set the others, and its name sorts before theirs.
        let mut outcomes: Vec<_> = self.xattrs.unwrap_or_default().iter().rev().map(set).collect();
        outcomes.extend(self.xattrs.is_none().then_some(Err(rustix::io::Errno::NOTSUP)));
        let time = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1.into() };
        let times = Timestamps { last_access: time, last_modification: time };
        outcomes.push(rustix::fs::utimensat(CWD, path, &times, flags));
        outcomes.extend((self.kind != FileType::Symlink).then(|| rustix::fs::chmod(path, mode)));
        Ok(owned.into_iter().chain(outcomes).filter_map(Result::err).map(Into::into).collect())
    }
}
