//! Telling one place where a vault may be kept from another.

use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use veilram_vault::Place;

use crate::Location;

impl Location {
    /// A server goes by its key, since its port may change. A folder goes by its path as written:
    /// whoever keeps the storage could turn a part of that into a link.
    pub fn place(&self) -> Place {
        Place::new(&match self {
            Self::Server(address, _) => format!("server {}", address.server).into_bytes(),
            Self::Bucket(_) => {
                let variables = ["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_PROFILE"];
                let service = variables.into_iter().find_map(|name| std::env::var(name).ok());
                format!("bucket {self} {}", service.unwrap_or_default()).into_bytes()
            }
            Self::Folder(folder) => {
                [b"folder ", normalised(folder).as_os_str().as_bytes()].concat()
            }
        })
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
