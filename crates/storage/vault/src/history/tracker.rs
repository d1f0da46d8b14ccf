//! Keeping the latest head that this instance has seen, in memory and on this machine's disk.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use veilram_error::{Error, Result};

use super::head::Head;
use super::store::HeadStore;
use crate::keys::RosterMark;
use crate::names::VaultId;
use crate::numbers::EntryNumber;

/// The proof that this machine's disk holds a head, which every probe needs.
///
/// If the storage could drop a registration unnoticed, another query could get its number. The
/// probes in which the two queries differ would then be the real ones.
#[derive(Clone, Copy)]
pub(crate) struct DurableHead(EntryNumber);

impl DurableHead {
    pub fn covers(self, entry: EntryNumber) -> bool {
        entry <= self.0
    }
}

pub(crate) struct HeadTracker {
    store: Arc<dyn HeadStore>,
    vault: VaultId,
    /// This is kept beside the store, into which another process may put the head of another fork.
    last: Mutex<Option<Head>>,
    /// The last log entry that the durable head is known to cover.
    durable_entry: AtomicU64,
    /// Lets one sync of the head serve all the threads that wait for it.
    confirming: Mutex<()>,
}

impl HeadTracker {
    pub fn new(store: Arc<dyn HeadStore>, vault: VaultId) -> Self {
        Self {
            store,
            vault,
            last: Mutex::default(),
            durable_entry: AtomicU64::default(),
            confirming: Mutex::default(),
        }
    }

    /// The latest head that this instance has seen.
    pub fn of_instance(&self) -> Option<Head> {
        *self.last.lock()
    }

    /// The latest head that any process of this machine has seen.
    pub fn of_machine(&self) -> Result<Option<Head>> {
        self.store.recall(&self.vault)
    }

    /// Keeps a head that is durable in the vault. A power cut may bring back an earlier one.
    pub fn remember(&self, head: Head) -> Result<()> {
        self.advance(head);
        self.store.remember(&self.vault, head, false)
    }

    pub fn remember_durably(&self, head: Head) -> Result<DurableHead> {
        self.advance(head);
        self.store.remember(&self.vault, head, true)?;
        self.durable_entry.fetch_max(head.entry.0, SeqCst);
        Ok(DurableHead(head.entry))
    }

    fn advance(&self, head: Head) {
        let mut last = self.last.lock();
        *last = Some(head.latest(*last));
    }

    /// Makes the head durable as far as this instance has seen the log. Until then, storage that
    /// waits for a power cut of this machine could drop the last result unnoticed.
    pub fn confirm(&self) -> Result<()> {
        let wanted = self.of_instance().unwrap_or_default().entry;
        let _only_sync = self.confirming.lock();
        if self.durable_entry.load(SeqCst) < wanted.0 {
            self.remember_durably(self.of_instance().unwrap_or_default()).map_err(after_result)?;
        }
        Ok(())
    }

    /// The latest roster that any process of this machine has seen.
    pub fn roster(&self) -> Result<Option<RosterMark>> {
        self.store.roster(&self.vault)
    }

    pub fn remember_roster(&self, mark: RosterMark) -> Result<()> {
        match self.roster()? {
            Some(known) if known.changes >= mark.changes => Ok(()),
            _ => self.store.set_roster(&self.vault, Some(mark)),
        }
    }

    /// Replaces whatever was known, because the user has accepted a rollback.
    pub fn reset(&self, head: Head, roster: Option<RosterMark>) -> Result<()> {
        self.store.set_roster(&self.vault, roster)?;
        *self.last.lock() = Some(head);
        self.store.reset(&self.vault, head)?;
        self.durable_entry.store(head.entry.0, SeqCst);
        Ok(())
    }
}

/// Wraps a failure to keep the head once a result is in the log. Callers repeat a change that was
/// refused for want of room, so this must not look like one, even if the state folder is full.
pub(crate) fn after_result(error: Error) -> Error {
    Error::other(format!("{error}; any change that was under way has been made")).with_source(error)
}
