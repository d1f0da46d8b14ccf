//! The record of the store's folders that this library made.
//!
//! A store may also hold another library or somebody's files, and its listing cannot be trusted.
//! So a folder is recorded in the private folder before it is written, and no other is deleted.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

use veilram_error::Result;
use veilram_store::BlobStore;
use veilram_system::files::{cannot, replace, sync_parent};

use crate::format::FolderId;

/// The library's own folders below one folder of the store.
pub(crate) struct OwnedFolders {
    /// The local folder that holds an empty file `PARENT-ID` for each.
    pub records: PathBuf,
    /// The store's folder that they lie in.
    pub parent: &'static str,
}

impl OwnedFolders {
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
        match fs::remove_file(self.record(id)) {
            Err(cause) if cause.kind() == NotFound => Ok(()),
            removed => removed.map_err(cannot("remove", &self.record(id))),
        }
    }

    /// Deletes every recorded folder but `kept`.
    pub fn delete_all_but(&self, store: &dyn BlobStore, kept: Option<FolderId>) -> Result<()> {
        let records = match fs::read_dir(&self.records) {
            Err(cause) if cause.kind() == NotFound => return Ok(()),
            records => records.map_err(cannot("list", &self.records))?,
        };
        for record in records {
            let name = record.map_err(cannot("list", &self.records))?.file_name();
            if let Some((parent, id)) = name.to_string_lossy().split_once('-')
                && parent == self.parent
                && let Some(id) = FolderId::parse(id)
                && Some(id) != kept
            {
                self.delete(store, id)?;
            }
        }
        Ok(())
    }
}
