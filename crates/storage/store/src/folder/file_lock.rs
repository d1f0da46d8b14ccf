//! A lock that holds on this machine, and across machines where the file system allows it.
//!
//! It has two parts. The lock on a folder needs no write, so it works on a read-only or full disk,
//! but an NFS client keeps it to itself. The lock on a regular file that is open for writing goes
//! to the NFS or SMB server.

use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{Mode, OFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::Errno;
use veilram_system::owner;

/// What a file system answers if it has no locks, such as NFS without its lock service.
const NO_LOCKS: [Errno; 3] = [Errno::NOLCK, Errno::NOSYS, Errno::OPNOTSUPP];
/// The errors which say that a lock's folder or file cannot be made or written here.
const CANNOT_WRITE: [Errno; 9] = [
    Errno::ROFS,
    Errno::ACCESS,
    Errno::PERM,
    Errno::NOSPC,
    Errno::DQUOT,
    Errno::EXIST,
    Errno::NOTDIR,
    Errno::ISDIR,
    Errno::LOOP,
];

pub(crate) struct FileLock {
    folder: Option<File>,
    file: Option<File>,
    file_path: PathBuf,
    process: u32,
}

fn is_among(cause: &io::Error, codes: &[Errno]) -> bool {
    Errno::from_io_error(cause).is_some_and(|code| codes.contains(&code))
}

/// Opens a part of a lock. If it is missing, this first makes the folder that it needs.
fn open_part(path: &Path, flags: OFlags, needs: &Path) -> io::Result<Option<File>> {
    let open = || match flags.contains(OFlags::CREATE) {
        true => owner::create_file(path, flags, 0o666),
        false => Ok(rustix::fs::open(path, flags | OFlags::CLOEXEC, Mode::empty())?.into()),
    };
    let opened = match open() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
            owner::create_folders(needs, 0o777).and_then(|()| open())
        }
        opened => opened,
    };
    match opened {
        Err(cause) if is_among(&cause, &CANNOT_WRITE) => Ok(None),
        opened => opened.map(Some),
    }
}

impl FileLock {
    /// Opens the lock without taking it. A part that cannot be made, as on a read-only disk, is
    /// left out.
    pub fn open(folder: &Path, file: PathBuf) -> io::Result<Self> {
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        Ok(Self {
            folder: open_part(folder, OFlags::DIRECTORY, folder)?,
            file: open_part(&file, flags, file.parent().unwrap_or(folder))?,
            file_path: file,
            process: std::process::id(),
        })
    }

    fn parts(&self) -> impl Iterator<Item = &File> {
        self.folder.iter().chain(&self.file)
    }

    /// Whether there is anything to lock.
    pub fn exists(&self) -> bool {
        self.parts().next().is_some()
    }

    /// Takes the lock for this holder alone, and says whether it did. If not, nothing is held.
    pub fn try_exclusive(&self) -> io::Result<bool> {
        self.try_with(File::try_lock)
    }

    /// Like [`Self::try_exclusive`], but others may hold it in this way too.
    pub fn try_shared(&self) -> io::Result<bool> {
        self.try_with(File::try_lock_shared)
    }

    fn try_with(&self, lock: fn(&File) -> Result<(), TryLockError>) -> io::Result<bool> {
        let mut locked = self.folder.as_ref().map_or(Ok(()), lock);
        if let (Ok(()), Some(file)) = (&locked, &self.file) {
            locked = match lock(file) {
                Err(TryLockError::Error(cause)) if is_among(&cause, &NO_LOCKS) => Ok(()),
                locked => locked,
            };
        }
        match locked.inspect_err(|_| self.unlock()) {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(cause)) => Err(cause),
        }
    }

    pub fn unlock(&self) {
        for part in self.parts() {
            // If this fails, closing the file unlocks it.
            let _ = part.unlock();
        }
    }

    /// Sets the lock's time of modification to now.
    pub fn touch(&self) {
        let now = Timespec { tv_sec: 0, tv_nsec: UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        for part in self.parts() {
            // A failure here is harmless: at worst a waiter times out with a message.
            let _ = rustix::fs::futimens(part, &times);
        }
    }

    /// Returns when each part was last touched.
    pub fn touched(&self) -> [Option<SystemTime>; 2] {
        let time = |part: &File| part.metadata().ok()?.modified().ok();
        // An NFS client asks the server for a file's times when the file is opened.
        let flags = OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        let reopened = rustix::fs::open(&self.file_path, flags, Mode::empty()).map(File::from);
        [self.folder.as_ref().and_then(time), reopened.ok().as_ref().and_then(time)]
    }
}

impl Drop for FileLock {
    /// A forked child shares the open files, and with them the lock. So closing them would leave
    /// the lock to the child, and the child's unlocking would take it from the parent.
    fn drop(&mut self) {
        if self.process == std::process::id() {
            self.unlock();
        }
    }
}
