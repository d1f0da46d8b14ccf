//! Making files, folders and links, and going on past those that the disk cannot hold.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};
use rustix::io::Errno;
use veilram_error::{Error, Result, Skipped};
use veilram_system::files::{cannot, close, sync_folder};

use crate::paths::{folder_of, join};
use crate::signals::PARTIAL_COPIES;

const FUSE_MAGIC: u32 = 0x6573_5546;

/// Writes a tree. Each method takes a path below the top, which is empty for the top itself.
///
/// An entry that the disk cannot hold is noted as skipped. Any other failure, such as a full disk,
/// is an error, and so is every failure of the top.
pub struct TreeWriter {
    pub(crate) top: PathBuf,
    /// What messages call the top.
    shown: PathBuf,
    pub(crate) skipped: BTreeMap<PathBuf, String>,
    without_attributes: u64,
    /// Whether the top has its final name already.
    is_in_place: bool,
}

/// Says why the disk cannot hold an entry, if that is what `cause` means.
fn unfit(cause: &io::Error) -> Option<&'static str> {
    let Some(code) = Errno::from_io_error(cause) else {
        return (cause.kind() == io::ErrorKind::InvalidInput).then_some("it holds a NUL byte");
    };
    match code {
        Errno::NAMETOOLONG => Some("its name is too long for this disk"),
        Errno::EXIST => Some("this disk takes its name for that of another entry"),
        Errno::FBIG => Some("it is too large for this disk"),
        Errno::MLINK => Some("this disk allows no more folders there"),
        // exfat-fuse and SMB answer a forbidden letter with ENOENT.
        Errno::INVAL | Errno::ILSEQ | Errno::NOENT => Some("this disk does not allow its name"),
        _ => is_unsupported(code).then_some("this disk cannot hold such an entry"),
    }
}

fn is_unsupported(code: Errno) -> bool {
    matches!(code, Errno::PERM | Errno::ACCESS | Errno::NOTSUP | Errno::NOSYS)
}

impl TreeWriter {
    /// Writes straight into a folder that exists.
    pub fn in_folder(folder: &Path) -> Self {
        Self { is_in_place: true, ..Self::new(folder.join("."), folder.to_owned()) }
    }

    pub(crate) fn new(top: PathBuf, shown: PathBuf) -> Self {
        Self { top, shown, skipped: BTreeMap::new(), without_attributes: 0, is_in_place: false }
    }

    /// Returns the error for a failure to write an entry.
    pub fn failure(&self, below: &Path, cause: io::Error) -> Error {
        cannot("write", &join(&self.shown, below))(cause)
    }

    /// Notes an entry as left out.
    pub fn skip(&mut self, below: &Path, cause: impl Into<String>) {
        self.skipped.entry(below.to_owned()).or_insert_with(|| cause.into());
    }

    /// Whether an entry was left out.
    pub fn is_skipped(&self, below: &Path) -> bool {
        self.skipped.contains_key(below)
    }

    /// Returns what was left out, sorted by the paths below the top.
    pub fn skipped(&self) -> Vec<Skipped> {
        let entry = |(path, cause): (&PathBuf, &String)| Skipped {
            path: path.clone(),
            cause: cause.clone(),
        };
        self.skipped.iter().map(entry).collect()
    }

    /// How many entries the disk gave another mode or time than was asked for.
    pub fn without_attributes(&self) -> u64 {
        self.without_attributes
    }

    fn skip_or_fail(&mut self, below: &Path, cause: io::Error) -> Result<()> {
        // If the folder is gone, somebody has removed the copy, and the name is not at fault.
        let is_removed =
            cause.kind() == io::ErrorKind::NotFound && !folder_of(&join(&self.top, below)).is_dir();
        match unfit(&cause).filter(|_| !is_removed && !below.as_os_str().is_empty()) {
            Some(why) => self.skip(below, format!("{why}: {cause}")),
            None => return Err(self.failure(below, cause)),
        }
        Ok(())
    }

    fn create<T>(
        &mut self,
        below: &Path,
        create: impl FnOnce(&Path, &mut Vec<PathBuf>) -> io::Result<T>,
    ) -> Result<Option<T>> {
        // Nothing is made below a folder that was skipped. On a disk that ignores case, that
        // folder's name may be another entry's, even a link's.
        if below.ancestors().any(|above| self.is_skipped(above)) {
            self.skip(below, "its folder was left out");
            return Ok(None);
        }
        let created = create(&join(&self.top, below), &mut PARTIAL_COPIES.lock());
        created.map(Some).or_else(|cause| self.skip_or_fail(below, cause).map(|()| None))
    }

