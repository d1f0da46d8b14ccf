//! What a user names a vault by: a folder here or over SFTP, a bucket, or a server's address.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_s3::BucketStore;
use veilram_sftp::{SftpLocation, SftpStore};
use veilram_store::{FolderStore, Observed, Store};
use veilram_system::files::cannot;
use veilram_vault::server::{LocalServer, Object, SessionId, VaultServer};

use crate::address::{Address, SCHEME};
use crate::client::RemoteServer;
use crate::near_url;
use crate::options::ConnectOptions;
use crate::pool::Pool;

/// Where a vault is. It is displayed without any token.
#[derive(Clone)]
pub enum Location {
    /// A folder of this machine.
    Folder(PathBuf),
    /// `s3://bucket/prefix`.
    Bucket(String),
    /// A folder of a machine that `ssh` reaches.
    Sftp(SftpLocation),
    /// `vault serve`, and the file that its address came from.
    Server(Address, Option<PathBuf>),
}

/// Returns those of the process's environment variables that are text.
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
                "expected a folder, s3://bucket/prefix, sftp://USER@HOST/PATH, a vault server's address or @FILE",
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
        if text.starts_with(veilram_sftp::SCHEME) {
            let text = written
                .to_str()
                .ok_or_else(|| Error::invalid("an SFTP location has to be UTF-8"))?;
            return text.parse().map(Self::Sftp);
        }
        match near_url::refusal(&text) {
            Some(error) => Err(error),
            None => absolute(written).map(Self::Folder),
        }
    }

    /// If this location is in a bucket that does not exist, returns the error that says so.
    pub fn missing_bucket(&self, options: &ConnectOptions) -> Option<Error> {
        let Self::Bucket(_) = self else { return None };
        let root =
            self.store(options, false).and_then(|store| store.get(&Object::Root.to_string(), 1));
        root.err().filter(|error| error.kind() == ErrorKind::NotFound)
    }

    /// Returns the folder, if this location is one.
    pub fn folder(&self) -> Option<&Path> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    /// Makes the folder, here or over SFTP, if this location is one that is missing.
    pub fn create_folder(&self, options: &ConnectOptions) -> Result<()> {
        match self {
            Self::Folder(_) | Self::Sftp(_) => self.store(options, true).map(drop),
            Self::Bucket(_) | Self::Server(..) => Ok(()),
        }
    }

    /// Opens the folder or the bucket. With `create`, a missing folder is made.
    pub fn store(&self, options: &ConnectOptions, create: bool) -> Result<Arc<dyn Store>> {
        let store: Arc<dyn Store> = match self {
            Self::Folder(folder) if create => Arc::new(FolderStore::create(folder)?),
            Self::Folder(folder) => Arc::new(FolderStore::new(folder)),
            Self::Bucket(location) => {
                Arc::new(BucketStore::new(location, variables(), options.timeout)?)
            }
            Self::Sftp(at) if create => Arc::new(SftpStore::create(at.clone(), options.timeout)?),
            Self::Sftp(at) => Arc::new(SftpStore::new(at.clone(), options.timeout)?),
            Self::Server(..) => {
                return Err(Error::invalid("this needs a folder or a bucket, and not a server"));
            }
        };
        Ok(Observed::wrap(store, options.meter.clone()))
    }

    /// Returns the untrusted side of the vault. Nothing is sent yet.
    pub fn server(&self, options: &ConnectOptions, create: bool) -> Result<Arc<dyn VaultServer>> {
        let Self::Server(address, file) = self else {
            return LocalServer::over(self.store(options, create)?);
        };
        let session = SessionId(u64::from_le_bytes(Entropy::from_os()?.bytes()));
        Ok(Arc::new(RemoteServer(Pool::new(
            session,
            address.clone(),
            file.clone(),
            options.clone(),
        ))))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(folder) => folder.display().fmt(f),
            Self::Bucket(location) => f.write_str(location),
            Self::Sftp(location) => location.fmt(f),
            Self::Server(address, _) => write!(f, "{SCHEME}{}", address.host),
        }
    }
}
