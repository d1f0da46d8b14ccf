//! A copy that takes its destination's name only once it is whole and durable.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use veilram_base::{Error, ErrorKind, Result};
use veilram_crypto::checksum;

use crate::attributes::Kind;
use crate::extract::{cannot_write, sync_tree};

/// Deleted when dropped, unless it was published.
pub(crate) struct Draft {
    pub path: PathBuf,
    destination: PathBuf,
    may_replace: bool,
}

fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

fn draft_path(destination: &Path) -> PathBuf {
    let name = checksum(destination.file_name().unwrap_or_default().as_bytes());
    let name = format!("veilram-partial-{}-{}", std::process::id(), hex::encode(&name[..4]));
    folder_of(destination).join(name)
}

/// Deletes what this process has written so far of a copy to `destination`, for a signal handler.
pub fn discard_partial(destination: &Path) {
    // Renamed first, so that the writer can add nothing more.
    let doomed = draft_path(destination).with_extension("gone");
    let _ = fs::rename(draft_path(destination), &doomed).and_then(|()| remove(&doomed));
}

impl Draft {
    /// Fails if `destination` is no name, or is taken and must not be.
    pub fn check(destination: &Path, replace: bool) -> Result<()> {
        let shown = destination.display();
        if destination.file_name().is_none() {
            return Err(Error::invalid(format!(
                "the copy needs a name of its own, and \"{shown}\" is none"
            )));
        }
        let message = match destination.symlink_metadata() {
            Ok(_) if replace => return Ok(()),
            Ok(found) if found.is_dir() => format!(
                "{shown} is a folder; to copy into it, name the copy itself \
                 (--force replaces the folder and deletes all in it)"
            ),
            Ok(_) => format!("{shown} exists; --force replaces it"),
            Err(_) => return Ok(()),
        };
        Err(Error::new(ErrorKind::AlreadyExists, message))
    }

    pub fn beside(destination: &Path, kind: Kind, may_replace: bool) -> Result<Self> {
        if kind != Kind::Folder && destination.as_os_str().as_bytes().ends_with(b"/") {
            return Err(crate::path::not_a_file_name(destination.display()));
        }
        // Without any trailing slash, which would make the system follow a link.
        let destination: PathBuf = destination.components().collect();
        let (folder, path) = (folder_of(&destination), draft_path(&destination));
        fs::create_dir_all(folder).map_err(cannot_write(folder))?;
        // A dead process may have had our number.
        let _ = remove(&path);
        Ok(Self { path, destination, may_replace })
    }

    pub fn publish(self) -> Result<()> {
        Self::check(&self.destination, self.may_replace)?;
        let publish = || {
            sync_tree(&self.path)?;
            match self.destination.symlink_metadata() {
                Ok(old) if old.is_dir() || self.path.symlink_metadata()?.is_dir() => {
                    self.exchange()?
                }
                _ => fs::rename(&self.path, &self.destination)?,
            }
            File::open(folder_of(&self.destination))?.sync_all()
        };
        publish().map_err(cannot_write(&self.destination))
    }

    /// A plain rename cannot replace a folder, or put one in a file's place.
    fn exchange(&self) -> io::Result<()> {
        use rustix::fs::{CWD, RenameFlags, renameat_with};
        if renameat_with(CWD, &self.path, CWD, &self.destination, RenameFlags::EXCHANGE).is_ok() {
            return Ok(());
        }
        let aside = self.path.with_extension("old");
        fs::rename(&self.destination, &aside)?;
        fs::rename(&self.path, &self.destination)
            .inspect_err(|_| drop(fs::rename(&aside, &self.destination)))?;
        fs::rename(&aside, &self.path)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = remove(&self.path);
    }
}

/// Removes a tree, even where its folders are read-only.
fn remove(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o700));
        let entries = fs::read_dir(&folder)?.flatten();
        folders.extend(
            entries.filter(|entry| entry.file_type().is_ok_and(|t| t.is_dir())).map(|e| e.path()),
        );
    }
    fs::remove_dir_all(path)
}
