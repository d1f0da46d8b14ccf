//! Paths that another user cannot turn elsewhere while root writes to a tree in use.
//!
//! Each folder on the way is opened without following a link. The path then leads through the last
//! one's descriptor.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, Mode, OFlags, openat};

/// Holds the folder above a tree's top.
pub(crate) struct Anchor {
    folder: PathBuf,
    /// Only root has one. Any other user could be led only to where it may write anyway.
    descriptor: Option<OwnedFd>,
}

pub(crate) struct Pinned {
    pub path: PathBuf,
    descriptor: Option<OwnedFd>,
}

#[cfg(target_os = "linux")]
const LOOK: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
#[cfg(not(target_os = "linux"))]
const LOOK: OFlags = OFlags::CLOEXEC;

fn path_to(descriptor: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", descriptor.as_raw_fd()).into()
}

impl Anchor {
    pub fn above(top: &Path) -> io::Result<Self> {
        if cfg!(not(target_os = "linux")) && rustix::process::geteuid().is_root() {
            return Err(io::Error::other(
                "only on Linux can root safely write into a folder that is in use",
            ));
        }
        let folder = top.parent().unwrap_or(top).to_owned();
        let open = || openat(CWD, Path::new(".").join(&folder), LOOK, Mode::empty());
        let descriptor = rustix::process::geteuid().is_root().then(open).transpose()?;
        Ok(Self { folder, descriptor })
    }

    /// Pins the folder of an entry in the tree.
    pub fn pin(&self, path: &Path) -> io::Result<Pinned> {
        let (Some(anchor), Some(name)) = (&self.descriptor, path.file_name()) else {
            return Ok(Pinned::loose(path));
        };
        let below = path.strip_prefix(&self.folder).ok().and_then(Path::parent);
        let enter = |folder, name| {
            openat(folder, name, LOOK | OFlags::NOFOLLOW | OFlags::DIRECTORY, Mode::empty())
        };
        let folder = below.into_iter().flatten().try_fold(anchor.try_clone()?, enter)?;
        Ok(Pinned { path: path_to(&folder).join(name), descriptor: Some(folder) })
    }
}

impl Pinned {
    /// Stands for a path in a tree that no other user can change.
    pub fn loose(path: &Path) -> Self {
        Self { path: path.to_owned(), descriptor: None }
    }

    /// Pins the entry itself, if its folder is pinned. The new path has to be followed.
    pub fn entry(&self) -> io::Result<Option<Self>> {
        let open = |_| openat(CWD, &self.path, LOOK | OFlags::NOFOLLOW, Mode::empty());
        let entry = self.descriptor.as_ref().map(open).transpose()?;
        Ok(entry.map(|entry| Self { path: path_to(&entry), descriptor: Some(entry) }))
    }
}
