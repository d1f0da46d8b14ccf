//! A store in a folder of the local file system: each object and each log is a file.
//!
//! `blobs`, `logs` and `locking` implement the three traits. This file has what they share: the
//! checks for a second writer, and the wording of errors.

mod appender;
mod blobs;
mod conflict;
mod fair_lock;
mod file_lock;
mod files;
mod locking;
mod logs;
mod read_ahead;
mod spares;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::{Error, Result};
use veilram_system::files::sync_folder;
use veilram_system::owner;

use self::appender::{Appender, LogState};
use self::conflict::{Conflict, ConflictDetector, ROOT};
use self::file_lock::FileLock;
use self::files::{Files, is_absent};
use self::spares::Spares;

/// No root is as large as this.
const MAX_ROOT_SIZE: u64 = 1 << 20;

/// A [`Store`](crate::Store) on a local disk.
pub struct FolderStore {
    files: Files,
    appender: Arc<Mutex<Option<Appender>>>,
    /// Lock this after `appender`, never before.
    conflicts: Arc<Mutex<ConflictDetector>>,
    spares: Arc<Spares>,
    /// Every process holds this lock in shared mode for as long as it has the store open.
    presence: Mutex<Option<FileLock>>,
}

impl FolderStore {
    /// Returns the store in `root`, which stays there if the working folder changes. Nothing is
    /// touched yet.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        // This fails for a working folder that was deleted, and then so does every use.
        let root = std::path::absolute(&root).unwrap_or(root);
        Self {
            conflicts: Arc::new(Mutex::new(ConflictDetector::new(root.clone()))),
            spares: Arc::new(Spares::new(&root)),
            files: Files::new(root),
            appender: Arc::default(),
            presence: Mutex::default(),
        }
    }

    /// Like [`FolderStore::new`], but makes the folder durably if there is none.
    pub fn create(root: impl Into<PathBuf>) -> Result<Self> {
        let store = Self::new(root);
        let make = || {
            let root = store.files.root();
            let missing = root.ancestors().take_while(|folder| !folder.exists()).count();
            owner::create_folders(root, 0o777)?;
            root.ancestors().skip(1).take(missing).try_for_each(sync_folder)
        };
        make().map_err(store.failed("create", ""))?;
        Ok(store)
    }

    /// Words a failure to do something with `name`.
    fn failed<'a>(&'a self, verb: &'a str, name: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| {
            if matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) {
                self.spares.give_back();
            }
            // An object may be missing because another machine has merged it away.
            let conflict = is_absent(&cause).then(|| self.check_sole_writer(true).err());
            let cause = conflict.flatten().filter(is_conflict).unwrap_or(cause);
            if is_conflict(&cause) {
                return Error::other(cause.to_string()).with_source(cause);
            }
            let what = format!("cannot {verb} {}", self.files.path(name).display());
            match is_absent(&cause) {
                true => Error::not_found(format!("{what}: it is missing or cut short"))
                    .with_source(cause),
                false => Error::io(what, cause),
            }
        }
    }

    /// Fails if another machine has replaced the root since this process took the lock, or has left
    /// a conflict copy. The search for copies is made only now and then, unless `is_urgent`.
    fn check_sole_writer(&self, is_urgent: bool) -> io::Result<()> {
        let mut conflicts = self.conflicts.lock();
        conflicts.check_none_found()?;
        if !conflicts.is_watching() {
            return Ok(());
        }
        conflicts.scan(is_urgent)?;
        self.files.get(ROOT, MAX_ROOT_SIZE)?.map_or(Ok(()), |root| conflicts.check_root(&root))
    }

    /// Fails if somebody else has written to the open log. Otherwise it says whether all the log's
    /// entries are still there.
    fn check_open_log(&self, open: &Appender) -> io::Result<bool> {
        match open.state()? {
            LogState::Unchanged => Ok(true),
            LogState::Shortened => Ok(false),
            LogState::Rewritten => self.conflicts.lock().report(&open.name).map(|()| false),
        }
    }

    /// Looks for every sign of another machine, since what follows cannot be undone.
    fn check_before_destroying(&self) -> io::Result<()> {
        self.check_sole_writer(true)?;
        self.appender.lock().as_ref().map_or(Ok(()), |open| self.check_open_log(open).map(drop))
    }
}

fn is_conflict(cause: &io::Error) -> bool {
    cause.get_ref().is_some_and(|cause| cause.is::<Conflict>())
}
