//! The record of the store's folders that this library made.
//!
//! A store may also hold another library or somebody's files, and its listing cannot be trusted.
//! So a folder is recorded in the private folder before it is written, and no other is deleted.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use veilram_error::Result;
use veilram_store::BlobStore;
use veilram_system::files::{cannot, names_in, remove_if_there, replace, sync_parent};

use crate::format::FolderId;

/// The library's own folders below one folder of the store.
pub(crate) struct OwnedFolders {
    /// The local folder that holds an empty file `PARENT-ID` for each.
    records: PathBuf,
    /// The store's folder that they lie in.
    parent: &'static str,
}

impl OwnedFolders {
    /// The records lie below the local folder `home`.
    pub fn new(home: &Path, parent: &'static str) -> Self {
        Self { records: home.join("owned"), parent }
    }

    fn record(&self, id: FolderId) -> PathBuf {
        self.records.join(format!("{}-{id}", self.parent))
    }

    /// Records a folder durably, and returns its name in the store.
    pub fn claim(&self, id: FolderId) -> Result<String> {
        veilram_system::owner::create_folders(&self.records, 0o777)
            .and_then(|()| sync_parent(&self.records))
            .map_err(cannot("create", &self.records))?;
        replace(self.record(id), "")?;
        Ok(format!("{}/{id}", self.parent))
    }

    /// Deletes a folder that was claimed, and then its record.
    pub fn delete(&self, store: &dyn BlobStore, id: FolderId) -> Result<()> {
        store.delete(&format!("{}/{id}", self.parent))?;
        remove_if_there(&self.record(id)).map(drop)
    }

    /// Deletes every recorded folder but those that are `kept`.
    pub fn delete_all_but(
        &self,
        store: &dyn BlobStore,
        kept: impl IntoIterator<Item = FolderId>,
    ) -> Result<()> {
        let kept: HashSet<_> = kept.into_iter().collect();
        for name in names_in(&self.records)? {
            if let Some((parent, id)) = name.split_once('-')
                && parent == self.parent
                && let Some(id) = FolderId::parse(id)
                && !kept.contains(&id)
            {
                self.delete(store, id)?;
            }
        }
        Ok(())
    }
}
