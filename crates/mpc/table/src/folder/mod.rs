//! One server's folder. `docs/table-format.md` lists its files.

mod backup;
mod local;
mod tokens;

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use veilram_channels::{Peer, Peers};
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, check_version, new_folder, open_lock, parse_toml, replace};
use veilram_system::text;
use veilram_tls::Identity;

use crate::{Size, journal};
pub(crate) use backup::Backups;
pub use backup::{back_up, restore_backup};
pub use local::Local;
pub(crate) use tokens::{Gate, Holder};
pub use tokens::{NewToken, Tokens};

const SETTINGS: &str = "server.toml";
const PEERS: &str = "peers.toml";
const IDENTITY: &str = "identity.key";

#[derive(Deserialize, Serialize)]
struct Settings {
    version: u32,
    /// A server that is being restored learns this from the other two.
    table: Option<Size>,
}

/// One server's folder.
#[derive(Clone)]
pub struct Folder {
    /// Where it is.
    pub path: PathBuf,
    /// The server's number among the peers.
    pub me: usize,
    pub(crate) peers: Peers,
    pub(crate) identity: Identity,
}

impl Folder {
    /// Makes a folder without content. It takes that from the other two, if they have any.
    pub fn create(
        path: &Path,
        peers: Peers,
        identity: Identity,
        size: Option<Size>,
    ) -> Result<Self> {
        size.map(Size::check).transpose()?;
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
        let (peers, identity) =
            (Peers::load(&path.join(PEERS))?, Identity::load(&path.join(IDENTITY))?);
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

    pub(crate) fn save_size(&self, table: Option<Size>) -> Result<()> {
        let text = toml::to_string(&Settings { version: 1, table }).expect("TOML holds numbers");
        replace(self.path.join(SETTINGS), text)
    }

    /// The size that this operator has agreed to.
    pub fn size(&self) -> Result<Option<Size>> {
        let path = self.path.join(SETTINGS);
        let settings: Settings = parse_toml(&text::read(&path, 1 << 16)?, &path)?;
        check_version(settings.version, &path)?;
        settings.table.map(Size::check).transpose()
    }

    /// The size that `grow` would agree to.
    pub fn grown(&self, capacity: u64) -> Result<Size> {
        let waits = || Error::invalid("this server is being restored; serve it first");
        let size = self.size()?.ok_or_else(waits)?;
        let least = self.stored()?.map_or(1, |stored| stored.size.capacity);
        if capacity < least {
            return Err(Error::invalid(format!(
                "the capacity is {least} already, and cannot shrink"
            )));
        }
        Size { capacity, ..size }.check()
    }

    /// Agrees to a capacity. The table grows to the least that the three have agreed to.
    pub fn grow(&self, capacity: u64) -> Result<()> {
        self.save_size(Some(self.grown(capacity)?))
    }

    /// The latest snapshot, if there is one.
    pub fn stored(&self) -> Result<Option<journal::Summary>> {
        journal::summary(&self.path, self.me)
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

    /// Held while a list in the folder is changed.
    fn lock_settings(&self) -> Result<File> {
        let lock = File::open(&self.path).and_then(|folder| folder.lock().map(|()| folder));
        lock.map_err(cannot("lock", &self.path))
    }

    /// Whoever holds the result is the folder's only server.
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
