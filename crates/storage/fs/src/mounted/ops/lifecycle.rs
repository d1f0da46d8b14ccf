//! Starting and ending a mount.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use veilram_error::{ErrorKind, Result};

use crate::attempt::{Fault, Outcome};
use crate::commands::FileSystem;
use crate::mounted::interface::Settings;
use crate::mounted::state::MountedFiles;
use crate::store::Usage;

impl MountedFiles {
    /// Opens the files for a mount.
    pub fn new(files: &FileSystem, settings: Settings) -> Result<Self> {
        if !settings.is_read_only {
            files.check_writable()?;
        }
        let mounted = Self::assemble(files.volume.with_pad(settings.is_padded), settings)?;
        mounted.refresh()?;
        // The private folder is made now, so that even in a store that fills up later a file can be
        // locked, and removed while it is open.
        match (!settings.is_read_only).then(|| mounted.private_folder()) {
            Some(Err(Fault::Failed(error))) if error.kind() != ErrorKind::Full => Err(error),
            _ => Ok(mounted),
        }
    }

    /// Returns the bytes in a block.
    pub fn block_size(&self) -> u64 {
        self.limits.block_size
    }

    /// Returns how full the store will be once all that waits is written.
    pub fn usage(&self) -> Result<Usage> {
        self.refresh_if_old()?;
        let Usage { used, capacity, nominal } = self.volume.store.usage()?;
        let nominal =
            self.volume.store.room_to_grow().map_or(nominal, |room| capacity.min(used + room));
        Ok(Usage {
            used: nominal.min(used + self.unwritten_blocks.load(Relaxed)),
            capacity,
            nominal,
        })
    }

    /// Frees what was removed, if anything was.
    pub fn collect_garbage(&self) -> Result<()> {
        match !self.settings.is_read_only && self.has_garbage.swap(false, Relaxed) {
            true => self.volume.sweep().inspect_err(|_| self.has_garbage.store(true, Relaxed)),
            false => Ok(()),
        }
    }

    /// Makes all durable, releases all locks, frees the files that were open without a name, and
    /// fills the last burst up.
    pub fn close(&self) -> Outcome<()> {
        self.flush_older_than(Duration::ZERO)?;
        self.release_private_folder()?;
        self.collect_garbage()?;
        Ok(self.pad_now()?)
    }
}
