//! One server's folder. `docs/table-format.md` lists its files.

mod authenticator;
mod backup;
mod local;
mod replace;
mod tokens;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use veilram_channels::{Peer, Peers};
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, check_version, new_folder, open_lock, parse_toml, replace};
use veilram_system::text;
use veilram_tls::Identity;

use crate::format::TableSize;
use crate::format::settings::ServerFile;
use crate::shares;
pub(crate) use authenticator::{Authenticator, Caller, ClientName};
pub(crate) use backup::Backups;
pub use backup::{back_up, restore_backup};
pub use local::LocalTable;
pub use tokens::{NewToken, Rights, Tokens};

const SETTINGS: &str = "server.toml";
const PEERS: &str = "peers.toml";
const IDENTITY: &str = "identity.key";
/// Browsers do not accept Ed25519, so they get a certificate for a P-256 key. It is kept in this
/// file, so that a user has to accept it only once.
pub(crate) const SELF_SIGNED: &str = "browser.pem";

/// One server's folder.
#[derive(Clone)]
pub struct ServerFolder {
    /// The folder's path.
    pub path: PathBuf,
    /// The server's number among the peers.
    pub me: usize,
    pub(crate) peers: Peers,
    pub(crate) identity: Identity,
}

impl ServerFolder {
    /// Makes a folder without content. Once it is served, it takes the content from the other two
    /// servers, if they have any.
    pub fn create(
        path: &Path,
        peers: Peers,
        identity: Identity,
        size: Option<TableSize>,
    ) -> Result<Self> {
        size.map(TableSize::check).transpose()?;
        let folder = Self::assemble(path, peers, identity)?;
        new_folder(path)?;
        folder.save_keys().and_then(|()| folder.save_size(size)).map(|()| folder)
    }

    /// Opens a server's folder, whether or not the server runs.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.join(SETTINGS).exists() {
            return Err(Error::not_found(format!(
                "{} is no table server's folder; make one with `veilram table init` or `restore`",
                path.display()
            )));
        }
        let peers = Peers::load(&path.join(PEERS))?;
        let identity = Identity::load(&path.join(IDENTITY))?;
        let folder = Self::assemble(path, peers, identity)?;
        folder.size().map(|_| folder)
    }

    fn assemble(path: &Path, peers: Peers, identity: Identity) -> Result<Self> {
        if peers.all().iter().filter(|peer| peer.client_address.is_some()).count() != 3 {
            let message = "a table's peers file has three [[party]], each with a client_address";
            return Err(Error::invalid(message));
        }
        Ok(Self { path: path.into(), me: peers.own_number(&identity)?, peers, identity })
    }

    fn save_keys(&self) -> Result<()> {
        replace(self.path.join(PEERS), self.peers.to_toml())?;
        self.identity.save_for_folders_owner(&self.path.join(IDENTITY))
    }

    pub(crate) fn save_size(&self, table: Option<TableSize>) -> Result<()> {
        let text = toml::to_string(&ServerFile { version: 1, table }).expect("TOML holds numbers");
        replace(self.path.join(SETTINGS), text)
    }

    /// Returns the size that this operator has agreed to. A server that is being restored has none.
    pub fn size(&self) -> Result<Option<TableSize>> {
        let path = self.path.join(SETTINGS);
        let settings: ServerFile = parse_toml(&text::read(&path, 1 << 16)?, &path)?;
        check_version(settings.version, &path)?;
        settings.table.map(TableSize::check).transpose()
    }

    /// Returns the size that [`Self::grow`] would agree to, without changing anything.
    pub fn grown(&self, capacity: u64) -> Result<TableSize> {
        let waits = || Error::invalid("this server is being restored; serve it first");
        let size = self.size()?.ok_or_else(waits)?;
        let least = self.stored()?.map_or(1, |stored| stored.size.capacity);
        if capacity < least {
            return Err(Error::invalid(format!(
                "the capacity is {least} already, and cannot shrink"
            )));
        }
        TableSize { capacity, ..size }.check()
    }

    /// Agrees to a capacity. The table grows to the least capacity that the three operators have
    /// agreed to.
    pub fn grow(&self, capacity: u64) -> Result<()> {
        self.save_size(Some(self.grown(capacity)?))
    }

    /// Describes the latest snapshot, if there is one.
    pub fn stored(&self) -> Result<Option<shares::SnapshotSummary>> {
        shares::summary(&self.path, self.me)
    }

    /// This server's entry among the peers.
    pub fn peer(&self) -> &Peer {
        &self.peers.all()[self.me]
    }

    /// Where clients reach this server.
    pub fn client_address(&self) -> &str {
        self.peer().client_address.as_deref().expect("it was checked on opening")
    }

    /// Whether a process serves this folder.
    pub fn is_served(&self) -> Result<bool> {
        Ok(self.try_lock()?.is_none())
    }

    /// Takes the lock that keeps two processes from changing `tokens.toml` or `backups.toml` at
    /// once.
    fn lock_settings(&self) -> Result<File> {
        let lock = File::open(&self.path).and_then(|folder| folder.lock().map(|()| folder));
        lock.map_err(cannot("lock", &self.path))
    }

    /// Takes the lock that makes a process the folder's only server, or returns `None` if another
    /// has it.
    pub(crate) fn try_lock(&self) -> Result<Option<File>> {
        let path = self.path.join("lock");
        let file = open_lock(&path)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(file)),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(cannot("lock", &path)(cause)),
        }
    }
}