    /// Makes a folder, once, and after the folder that holds it. The umask applies to `mode`.
    pub fn create_folder(&mut self, below: &Path, mode: u32) -> Result<()> {
        self.create(below, |path, _| DirBuilder::new().mode(mode).create(path)).map(drop)
    }

    /// Makes a symbolic link.
    pub fn create_link(&mut self, below: &Path, target: &Path) -> Result<()> {
        self.create(below, |path, _| std::os::unix::fs::symlink(target, path)).map(drop)
    }

    /// Makes an empty file, to be ended with [`Self::finish_file`]. `None` if it is skipped. The
    /// umask applies to `mode`.
    pub fn create_file(&mut self, below: &Path, mode: u32) -> Result<Option<File>> {
        let is_in_place = self.is_in_place;
        self.create(below, |path, unfinished| {
            let file = File::options().write(true).create_new(true).mode(mode).open(path)?;
            // A salvage writes under the final names, where a signal must leave no part of a file.
            if is_in_place {
                unfinished.push(path.to_owned());
            }
            Ok(file)
        })
    }

    /// Closes a file. If that or the writing failed, the file is removed, and it is skipped if it
    /// was too large for the disk.
    pub fn finish_file(&mut self, below: &Path, file: File, written: io::Result<()>) -> Result<()> {
        let closed = close(file);
        let Err(cause) = written.and(closed) else {
            self.forget_unfinished(below);
            return Ok(());
        };
        let removed = self.remove_file(below);
        match cause.kind() {
            io::ErrorKind::FileTooLarge => removed.and_then(|()| self.skip_or_fail(below, cause)),
            _ => Err(self.failure(below, cause)),
        }
    }

    /// Removes a file that [`Self::create_file`] made.
    pub fn remove_file(&mut self, below: &Path) -> Result<()> {
        let removed = {
            let _no_signal = PARTIAL_COPIES.lock();
            fs::remove_file(join(&self.top, below))
        };
        self.forget_unfinished(below);
        removed.map_err(|cause| self.failure(below, cause))
    }

    fn forget_unfinished(&self, below: &Path) {
        if self.is_in_place {
            let path = join(&self.top, below);
            PARTIAL_COPIES.lock().retain(|unfinished| *unfinished != path);
        }
    }

    /// Sets the time of modification, and the mode if one is given, as far as the disk keeps them.
    pub fn set_attributes(
        &mut self,
        below: &Path,
        (seconds, nanoseconds): (i64, u32),
        mode: Option<u32>,
    ) -> Result<()> {
        if self.is_skipped(below) {
            return Ok(());
        }
        let _no_signal = PARTIAL_COPIES.lock();
        let path = join(&self.top, below);
        let time = Timespec { tv_sec: seconds, tv_nsec: nanoseconds.into() };
        let times = Timestamps { last_access: time, last_modification: time };
        let outcomes = [
            rustix::fs::utimensat(CWD, &path, &times, AtFlags::SYMLINK_NOFOLLOW)
                .map_err(Into::into),
            mode.map_or(Ok(()), |mode| fs::set_permissions(&path, Permissions::from_mode(mode))),
        ];
        self.without_attributes += u64::from(outcomes.iter().any(io::Result::is_err));
        let is_refusal = |code| {
            is_unsupported(code) || matches!(code, Errno::INVAL | Errno::OVERFLOW | Errno::RANGE)
        };
        let mut causes = outcomes.into_iter().filter_map(io::Result::err);
        match causes.find(|cause| !Errno::from_io_error(cause).is_some_and(is_refusal)) {
            Some(cause) => Err(self.failure(below, cause)),
            None => Ok(()),
        }
    }

    /// Makes all that was written durable.
    pub fn sync(&self) -> Result<()> {
        sync_tree(&self.top).map_err(cannot("write", &self.shown))
    }
}

/// Makes a file or a tree durable. For a tree, one sync of its file system is far quicker than one
/// of each file.
fn sync_tree(top: &Path) -> io::Result<()> {
    let found = top.symlink_metadata()?;
    if found.is_symlink() {
        return Ok(());
    }
    match File::open(top) {
        Ok(file) if found.is_file() => file.sync_all(),
        // A sync of the whole file system never reaches one that FUSE serves.
        Ok(folder) if rustix::fs::fstatfs(&folder)?.f_type as u32 == FUSE_MAGIC => {
            fs::read_dir(top)?.try_for_each(|entry| sync_tree(&entry?.path()))?;
            sync_folder(top)
        }
        Ok(folder) => Ok(rustix::fs::syncfs(folder)?),
        // The entry's mode may forbid opening it, and then only a sync of everything helps.
        Err(_) => {
            rustix::fs::sync();
            Ok(())
        }
    }
}
