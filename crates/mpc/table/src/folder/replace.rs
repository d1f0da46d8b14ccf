//! Replacing one of the three operators, or a server's key.
//!
//! A file of shares names the three keys among which it was drawn. Servers that meet under other keys draw fresh
//! shares before they serve.

use std::path::Path;

use veilram_channels::Peers;
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, remove_if_there, replace};
use veilram_tls::Identity;

use super::{IDENTITY, PEERS, SELF_SIGNED, SETTINGS, ServerFolder};

impl ServerFolder {
    /// Gives a folder a new list of peers, and perhaps a new key. Returns the server whose key has changed, if any.
    /// A call that was cut off can be repeated.
    pub fn replace(path: &Path, peers: Peers, identity: Option<Identity>) -> Result<Option<usize>> {
        if !path.join(SETTINGS).exists() {
            return Err(Error::invalid(format!("{} is not one server's folder", path.display())));
        }
        let (old_peers, old_identity) =
            (Peers::load(&path.join(PEERS))?, Identity::load(&path.join(IDENTITY))?);
        let old_key = old_identity.public_key();
        if identity.is_none() && peers.number_of(old_key).is_none() {
            return Err(Error::invalid(
                "this server's key is not in the new list; give its new one with --identity",
            ));
        }
        let folder = Self::assemble(path, peers, identity.unwrap_or(old_identity))?;
        let both = old_peers.all().iter().zip(folder.peers.all()).enumerate();
        let changed: Vec<_> = both
            .filter(|(_, (old, new))| old.public_key != new.public_key)
            .map(|(at, _)| at)
            .collect();
        if changed.len() > 1 || old_peers.number_of(old_key).is_some_and(|me| me != folder.me) {
            return Err(Error::invalid(
                "the new list has to keep the order, and may change the key of one server; nothing changed",
            ));
        }
        if folder.identity.public_key() != old_key {
            let draft = path.join(IDENTITY).with_extension("new");
            remove_if_there(&path.join(SELF_SIGNED))?;
            remove_if_there(&draft)?;
            folder.identity.save_for_folders_owner(&draft)?;
            std::fs::rename(&draft, path.join(IDENTITY)).map_err(cannot("write", &draft))?;
        }
        replace(path.join(PEERS), folder.peers.to_toml()).map(|()| changed.first().copied())
    }

    /// Returns a hash of the three servers' keys.
    pub(crate) fn operators(&self) -> [u64; 2] {
        let keys: String =
            self.peers.all().iter().map(|peer| peer.public_key.to_string()).collect();
        bytemuck::pod_read_unaligned(&veilram_crypto::checksum(keys.as_bytes())[..16])
    }
}
