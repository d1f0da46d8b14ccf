//! What a user names a vault by: a folder, a bucket, or a server's address.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use veilram_channels::LinkProfile;
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_s3::BucketStore;
use veilram_store::{FolderStore, Meter, Observed, Store};
use veilram_system::files::cannot;
use veilram_vault::server::{LocalServer, Object, SessionId, VaultServer};

use crate::address::{Address, SCHEME};
use crate::client::RemoteServer;
use crate::near_url;
use crate::pool::Pool;

/// Where a vault is. It is displayed without any token.
#[derive(Clone)]
pub enum Location {
    /// A folder of this machine.
    Folder(PathBuf),
    /// `s3://bucket/prefix`.
    Bucket(String),
    /// `vault serve`, and the file that its address came from.
    Server(Address, Option<PathBuf>),
}

/// How a location is reached.
#[derive(Clone)]
pub struct Reach {
    /// How long a server or a bucket may be away.
    pub timeout: Duration,
    /// Counts what goes to it and comes from it.
    pub meter: Arc<Meter>,
    /// A link to a server that a benchmark simulates.
    pub link: LinkProfile,
}

impl Reach {
    /// Over the real link.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, meter: Arc::default(), link: LinkProfile::default() }
    }
}

/// Those of the process's variables that are text.
pub(crate) fn variables() -> std::collections::HashMap<String, String> {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    std::env::vars_os().filter_map(as_text).collect()
}

impl Location {
    /// Refuses what is nearly a URL, so that it is not mistaken for a folder's name. Paths are made
    /// absolute, so that the process may change its working folder afterwards.
    pub fn parse(written: &Path) -> Result<Self> {
        let absolute = |path: &Path| std::path::absolute(path).map_err(cannot("find", path));
        let text = written.to_string_lossy();
        if text.trim().is_empty() || text == "@" {
            return Err(Error::invalid(
                "expected a folder, s3://bucket/prefix, a vault server's address or @FILE",
            ));
        }
        if let Some(file) = written.as_os_str().as_bytes().strip_prefix(b"@") {
            // The error for a missing file would show the token.
            if text.contains(SCHEME) {
                return Err(Error::invalid(
                    "@ goes before a file's name, and not before an address",
                ));
            }
            let file = absolute(Path::new(OsStr::from_bytes(file)))?;
            return Ok(Self::Server(Address::read(&file)?, Some(file)));
        }
        if text.trim_start().starts_with(SCHEME) {
            return Ok(Self::Server(text.parse()?, None));
        }
        if text.starts_with("s3://") {
            veilram_s3::check_location(&text)?;
            return Ok(Self::Bucket(text.trim_end_matches('/').to_owned()));
        }
        match near_url::refusal(&text) {
            Some(error) => Err(error),
            None => absolute(written).map(Self::Folder),
        }
    }

    /// The error that says so, if this is in a bucket that does not exist.
    pub fn missing_bucket(&self, reach: &Reach) -> Option<Error> {
        let Self::Bucket(_) = self else { return None };
        let root =
            self.store(reach, false).and_then(|store| store.get(&Object::Root.to_string(), 1));
        root.err().filter(|error| error.kind() == ErrorKind::NotFound)
    }

    /// The folder, if it is one.
    pub fn folder(&self) -> Option<&Path> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    /// The folder or the bucket. With `create`, a missing folder is made.
    pub fn store(&self, reach: &Reach, create: bool) -> Result<Arc<dyn Store>> {
        let store: Arc<dyn Store> = match self {
            Self::Folder(folder) if create => Arc::new(FolderStore::create(folder)?),
            Self::Folder(folder) => Arc::new(FolderStore::new(folder)),
            Self::Bucket(location) => {
                Arc::new(BucketStore::new(location, variables(), reach.timeout)?)
            }
            Self::Server(..) => {
                return Err(Error::invalid("this needs a folder or a bucket, and not a server"));
            }
        };
        Ok(Observed::wrap(store, reach.meter.clone()))
    }

    /// The untrusted side of the vault. Nothing is sent yet.
    pub fn server(&self, reach: &Reach, create: bool) -> Result<Arc<dyn VaultServer>> {
        let Self::Server(address, file) = self else {
            return LocalServer::over(self.store(reach, create)?);
        };
        let session = SessionId(u64::from_le_bytes(Entropy::from_os()?.bytes()));
        Ok(Arc::new(RemoteServer(Pool::new(session, address.clone(), file.clone(), reach.clone()))))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(location) => f.write_str(location),
            Self::Server(address, _) => write!(f, "{SCHEME}{}", address.host),
        }
    }
}
