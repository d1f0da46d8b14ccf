//! Renaming and removing whole trees.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

use crate::mounts::Mounts;
use crate::paths::folder_of;

/// Renames with the given flags, and returns false if the file system lacks them.
fn rename_with(from: &Path, to: &Path, flags: RenameFlags) -> io::Result<bool> {
    match renameat_with(CWD, from, CWD, to, flags) {
        Ok(()) => Ok(true),
        Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => Ok(false),
        Err(cause) => Err(cause.into()),
    }
}

/// Renames to a name that was free a moment ago.
pub(crate) fn rename_to_new(from: &Path, to: &Path) -> io::Result<()> {
    if rename_with(from, to, RenameFlags::NOREPLACE)? { Ok(()) } else { fs::rename(from, to) }
}

/// Swaps two names. A plain rename cannot replace a folder, or put one in a file's place.
pub(crate) fn exchange(new: &Path, old: &Path) -> io::Result<()> {
    if rename_with(new, old, RenameFlags::EXCHANGE)? {
        return Ok(());
    }
    let aside = new.with_extension("old");
    fs::rename(old, &aside)?;
    fs::rename(new, old).inspect_err(|_| drop(fs::rename(&aside, old)))?;
    fs::rename(&aside, new)
}

/// Lets the owner change a folder. A disk without modes refuses this, and does not need it.
fn make_writable(folder: &Path, found: &Metadata) {
    if found.is_dir() && found.mode() & 0o700 != 0o700 {
        let _ = fs::set_permissions(folder, Permissions::from_mode(found.mode() | 0o700));
    }
}

/// Moves an entry from one tree to another, even where their folders are read-only. The folder
/// that takes it keeps its mode and time.
pub(crate) fn move_entry(from: &Path, to: &Path, may_replace: bool) -> io::Result<()> {
    let source = folder_of(from);
    let target = folder_of(to);
    let entry = from.symlink_metadata()?;
    let target_before = target.metadata()?;
    make_writable(source, &source.metadata()?);
    make_writable(target, &target_before);
    // A folder that moves gets a new `..` entry, so it has to be writable itself.
    make_writable(from, &entry);
    if may_replace { fs::rename(from, to) } else { rename_to_new(from, to) }?;
    if entry.is_dir() {
        let _ = fs::set_permissions(to, entry.permissions());
    }
    let _ = File::open(target).and_then(|folder| folder.set_modified(target_before.modified()?));
    let _ = fs::set_permissions(target, target_before.permissions());
    Ok(())
}

/// Removes a file or a tree, even where its folders are read-only. If it holds a mount point,
/// nothing is removed.
pub(crate) fn remove_tree(path: &Path) -> io::Result<()> {
    if !path.symlink_metadata()?.is_dir() {
        return fs::remove_file(path);
    }
    let real = path.canonicalize()?;
    if let Some(mount) = Mounts::read().below(&real).next() {
        return Err(io::Error::other(format!("{} is a mount point", mount.point.display())));
    }
    // Each folder has to be made readable before it is listed, which `walkdir` does not allow.
    let mut folders = vec![path.to_owned()];
    while let Some(folder) = folders.pop() {
        let Ok(found) = folder.symlink_metadata() else { continue };
        make_writable(&folder, &found);
        let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
        let subfolders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        folders.extend(subfolders.map(|entry| entry.path()));
    }
    fs::remove_dir_all(path)
}
