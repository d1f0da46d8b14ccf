//! The file layer on a vault.

use std::ops::Deref;
use std::sync::Arc;

use veilram_error::Result;
use veilram_vault::Vault;

use crate::commands::FileSystem;
use crate::mounted::{MountedFiles, Settings};
use crate::path::VaultPath;
use crate::salvage::{SalvageFolder, SalvageReport};
use crate::store::{Pace, SteadyRate, SteadyStore};
use crate::totals::Progress;

/// Under a steady mount, a vault that grows has room for so many bytes and half its data more.
const STEADY_ROOM: u64 = 256 << 20;

/// A vault with its files. The operations on files are those of [`FileSystem`], which it
/// dereferences to, and it adds those that need more of a vault than a block store offers.
#[derive(Clone)]
pub struct VaultFiles {
    vault: Arc<Vault>,
    files: FileSystem,
}

impl VaultFiles {
    /// A vault without files is an empty file system. Its operations are padded.
    pub fn new(vault: Vault) -> Self {
        let vault = Arc::new(vault);
        Self { files: FileSystem::new(vault.clone()), vault }
    }

    /// Returns another handle on the same files, whose operations are padded or not.
    pub fn with_pad(&self, is_padded: bool) -> Self {
        Self { vault: self.vault.clone(), files: self.files.with_pad(is_padded) }
    }

    /// See [`FileSystem::at_snapshot`].
    pub fn at_snapshot(&self, name: &str, path: &VaultPath) -> Result<Self> {
        Ok(Self { vault: self.vault.clone(), files: self.files.at_snapshot(name, path)? })
    }

    /// Returns the vault that holds the blocks.
    pub fn vault(&self) -> &Vault {
        &self.vault
    }

    /// Verifies the vault, gives it a cache for inodes and pages, and opens it for a mount.
    pub fn mount(&self, settings: Settings) -> Result<MountedFiles> {
        self.prepare_mount(settings)?;
        MountedFiles::new(&self.files, settings)
    }

    /// Like [`VaultFiles::mount`], for a mount that makes accesses at one rate. The caller has to keep
    /// [`SteadyStore::fill`] running, and must not use the vault in any other way.
    ///
    /// A vault that grows takes a step now, and none afterwards.
    pub fn mount_steadily(
        &self,
        settings: Settings,
        rate: SteadyRate,
    ) -> Result<(MountedFiles, Arc<SteadyStore>)> {
        let block_size = self.store().block_size();
        if !settings.is_read_only {
            let (used, most) = self.vault().usage()?;
            self.vault.make_room((used / 2 + STEADY_ROOM / block_size).min(most - used))?;
        }
        self.mount_at_pace(settings, Pace::new(rate, block_size))
    }

    pub(crate) fn mount_at_pace(
        &self,
        settings: Settings,
        pace: Pace,
    ) -> Result<(MountedFiles, Arc<SteadyStore>)> {
        self.prepare_mount(settings)?;
        let store = Arc::new(SteadyStore::new(self.vault.clone(), pace)?);
        // Every turn is filled up anyway, so classes of size would only cost time.
        let settings = Settings { is_padded: false, ..settings };
        Ok((MountedFiles::new(&self.files.through(store.clone()), settings)?, store))
    }

    fn prepare_mount(&self, settings: Settings) -> Result<()> {
        self.vault.set_cache_size((settings.ram / 8).max(4 << 20));
        self.vault.warm_up()
    }

    /// Copies the whole tree out, or a snapshot. If the vault `is_damaged`, files that no folder names any more
    /// go to a folder `lost+found`, and so do those that may mix versions.
    pub fn salvage(
        &self,
        destination: &SalvageFolder,
        is_damaged: bool,
        snapshot: Option<&str>,
        progress: Progress<'_>,
    ) -> Result<SalvageReport> {
        destination.fill_from(&self.vault, is_damaged, snapshot, progress)
    }
}

impl Deref for VaultFiles {
    type Target = FileSystem;

    fn deref(&self) -> &FileSystem {
        &self.files
    }
}
