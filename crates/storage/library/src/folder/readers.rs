//! The readers who are let in. Each has a file that is named after its key, and holds its name.

use std::fs;
use std::path::PathBuf;

use veilram_error::{Error, Result};
use veilram_system::files::{cannot, read_if_there, replace, sync_parent};
use veilram_tls::PublicKey;

use super::PrivateFolder;

const READERS: &str = "readers";
const MAX_READER_NAME: usize = 256;

impl PrivateFolder {
    fn reader_path(&self, key: PublicKey) -> PathBuf {
        self.0.join(READERS).join(key.to_string())
    }

    /// Registers a reader, or renames one.
    pub fn allow(&self, key: PublicKey, name: &str) -> Result<()> {
        if name.len() > MAX_READER_NAME || name.contains(char::is_control) {
            return Err(Error::invalid("a reader's name is one line of up to 256 bytes"));
        }
        let folder = self.0.join(READERS);
        veilram_system::owner::create_folders(&folder, 0o777)
            .and_then(|()| sync_parent(&folder))
            .map_err(cannot("create", &folder))?;
        replace(self.reader_path(key), name)
    }

    /// Shuts a reader out, from its next block on.
    pub fn revoke(&self, key: PublicKey) -> Result<()> {
        let path = self.reader_path(key);
        fs::remove_file(&path).and_then(|()| sync_parent(&path)).map_err(cannot("remove", &path))
    }

    pub(crate) fn is_allowed(&self, key: PublicKey) -> bool {
        self.reader_path(key).is_file()
    }

    /// Returns the readers' keys and names, sorted by name.
    pub fn readers(&self) -> Result<Vec<(PublicKey, String)>> {
        let folder = self.0.join(READERS);
        let mut readers = Vec::new();
        if !folder.exists() {
            return Ok(readers);
        }
        for entry in fs::read_dir(&folder).map_err(cannot("list", &folder))? {
            let entry = entry.map_err(cannot("list", &folder))?;
            if let Ok(key) = entry.file_name().to_string_lossy().parse::<PublicKey>() {
                let name = read_if_there(&entry.path())?;
                readers.extend(name.map(|name| (key, String::from_utf8_lossy(&name).into_owned())));
            }
        }
        readers.sort_by_cached_key(|(key, name)| (name.clone(), key.to_string()));
        Ok(readers)
    }
}
