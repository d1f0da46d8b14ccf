//! The record of the store's folders that this library made.
//!
//! A store may also hold another library or somebody's files, and its listing cannot be trusted.
//! So a folder is recorded in the private folder before it is written, and no other is deleted.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::path::PathBuf;

use veilram_error::Result;
use veilram_store::Store;
use veilram_system::files::{cannot, replace, sync_parent};

/// The library's own folders below one folder of the store. Each is named by 16 hex digits.
pub(crate) struct OwnedFolders {
    /// Holds an empty file `PARENT-ID` for each.
    pub records: PathBuf,
    /// In the store.
    pub parent: &'static str,
}

impl OwnedFolders {
    fn record(&self, id: &str) -> PathBuf {
        self.records.join(format!("{}-{id}", self.parent))
    }

    /// Records a folder durably, and returns its name in the store.
    pub fn claim(&self, id: &str) -> Result<String> {
        veilram_system::owner::create_folders(&self.records, 0o777)
            .and_then(|()| sync_parent(&self.records))
            .map_err(cannot("create", &self.records))?;
        replace(self.record(id), "")?;
        Ok(format!("{}/{id}", self.parent))
    }

    /// Deletes a folder that was claimed, and then its record.
    pub fn delete(&self, store: &dyn Store, id: &str) -> Result<()> {
        store.delete(&format!("{}/{id}", self.parent))?;
        match fs::remove_file(self.record(id)) {
            Err(cause) if cause.kind() == NotFound => Ok(()),
            removed => removed.map_err(cannot("remove", &self.record(id))),
        }
    }

    /// Deletes every recorded folder but `kept`.
    pub fn delete_all_but(&self, store: &dyn Store, kept: Option<&str>) -> Result<()> {
        let records = match fs::read_dir(&self.records) {
            Err(cause) if cause.kind() == NotFound => return Ok(()),
            records => records.map_err(cannot("list", &self.records))?,
        };
        for record in records {
            let name = record.map_err(cannot("list", &self.records))?.file_name();
            if let Some((parent, id)) = name.to_string_lossy().split_once('-')
                && parent == self.parent
                && hex::decode_to_slice(id, &mut [0; 8]).is_ok()
                && Some(id) != kept
            {
                self.delete(store, id)?;
            }
        }
        Ok(())
    }
}
