//! The file layer on a vault.

use std::ops::Deref;
use std::sync::Arc;

use veilram_error::Result;
use veilram_vault::Vault;

use crate::commands::FileSystem;
use crate::mounted::{MountedFiles, Settings};
use crate::path::VaultPath;
use crate::salvage::{SalvageFolder, SalvageReport};
use crate::totals::Progress;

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
        self.vault.set_cache_size((settings.ram / 8).max(4 << 20));
        self.vault.warm_up()?;
        MountedFiles::new(&self.files, settings)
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
