//! What this machine remembers of a location, and where.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use veilram_error::{Error, Result};
use veilram_system::files::lies_in;
use veilram_vault::{FolderHeadStore, Place, Settings, state_dir};

use crate::Location;

impl Location {
    /// Returns the product's settings for a vault here, with the given state folder or else the
    /// user's.
    pub fn settings(&self, state: Option<PathBuf>) -> Result<Settings> {
        let state = state.map_or_else(state_dir, Ok)?;
        if self.folder().is_some_and(|folder| lies_in(&state, folder)) {
            return Err(Error::invalid(format!(
                "the state folder {} lies inside the vault's, where the storage could hide a \
                 rollback; move it elsewhere",
                state.display()
            )));
        }
        let mut settings = Settings::new(Arc::new(FolderHeadStore::new(state.clone())))?;
        settings.cache_folder = Some(state.join("cache"));
        settings.place = Some(self.place()?);
        Ok(settings)
    }

    /// A server goes by its key, since its port may change. A folder goes by its path as written:
    /// whoever keeps the storage could turn a part of that into a link.
    fn place(&self) -> Result<Place> {
        Ok(Place::new(&match self {
            Self::Server(address, _) => format!("server {}", address.server).into_bytes(),
            Self::Bucket(_) => {
                let service = veilram_s3::endpoint(crate::location::variables())?;
                format!("bucket {self} {}", service.unwrap_or_default()).into_bytes()
            }
            Self::Sftp(_) => self.to_string().into_bytes(),
            Self::Folder(folder) => {
                [b"folder ", normalised(folder).as_os_str().as_bytes()].concat()
            }
        }))
    }
}

fn normalised(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in std::path::absolute(path).as_deref().unwrap_or(path).components() {
        match part {
            Component::ParentDir => _ = plain.pop(),
            part => plain.push(part),
        }
    }
    plain
}
