//! The readers who are let in. Each has a file `KEY.json` with its rights.
//!
//! Before version 3 a reader had a file `KEY` with its name alone. Rights have another file name, so that an
//! older gateway shuts a limited reader out rather than opening all to it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilram_error::{Error, Result};
use veilram_system::files::{
    cannot, names_in, read_if_there, remove_if_there, replace, sync_parent,
};
use veilram_tls::PublicKey;

use super::PrivateFolder;
use crate::format::Rights;

const READERS: &str = "readers";

/// Writes a file, and makes its folder if need be.
pub(super) fn write_json(path: PathBuf, value: &impl Serialize) -> Result<()> {
    let folder = path.parent().unwrap_or(&path);
    veilram_system::owner::create_folders(folder, 0o777)
        .and_then(|()| sync_parent(folder))
        .map_err(cannot("create", folder))?;
    let text = serde_json::to_vec(value).map_err(|cause| Error::other(cause.to_string()))?;
    replace(path, text)
}

pub(super) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let damaged = |cause| Error::invalid(format!("{} cannot be read: {cause}", path.display()));
    read_if_there(path)?.map(|text| serde_json::from_slice(&text).map_err(damaged)).transpose()
}

impl PrivateFolder {
    /// Returns the paths of a reader's rights, and of its name alone.
    fn reader_paths(&self, key: PublicKey) -> [PathBuf; 2] {
        [".json", ""].map(|ending| self.0.join(READERS).join(format!("{key}{ending}")))
    }

    /// Registers a reader, or changes its rights.
    pub fn allow(&self, key: PublicKey, rights: &Rights) -> Result<()> {
        let [path, unlimited] = self.reader_paths(key);
        write_json(path, rights)?;
        remove_if_there(&unlimited).map(drop)
    }

    /// Shuts a reader out, from its next block on.
    pub fn revoke(&self, key: PublicKey) -> Result<()> {
        self.reader_paths(key).iter().rev().try_for_each(|path| remove_if_there(path).map(drop))
    }

    /// Returns what a key may do, if it is a reader's.
    pub fn rights(&self, key: PublicKey) -> Result<Option<Rights>> {
        let [path, unlimited] = self.reader_paths(key);
        if let Some(rights) = read_json(&path)? {
            return Ok(Some(rights));
        }
        let name = read_if_there(&unlimited)?;
        Ok(name.map(|name| Rights {
            name: String::from_utf8_lossy(&name).into(),
            ..Rights::default()
        }))
    }

    /// Returns the readers' keys and rights, sorted by name.
    pub fn readers(&self) -> Result<Vec<(PublicKey, Rights)>> {
        let files = names_in(&self.0.join(READERS))?;
        let keys: BTreeSet<_> = files.iter().map(|file| file.trim_end_matches(".json")).collect();
        let mut readers = Vec::new();
        for key in keys.into_iter().filter_map(|key| key.parse().ok()) {
            readers.extend(self.rights(key)?.map(|rights| (key, rights)));
        }
        readers.sort_by(|(_, a), (_, b)| a.name.cmp(&b.name));
        Ok(readers)
    }
}
