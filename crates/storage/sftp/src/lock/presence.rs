//! Knowing who has the store open, whether or not they hold the lock just now.
//!
//! Each leaves a file from its first turn at the lock until it closes the store. The file of a process
//! that died on another machine stays. That errs on the safe side: the leases of the dead are then
//! left to expire, as they are in a bucket.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::owner;
use crate::client::Client;
use crate::failure::{Attempt, was_done};
use crate::folder::Folder;
use crate::protocol::Access;

const PRESENT: &str = "lock/sftp-present";

pub(crate) struct Presence {
    client: Arc<Client>,
    name: String,
    is_announced: AtomicBool,
}

impl Presence {
    pub fn new(client: Arc<Client>) -> Self {
        Self {
            name: owner::new_name(&client.entropy),
            client,
            is_announced: AtomicBool::new(false),
        }
    }

    fn file(&self) -> String {
        format!("{PRESENT}/{}", self.name)
    }

    pub fn announce(&self) -> Attempt<()> {
        if !self.is_announced.load(SeqCst) {
            let file = self.file();
            self.client.run(|folder| {
                folder.with_folders(&file, || folder.open(&file, Access::WriteOrCreate))?;
                living(folder)
            })?;
            self.is_announced.store(true, SeqCst);
        }
        Ok(())
    }

    pub fn is_alone(&self) -> bool {
        self.client.run(living).is_ok_and(|names| names == [self.name.as_str()])
    }
}

/// Removes the files of those who are known to be dead, and returns the other names.
fn living(folder: &Folder) -> Attempt<Vec<String>> {
    let names = folder.list(PRESENT)?.into_iter();
    let (dead, living): (Vec<_>, _) = names.partition(|name| owner::is_dead(name));
    for name in dead {
        was_done(folder.connection().remove(&folder.path(&format!("{PRESENT}/{name}"))).wait())?;
    }
    Ok(living)
}

impl Drop for Presence {
    fn drop(&mut self) {
        if self.is_announced.load(SeqCst) && self.client.live_link().is_some() {
            let leave = |to: &Folder| to.connection().remove(&to.path(&self.file())).wait();
            // A file that stays behind only makes others wait for leases to expire.
            let _ = self.client.attempt(None, leave);
        }
    }
}
