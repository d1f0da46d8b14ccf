//! A folder with all three servers, for trying the table out. It hides nothing from its owner.

use std::path::{Path, PathBuf};

use veilram_channels::{Peer, Peers};
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, is_vacant, new_folder, read_if_there, replace, sync_parent};
use veilram_system::owner::create_folders;
use veilram_tls::Identity;

use super::{PEERS, Rights, ServerFolder};
use crate::format::TableSize;

const CLIENT: &str = "client.toml";

/// A folder made by `table init --local`.
pub struct LocalTable(PathBuf);

impl LocalTable {
    /// Makes three servers, and a client named `local`. The servers meet on the three ports from
    /// `base_port` on, and listen for clients on the next three.
    pub fn create(path: &Path, size: TableSize, base_port: u16) -> Result<Self> {
        size.check()?;
        if !(1..=u16::MAX - 5).contains(&base_port) {
            return Err(Error::invalid("the base port is 1 to 65530"));
        }
        new_folder(path)?;
        let local = Self(path.into());
        let entropy = Entropy::from_os()?;
        let mut peers = Vec::new();
        for me in 0..3 {
            let identity = Identity::generate(&entropy)?;
            identity.save_for_folders_owner(&local.key_path(me))?;
            let address = |offset: usize| format!("127.0.0.1:{}", usize::from(base_port) + offset);
            let public_key = identity.public_key();
            let client_address = Some(address(3 + me));
            peers.push(Peer { address: address(me), public_key, client_address });
        }
        replace(path.join(PEERS), Peers::new(peers)?.to_toml())?;
        let entries = (0..3).map(|me| {
            local
                .make_server(me, Some(size))?
                .allow("local", |rights| Rights { may_export: true, ..rights })
                .map(|new| new.entry)
        });
        replace(local.client_path(), entries.collect::<Result<String>>()?).map(|()| local)
    }

    /// Returns the local table at `path`, or `None` if the folder is of another kind.
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self(path.into())).filter(|local| local.key_path(0).exists())
    }

    fn key_path(&self, me: usize) -> PathBuf {
        self.0.join(format!("server-{me}.key"))
    }

    /// Returns the path of one server's folder.
    pub fn server_path(&self, me: usize) -> PathBuf {
        self.0.join(format!("server-{me}"))
    }

    /// Returns the path of the local client's `client.toml`.
    pub fn client_path(&self) -> PathBuf {
        self.0.join(CLIENT)
    }

    /// Opens the three servers' folders.
    pub fn servers(&self) -> Result<Vec<ServerFolder>> {
        (0..3).map(|me| ServerFolder::open(&self.server_path(me))).collect()
    }

    fn make_server(&self, me: usize, size: Option<TableSize>) -> Result<ServerFolder> {
        let peers = Peers::load(&self.0.join(PEERS))?;
        let identity = Identity::load(&self.key_path(me))?;
        ServerFolder::create(&self.make_empty_folder(me)?, peers, identity, size)
    }

    /// Makes an empty folder for one server. It belongs to the local table's owner, even under
    /// `sudo`.
    pub(super) fn make_empty_folder(&self, me: usize) -> Result<PathBuf> {
        let path = self.server_path(me);
        create_folders(&path, 0o700)
            .and_then(|()| sync_parent(&path))
            .map_err(cannot("create", &path))?;
        Ok(path)
    }

    /// Makes a new folder for each server whose folder is gone or empty, and returns those.
    pub fn restore(&self) -> Result<Vec<ServerFolder>> {
        let gone = (0..3).filter(|&me| is_vacant(&self.server_path(me)));
        gone.map(|me| self.make_server(me, None)).collect()
    }

    /// Copies the keys and the settings that lie beside the servers' folders into a new local
    /// table.
    pub(super) fn copy_top_files(&self, to: &Path) -> Result<Self> {
        new_folder(to)?;
        let keys = (0..3).map(|me| format!("server-{me}.key"));
        for name in [PEERS.into(), CLIENT.into()].into_iter().chain(keys) {
            if let Some(bytes) = read_if_there(&self.0.join(&name))? {
                replace(to.join(name), bytes)?;
            }
        }
        Ok(Self(to.into()))
    }
}
