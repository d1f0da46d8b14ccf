//! What the gateway keeps on its own disk to resume with its partitions: their key, their head, and a cache.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use veilram_error::{Error, Result};
use veilram_system::files::{
    cannot, names_in, parse_toml, read_if_there, remove_if_there, replace,
};
use zeroize::Zeroizing;

use super::PrivateFolder;
use crate::format::{FolderId, PartitionsRecord, VERSION};

const PARTITIONS: &str = "partitions";
const RECORD: &str = "record.toml";

/// The local folder of one set of partitions.
pub(crate) struct PartitionsFolder {
    pub id: FolderId,
    pub path: PathBuf,
}

impl PrivateFolder {
    pub(crate) fn partitions(&self, id: FolderId) -> PartitionsFolder {
        PartitionsFolder { id, path: self.0.join(PARTITIONS).join(id.to_string()) }
    }

    pub(crate) fn all_partitions(&self) -> Result<Vec<PartitionsFolder>> {
        let names = names_in(&self.0.join(PARTITIONS))?;
        Ok(names.iter().filter_map(|name| Some(self.partitions(FolderId::parse(name)?))).collect())
    }
}

impl PartitionsFolder {
    /// Returns what tells this very folder from a copy.
    fn fingerprint(&self) -> Result<String> {
        let found = self.path.metadata().map_err(cannot("read", &self.path))?;
        let made =
            found.created().ok().and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok());
        Ok(format!("{} {}", found.ino(), made.unwrap_or_default().as_nanos()))
    }

    pub fn save(&self, record: &PartitionsRecord) -> Result<()> {
        let record = PartitionsRecord { folder: self.fingerprint()?, ..record.clone() };
        let text = toml::to_string(&record).map_err(|cause| Error::other(cause.to_string()))?;
        replace(self.path.join(RECORD), Zeroizing::new(text))
    }

    /// Returns the record, if the partitions may be resumed. A folder that has come back from a backup has an
    /// old head, with which the store could make the gateway repeat its probes.
    pub fn record(&self) -> Option<PartitionsRecord> {
        let path = self.path.join(RECORD);
        let text = Zeroizing::new(read_if_there(&path).ok()??);
        let record: PartitionsRecord = parse_toml(str::from_utf8(&text).ok()?, &path).ok()?;
        (record.version == VERSION && record.folder == self.fingerprint().ok()?).then_some(record)
    }

    /// Makes sure that these partitions are never resumed.
    pub fn give_up(&self) -> Result<()> {
        remove_if_there(&self.path.join(RECORD)).map(drop)
    }

    pub fn delete(&self) -> Result<()> {
        self.give_up()?;
        match fs::remove_dir_all(&self.path) {
            Err(cause) if cause.kind() == NotFound => Ok(()),
            removed => removed.map_err(cannot("remove", &self.path)),
        }
    }
}
