//! Taking and releasing the lock of a folder store.

use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use parking_lot::Mutex;
use rustix::fs::Access;
use veilram_error::Result;

use super::appender::Appender;
use super::conflict::{ConflictDetector, ROOT};
use super::fair_lock::FairLock;
use super::file_lock::FileLock;
use super::spares::Spares;
use super::{FolderStore, MAX_ROOT_SIZE};
use crate::{Lockable, StoreLock};

/// The held lock. Before it is released, it closes the open log, stops watching for conflicts, and deletes
/// the spare files.
struct FolderLock {
    lock: FairLock,
    appender: Arc<Mutex<Option<Appender>>>,
    conflicts: Arc<Mutex<ConflictDetector>>,
    spares: Arc<Spares>,
}

impl StoreLock for FolderLock {
    fn is_wanted(&self) -> bool {
        self.lock.is_wanted()
    }
}

impl Drop for FolderLock {
    fn drop(&mut self) {
        // Every append that counts was synced, which would have shown a failed write.
        let _ = self.appender.lock().take().map(Appender::close);
        self.conflicts.lock().stop_watching();
        self.spares.reset(false);
    }
}

impl Lockable for FolderStore {
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        fs::metadata(self.files.root()).map_err(self.failed("open", ""))?;
        let lock = FairLock::acquire(self.files.root(), timeout)?;
        self.after_locking().map_err(self.failed("lock", ""))?;
        self.spares.reset(true);
        let appender = self.appender.clone();
        let conflicts = self.conflicts.clone();
        Ok(Box::new(FolderLock { lock, appender, conflicts, spares: self.spares.clone() }))
    }

    fn is_alone(&self) -> bool {
        self.presence.lock().as_ref().is_some_and(|lock| {
            let is_alone = lock.try_exclusive().unwrap_or(false);
            // A refused upgrade drops the shared lock too. Nobody can take it in between, since
            // only the holder of the store's lock tries.
            let _ = lock.try_shared();
            is_alone
        })
    }
}

impl FolderStore {
    /// Prepares the store for work, once the lock is held.
    fn after_locking(&self) -> io::Result<()> {
        let mut presence = self.presence.lock();
        if presence.is_none() {
            let file = self.files.path("lock/presence.lock");
            let lock = FileLock::open(&self.files.path("lock/presence"), file)?;
            *presence = (lock.exists() && lock.try_shared()?).then_some(lock);
        }
        // Others may have replaced any file since this process last held the lock.
        self.files.evict_all();
        *self.appender.lock() = None;
        // A read-only folder can come to no harm, and has to open so that it can be salvaged.
        if rustix::fs::access(self.files.root(), Access::WRITE_OK).is_err() {
            return Ok(());
        }
        let root = self.files.get(ROOT, MAX_ROOT_SIZE)?;
        self.conflicts.lock().start_watching(root.as_deref())
    }
}
