//! What the gateway keeps on its own disk to resume with its partitions: their key, their head, and a cache.

use std::fs;
use std::io::ErrorKind::NotFound;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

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

    /// Has the next start build its partitions anew. No gateway may be running.
    pub fn give_up_partitions(&self) -> Result<()> {
        let _alone = self.lock_to_serve()?;
        self.all_partitions()?.iter().try_for_each(PartitionsFolder::give_up)
    }

    pub(crate) fn all_partitions(&self) -> Result<Vec<PartitionsFolder>> {
        let names = names_in(&self.0.join(PARTITIONS))?;
        Ok(names.iter().filter_map(|name| Some(self.partitions(FolderId::parse(name)?))).collect())
    }
}

impl PartitionsFolder {
    /// Returns what tells the vault's very head file, which is only ever written in place, from a copy.
    fn fingerprint(&self) -> Result<String> {
        let heads = self.path.join("heads");
        let describe = |name: String| {
            let found = heads.join(name).metadata().map_err(cannot("read", &heads))?;
            let made = found.created().ok().and_then(|at| at.duration_since(UNIX_EPOCH).ok());
            Ok(format!("{} {}", found.ino(), made.unwrap_or_default().as_nanos()))
        };
        names_in(&heads)?.into_iter().map(describe).collect()
    }

    pub fn save(&self, record: &PartitionsRecord) -> Result<()> {
        let record = PartitionsRecord { head_file: self.fingerprint()?, ..record.clone() };
        let text = toml::to_string(&record).map_err(|cause| Error::other(cause.to_string()))?;
        replace(self.path.join(RECORD), Zeroizing::new(text))
    }

    /// Returns the record, if the partitions may be resumed. A folder that has come back from a backup has an
    /// old head, with which the store could make the gateway repeat its probes.
    pub fn record(&self) -> Option<PartitionsRecord> {
        let path = self.path.join(RECORD);
        let text = Zeroizing::new(read_if_there(&path).ok()??);
        let record: PartitionsRecord = parse_toml(str::from_utf8(&text).ok()?, &path).ok()?;
        (record.version == VERSION && record.head_file == self.fingerprint().ok()?)
            .then_some(record)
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
