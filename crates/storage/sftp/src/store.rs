//! Opening a store, making its folder, and taking its lock.

use std::sync::Arc;
use std::time::Duration;

use veilram_error::Result;
use veilram_store::{Lockable, StoreLock};

use crate::client::{Client, Dial};
use crate::failure::if_present;
use crate::folder::folders_above;
use crate::location::SftpLocation;
use crate::lock::{HeldLock, Presence, take_token};
use crate::ssh::{self, Channel};

/// A [`Store`](veilram_store::Store) in a folder on an SFTP server.
pub struct SftpStore {
    pub(crate) client: Arc<Client>,
    presence: Presence,
}

impl SftpStore {
    /// Returns the store at `location`. Nothing is sent yet. A connection that is silent for
    /// `timeout` counts as cut, and new ones are tried for as long again.
    pub fn new(location: SftpLocation, timeout: Duration) -> Result<Self> {
        let to = location.clone();
        Self::over(location, timeout, Box::new(move || Channel::open(ssh::command(&to))))
    }

    /// Like [`SftpStore::new`], but makes the folder durably if there is none.
    pub fn create(location: SftpLocation, timeout: Duration) -> Result<Self> {
        let store = Self::new(location, timeout)?;
        store.make_folder()?;
        Ok(store)
    }

    pub(crate) fn over(location: SftpLocation, timeout: Duration, dial: Dial) -> Result<Self> {
        let client = Arc::new(Client::new(location, timeout, dial)?);
        Ok(Self { presence: Presence::new(client.clone()), client })
    }

    pub(crate) fn make_folder(&self) -> Result<()> {
        let root = self.client.location.folder();
        let above = folders_above(&root).skip(1).map(|path| format!("{path}/"));
        let paths: Vec<_> = above.chain([root.clone()]).collect();
        // This outlasts a cut, after which the new folders are there but may not be durable.
        let mut first_new = paths.len();
        let made = self.client.persist(None, |folder| {
            while first_new > 1
                && if_present(folder.connection().stat(&paths[first_new - 1]).wait())?.is_none()
            {
                first_new -= 1;
            }
            paths[first_new..].iter().try_for_each(|path| folder.ensure_folder(path))?;
            folder.sync_paths(&paths[first_new - 1..paths.len() - 1])
        });
        self.client.worded("create", "", made)
    }
}

impl Lockable for SftpStore {
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        let token = take_token(&self.client, timeout)?;
        let lock = HeldLock::start(self.client.clone(), token)?;
        self.client.worded("lock", "", self.presence.announce())?;
        Ok(Box::new(lock))
    }

    fn is_alone(&self) -> bool {
        self.presence.is_alone()
    }
}
