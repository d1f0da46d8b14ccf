//! A folder with all three servers, for trying the table out. It hides nothing from its owner.

use std::path::{Path, PathBuf};

use veilram_channels::{Peer, Peers};
use veilram_crypto::Entropy;
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, is_vacant, new_folder, read_if_there, replace, sync_parent};
use veilram_system::owner::create_folders;
use veilram_tls::Identity;

use super::{Folder, PEERS};
use crate::Size;

const CLIENT: &str = "client.toml";

/// A folder made by `table init --local`.
pub struct Local(PathBuf);

impl Local {
    /// Makes three servers, whose peers use three ports from `base_port` on and whose clients the
    /// next three, and a client named `local`.
    pub fn create(path: &Path, size: Size, base_port: u16) -> Result<Self> {
        size.check()?;
        if !(1..=u16::MAX - 5).contains(&base_port) {
            return Err(Error::invalid("the base port is 1 to 65530"));
        }
        new_folder(path)?;
        let (local, entropy, mut peers) = (Self(path.into()), Entropy::from_os()?, Vec::new());
        for me in 0..3 {
            let identity = Identity::generate(&entropy)?;
            identity.save_for_folders_owner(&local.key_path(me))?;
            let address = |offset: usize| format!("127.0.0.1:{}", usize::from(base_port) + offset);
            let (public_key, client_address) = (identity.public_key(), Some(address(3 + me)));
            peers.push(Peer { address: address(me), public_key, client_address });
        }
        replace(path.join(PEERS), Peers::new(peers)?.to_toml())?;
        let entries = (0..3)
            .map(|me| local.make_server(me, Some(size))?.allow("local", None).map(|new| new.entry));
        replace(local.client_path(), entries.collect::<Result<String>>()?).map(|()| local)
    }

    /// The folder, if it is one of this kind.
    pub fn at(path: &Path) -> Option<Self> {
        Some(Self(path.into())).filter(|local| local.key_path(0).exists())
    }

    fn key_path(&self, me: usize) -> PathBuf {
        self.0.join(format!("server-{me}.key"))
    }

    /// One server's folder.
    pub fn server_path(&self, me: usize) -> PathBuf {
        self.0.join(format!("server-{me}"))
    }

    /// The client's file.
    pub fn client_path(&self) -> PathBuf {
        self.0.join(CLIENT)
    }

    /// The three servers.
    pub fn servers(&self) -> Result<Vec<Folder>> {
        (0..3).map(|me| Folder::open(&self.server_path(me))).collect()
    }

    fn make_server(&self, me: usize, size: Option<Size>) -> Result<Folder> {
        let (peers, identity) =
            (Peers::load(&self.0.join(PEERS))?, Identity::load(&self.key_path(me))?);
        Folder::create(&self.make_room_for(me)?, peers, identity, size)
    }

    /// Makes one server's folder, for the owner of the whole.
    pub(super) fn make_room_for(&self, me: usize) -> Result<PathBuf> {
        let path = self.server_path(me);
        create_folders(&path, 0o700)
            .and_then(|()| sync_parent(&path))
            .map_err(cannot("create", &path))?;
        Ok(path)
    }

    /// Makes the servers whose folders are gone or empty again. Returns them.
    pub fn restore(&self) -> Result<Vec<Folder>> {
        let gone = (0..3).filter(|&me| is_vacant(&self.server_path(me)));
        gone.map(|me| self.make_server(me, None)).collect()
    }

    /// Copies all but the servers' folders into a new one.
    pub(super) fn copy_frame(&self, to: &Path) -> Result<Self> {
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
