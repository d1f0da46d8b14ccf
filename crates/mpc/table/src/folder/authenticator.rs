//! Checking the tokens of a running server's clients against `tokens.toml`.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::Result;
use veilram_system::files::cannot;

use super::ServerFolder;
use super::tokens::{FILE, Tokens};
use crate::format::settings::TokenHash;

/// The name that the operator has given to a client.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct ClientName(Arc<str>);

impl ClientName {
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A client that has shown a valid token.
#[derive(Clone)]
pub(crate) struct Caller {
    pub name: ClientName,
    pub read_only: bool,
    pub may_export: bool,
    token: Arc<TokenHash>,
}

/// Looks at the file for every check and reads it again if it has changed, so that a revocation by
/// another process takes effect at once.
pub(crate) struct Authenticator {
    path: PathBuf,
    cached: Mutex<CachedList>,
}

#[derive(Default)]
struct CachedList {
    stamp: Option<FileStamp>,
    /// The file is held open, so that no later file can get its inode number.
    _file: Option<File>,
    callers: HashMap<TokenHash, Caller>,
    revision: u64,
}

/// What changes when a file is replaced or edited.
#[derive(PartialEq)]
struct FileStamp {
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl From<Metadata> for FileStamp {
    fn from(file: Metadata) -> Self {
        Self { inode: file.ino(), length: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}

impl CachedList {
    fn read(path: &Path, revision: u64) -> Result<Self> {
        if !path.exists() {
            return Ok(Self { revision, ..Self::default() });
        }
        let failed = cannot("read", path);
        let mut file = File::open(path).map_err(&failed)?;
        let stamp = file.metadata().map_err(&failed)?.into();
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).map_err(&failed)?;
        let mut callers = HashMap::new();
        for (name, entry) in Tokens::parse(Some(&bytes), path)?.0.client {
            let Some(hash) = entry.hash else { continue };
            let name = ClientName::new(&name);
            callers.insert(
                hash.clone(),
                Caller {
                    name,
                    read_only: entry.read_only,
                    may_export: entry.may_export,
                    token: hash.into(),
                },
            );
        }
        Ok(Self { stamp: Some(stamp), _file: Some(file), callers, revision })
    }
}

impl Authenticator {
    pub fn new(folder: &ServerFolder) -> Self {
        Self { path: folder.path.join(FILE), cached: Mutex::default() }
    }

    fn with_current<T>(&self, look: impl FnOnce(&CachedList) -> T) -> Result<T> {
        let mut cached = self.cached.lock();
        if std::fs::metadata(&self.path).ok().map(FileStamp::from) != cached.stamp {
            *cached = CachedList::read(&self.path, cached.revision + 1)?;
        }
        Ok(look(&cached))
    }

    /// Finds the client that has this token. The lookup is by hash, so its duration reveals nothing
    /// about any valid token.
    pub fn authenticate(&self, token: &str) -> Result<Option<Caller>> {
        self.with_current(|list| list.callers.get(&TokenHash::of(token)).cloned())
    }

    /// Whether the caller's token has been neither revoked nor replaced since it was shown. A list
    /// that cannot be read admits nobody; the session reports why when it asks for the revision.
    pub fn still_admits(&self, caller: &Caller) -> bool {
        self.with_current(|list| list.callers.contains_key(&caller.token)).unwrap_or(false)
    }

    /// Returns a number that changes whenever the list does.
    pub fn revision(&self) -> Result<u64> {
        self.with_current(|list| list.revision)
    }
}
