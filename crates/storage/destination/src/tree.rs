//! Making files, folders and links, and going on past those that the disk cannot hold.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;
use veilram_error::{Error, Result, Skipped};
use veilram_system::files::{cannot, close};

use crate::attributes::FileAttributes;
use crate::paths::{folder_of, join};
use crate::pinned::Pinned;
use crate::signals::PARTIAL_COPIES;
use crate::sync::sync_tree;
use crate::update::{Comparison, Update};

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
    /// This is set if the top exists, and is brought up to date.
    pub(crate) update: Option<Update>,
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
        Self {
            top,
            shown,
            skipped: BTreeMap::new(),
            without_attributes: 0,
            is_in_place: false,
            update: None,
        }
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

    /// How many entries the disk gave other attributes than was asked for.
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

    /// Returns where an entry is now.
    fn path_of(&self, below: &Path) -> PathBuf {
        let path = join(&self.top, below);
        self.update.as_ref().map_or(&*path, |update| update.path_of(&path)).to_owned()
    }

    fn pin(&self, path: &Path) -> io::Result<Pinned> {
        self.update
            .as_ref()
            .map_or_else(|| Ok(Pinned::loose(path)), |update| update.anchor.pin(path))
    }

    /// Skips an entry whose folder was skipped. On a disk that ignores case, that folder's name may be
    /// another entry's, even a link's.
    fn skips(&mut self, below: &Path) -> bool {
        let skips =
            !self.skipped.is_empty() && below.ancestors().any(|above| self.is_skipped(above));
        if skips {
            self.skip(below, "its folder was left out");
        }
        skips
    }

    /// Returns whether an update finds this file there already. One that has to stay as it is counts as
    /// skipped.
    pub fn has_already(
        &mut self,
        below: &Path,
        attributes: &FileAttributes<'_>,
        size: u64,
    ) -> bool {
        if self.update.is_none() || self.skips(below) {
            return false;
        }
        let path = join(&self.top, below);
        match self.update.as_ref().map(|update| update.compare(&path, attributes, size)) {
            Some(Comparison::Same) => return true,
            Some(Comparison::Stays(cause)) => self.skip(below, cause),
            _ => {}
        }
        false
    }

    /// Skips a file if an update finds something under its name that has to stay, whatever its age.
    pub fn skip_if_guarded(&mut self, below: &Path) {
        let path = join(&self.top, below);
        if !self.skips(below)
            && let Some(cause) = self.update.as_ref().and_then(|update| update.obstacle(&path))
        {
            self.skip(below, cause);
        }
    }

    fn create<T>(
        &mut self,
        below: &Path,
        is_folder: bool,
        create: impl FnOnce(&Path, &mut Vec<PathBuf>) -> io::Result<T>,
    ) -> Result<Option<T>> {
        if self.skips(below) {
            return Ok(None);
        }
        let path = join(&self.top, below);
        let mut partial_copies = PARTIAL_COPIES.lock();
        let update = self.update.as_mut().filter(|_| !is_folder);
        let temporary = update.map(|update| update.begin(&path, &mut partial_copies));
        let pinned = self.pin(temporary.as_ref().unwrap_or(&path));
        let created = pinned.and_then(|pinned| create(&pinned.path, &mut partial_copies));
        drop(partial_copies);
        created.map(Some).or_else(|cause| {
            self.forget_update_of(below);
            self.skip_or_fail(below, cause).map(|()| None)
        })
    }

    fn forget_update_of(&mut self, below: &Path) {
        if let Some(update) = &mut self.update {
            update.cancel(&join(&self.top, below));
        }
    }

    /// Makes a folder, once, and after the folder that holds it. The umask applies to `mode`.
    pub fn create_folder(&mut self, below: &Path, mode: u32) -> Result<()> {
        let path = join(&self.top, below);
        if let Some(update) = &self.update
            && let Ok(found) = path.symlink_metadata()
        {
            match update.guard.check_outside(&path) {
                _ if !found.is_dir() => {
                    self.skip(below, "something that is no folder has its name")
                }
                Err(error) => self.skip(below, error.to_string()),
                Ok(()) => self
                    .create(below, true, |path, _| Update::reopen_folder(path, &found))
                    .map(drop)?,
            }
            return Ok(());
        }
        self.create(below, true, |path, _| DirBuilder::new().mode(mode).create(path)).map(drop)
    }

    /// Makes a symbolic link.
    pub fn create_link(&mut self, below: &Path, target: &Path) -> Result<()> {
        self.create(below, false, |path, _| std::os::unix::fs::symlink(target, path)).map(drop)
    }

    /// Makes a pipe, a socket's name or a device.
    pub fn create_special(&mut self, below: &Path, kind: FileType, device: u32) -> Result<()> {
        #[cfg(target_os = "linux")]
        let make = |path: &Path| {
            rustix::fs::mknodat(rustix::fs::CWD, path, kind, rustix::fs::Mode::RUSR, device.into())
        };
        // Other systems leave the entry out, as a disk does that has no such kind.
        #[cfg(not(target_os = "linux"))]
        let make = |_: &Path| Err::<(), _>((rustix::io::Errno::PERM, kind, device).0);
        self.create(below, false, |path, _| Ok(make(path)?)).map(drop)
    }

    /// Gives the entry `first` another name. A disk without hard links gets a copy with these attributes.
    pub fn create_hard_link(
        &mut self,
        below: &Path,
        first: &Path,
        attributes: &FileAttributes<'_>,
    ) -> Result<()> {
        if self.is_skipped(first) {
            self.skip(below, "it is another name of a file that was left out");
            return Ok(());
        }
        let first = self.pin(&self.path_of(first)).map_err(|cause| self.failure(first, cause))?;
        let first = &first.path;
        let is_linked = self.create(below, false, |path, _| match fs::hard_link(first, path) {
            Err(cause)
                if attributes.kind == FileType::RegularFile
                    && cause.kind() != io::ErrorKind::AlreadyExists =>
            {
                let mut copy =
                    File::options().write(true).create_new(true).mode(0o600).open(path)?;
                let unfollowed = OFlags::NOFOLLOW.bits() as i32;
                io::copy(
                    &mut File::options().read(true).custom_flags(unfollowed).open(first)?,
                    &mut copy,
                )
                .and_then(|_| close(copy))
                .map(|()| false)
            }
            linked => linked.map(|()| true),
        })?;
        if is_linked == Some(false) { self.set_attributes(below, attributes) } else { Ok(()) }
    }

    /// Makes an empty file, to be ended with [`Self::finish_file`]. `None` if it is skipped. The
    /// umask applies to `mode`.
    pub fn create_file(&mut self, below: &Path, mode: u32) -> Result<Option<File>> {
        let is_in_place = self.is_in_place;
        self.create(below, false, |path, unfinished| {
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
            fs::remove_file(self.path_of(below))
        };
        self.forget_update_of(below);
        self.forget_unfinished(below);
        removed.map_err(|cause| self.failure(below, cause))
    }

    fn forget_unfinished(&self, below: &Path) {
        if self.is_in_place {
            let path = join(&self.top, below);
            PARTIAL_COPIES.lock().retain(|unfinished| *unfinished != path);
        }
    }

    /// Sets attributes, as far as the disk keeps them. That finishes an entry.
    pub fn set_attributes(&mut self, below: &Path, attributes: &FileAttributes<'_>) -> Result<()> {
        if self.is_skipped(below) {
            return Ok(());
        }
        let failures = {
            let _no_signal = PARTIAL_COPIES.lock();
            self.pin(&self.path_of(below)).and_then(|pinned| attributes.apply(&pinned))
        };
        let failures = failures.map_err(|cause| self.failure(below, cause))?;
        self.without_attributes += u64::from(!failures.is_empty());
        // A disk that lacks the room for an extended attribute says that it is full.
        let is_refusal = |code| {
            use Errno as E;
            is_unsupported(code)
                || matches!(code, E::INVAL | E::OVERFLOW | E::RANGE | E::TOOBIG | E::NOSPC)
        };
        if let Some(cause) =
            failures.into_iter().find(|it| !Errno::from_io_error(it).is_some_and(is_refusal))
        {
            return Err(self.failure(below, cause));
        }
        let path = join(&self.top, below);
        match self.update.as_mut().is_some_and(|update| update.note_finished(&path)) {
            true => self.publish_files(),
            false => Ok(()),
        }
    }

    /// Gives the finished files of an update their names.
    pub fn publish_files(&mut self) -> Result<()> {
        let Some(update) = &mut self.update else { return Ok(()) };
        for (path, cause) in update.publish().map_err(cannot("write", &self.shown))? {
            let below = path.strip_prefix(&self.top).unwrap_or(&path).to_owned();
            self.skip_or_fail(&below, cause)?;
        }
        Ok(())
    }

    /// Makes all that was written durable.
    pub fn sync(&self) -> Result<()> {
        sync_tree(&self.top).map_err(cannot("write", &self.shown))
    }
}
