//! Making files that belong to the owner of their folder.
//!
//! What root writes into another user's vault, library, table or state folder, as under `sudo`, has
//! to stay usable for that user. Only what was just made is given away, and by its descriptor, so
//! that a link which the user has planted cannot win them any other file.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Mutex;

pub use rustix::fs::OFlags;
use rustix::fs::{Gid, Mode, RawMode, Uid, fchown, fstat, mkdirat, openat};
use rustix::io::Errno;

/// This is held from the making of a folder until it is given away. Another thread would otherwise
/// take that folder for one of root's, and keep what it makes in there.
static HANDING_OVER: Mutex<()> = Mutex::new(());

/// If this process is root and the folder of `path` belongs to another user, opens that folder and
/// returns it with the file's name.
fn foreign_folder(path: &Path) -> io::Result<Option<(OwnedFd, &OsStr)>> {
    let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else { return Ok(None) };
    let folder = if parent == "" { Path::new(".") } else { parent };
    if !rustix::process::geteuid().is_root() {
        return Ok(None);
    }
    let _no_folder_is_half_made = HANDING_OVER.lock();
    if folder.metadata()?.uid() == 0 {
        return Ok(None);
    }
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(Some((rustix::fs::open(folder, flags, Mode::empty())?, name)))
}

fn give_away(made: &OwnedFd, folder: &OwnedFd) -> io::Result<()> {
    let owner = fstat(folder)?;
    match fchown(made, Some(Uid::from_raw(owner.st_uid)), Some(Gid::from_raw(owner.st_gid))) {
        // The disk has no owners, or keeps root from changing them.
        Ok(()) | Err(Errno::PERM | Errno::NOTSUP | Errno::NOSYS | Errno::INVAL) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}

/// Opens a file, which is made with this mode if it is missing.
pub fn create_file(path: &Path, flags: OFlags, mode: u32) -> io::Result<File> {
    let flags = flags | OFlags::CREATE | OFlags::CLOEXEC;
    let mode = Mode::from_raw_mode(mode as RawMode);
    let Some((folder, name)) = foreign_folder(path)? else {
        return Ok(rustix::fs::open(path, flags, mode)?.into());
    };
    match openat(&folder, name, flags | OFlags::EXCL, mode) {
        Ok(file) => give_away(&file, &folder).map(|()| file.into()),
        Err(Errno::EXIST) => Ok(openat(&folder, name, flags | OFlags::NOFOLLOW, mode)?.into()),
        Err(cause) => Err(cause.into()),
    }
}

/// Makes a folder and those above it with this mode, as far as they are missing.
pub fn create_folders(path: &Path, mode: u32) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|up| *up != "" && !up.is_dir()).collect();
    for path in missing.into_iter().rev() {
        match create_folder(path, Mode::from_raw_mode(mode as RawMode)) {
            Err(_) if path.is_dir() => {}
            made => made?,
        }
    }
    Ok(())
}

fn create_folder(path: &Path, mode: Mode) -> io::Result<()> {
    let Some((folder, name)) = foreign_folder(path)? else {
        return Ok(rustix::fs::mkdir(path, mode)?);
    };
    let _handing_over = HANDING_OVER.lock();
    mkdirat(&folder, name, mode)?;
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let made = openat(&folder, name, flags, Mode::empty())?;
    // The user could have renamed one of root's folders to that name meanwhile, so the folder is
    // given away only if it has no entries but `.` and `..`.
    let mut entries = rustix::fs::Dir::read_from(&made)?;
    if entries.nth(2).is_none() { give_away(&made, &folder) } else { Ok(()) }
}
