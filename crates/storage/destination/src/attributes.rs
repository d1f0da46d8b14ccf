//! Giving a copy its owner, extended attributes, mode and time.

use std::io;
use std::path::Path;

use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps, XattrFlags};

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
    pub is_foreign: bool,
    /// Each name with its value. `None` stands for attributes that are lost.
    pub xattrs: Option<&'a [(Vec<u8>, Vec<u8>)]>,
}

impl FileAttributes<'_> {
    fn sets_owner(&self) -> bool {
        self.user.or(self.group).is_some() && rustix::process::geteuid().is_root()
    }

    /// Returns the mode of a copy that has got its owner or not.
    fn mode_with(&self, has_owner: bool) -> u32 {
        let has_owner = has_owner && self.user.and(self.group).is_some();
        let keeps_set_id = has_owner
            || self.kind != FileType::RegularFile
            || !(self.is_foreign || self.sets_owner());
        if keeps_set_id { self.mode } else { self.mode & 0o1777 }
    }

    pub(crate) fn expected_mode(&self) -> u32 {
        self.mode_with(self.sets_owner())
    }

    /// Sets all that it can, and returns the failures. A link is not followed.
    pub(crate) fn apply(&self, path: &Path) -> Vec<io::Error> {
        // A new owner clears set-id bits and capabilities, so it comes first.
        let owned =
            self.sets_owner().then(|| std::os::unix::fs::lchown(path, self.user, self.group));
        let mode = Mode::from_raw_mode(self.mode_with(matches!(owned, Some(Ok(())))));
        // An ACL may take away the right to set the others, and its name sorts before theirs.
        let xattrs = self.xattrs.unwrap_or_default().iter().rev();
        let mut outcomes: Vec<_> = xattrs
            .map(|(name, value)| rustix::fs::lsetxattr(path, &name[..], value, XattrFlags::empty()))
            .chain(self.xattrs.is_none().then_some(Err(rustix::io::Errno::NOTSUP)))
            .collect();
        let time = Timespec { tv_sec: self.modified.0, tv_nsec: self.modified.1.into() };
        let times = Timestamps { last_access: time, last_modification: time };
        outcomes.push(rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW));
        outcomes.extend((self.kind != FileType::Symlink).then(|| rustix::fs::chmod(path, mode)));
        let failures = outcomes.into_iter().filter_map(Result::err).map(Into::into);
        owned.and_then(Result::err).into_iter().chain(failures).collect()
    }
}
