//! `peers.toml`: who takes part, where, and under which key.

use std::path::Path;

use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::{check_version, parse_toml};
use veilram_system::text;
use veilram_tls::{Identity, PublicKey, is_host_and_port};

use crate::format::{PeerEntry, PeersFile};

const FILE_LIMIT: u64 = 64 << 10;

/// One party.
#[derive(Clone, Debug)]
pub struct Peer {
    /// `HOST:PORT`, where it listens for the parties after it.
    pub address: String,
    /// The only key that is accepted from it.
    pub public_key: PublicKey,
    /// `HOST:PORT`, where a table server listens for clients.
    pub client_address: Option<String>,
}

/// Two or three parties, in order, with distinct keys and addresses.
#[derive(Clone, Debug)]
pub struct Peers(Vec<Peer>);

impl Peers {
    /// Refuses a list of the wrong length, a malformed address, and a key or an address that occurs
    /// twice.
    pub fn new(peers: Vec<Peer>) -> Result<Self> {
        if !(2..=3).contains(&peers.len()) {
            let count = peers.len();
            return Err(Error::invalid(format!("two or three [[party]] are needed, not {count}")));
        }
        for (number, peer) in peers.iter().enumerate() {
            for address in [Some(&peer.address), peer.client_address.as_ref()].into_iter().flatten()
            {
                if !is_host_and_port(address) || address.ends_with(":0") {
                    return Err(Error::invalid(format!(
                        "party {number}: the address {address:?} is not HOST:PORT"
                    )));
                }
            }
            let clashes = |p: &Peer| p.public_key == peer.public_key || p.address == peer.address;
            if let Some(other) = peers[..number].iter().position(clashes) {
                return Err(Error::invalid(format!(
                    "parties {other} and {number} have the same key or address; each needs its own"
                )));
            }
        }
        Ok(Self(peers))
    }

    /// Reads a `peers.toml`.
    pub fn load(path: &Path) -> Result<Self> {
        let file: PeersFile = parse_toml(&text::read(path, FILE_LIMIT)?, path)?;
        check_version(file.version.unwrap_or(1), path)?;
        Self::of(file).map_err(|cause| {
            Error::invalid(format!("{}: {cause}", path.display())).with_source(cause)
        })
    }

    fn of(file: PeersFile) -> Result<Self> {
        let peer = |(number, entry): (usize, PeerEntry)| {
            Ok(Peer {
                address: entry.address.trim().to_owned(),
                public_key: (entry.public_key.parse())
                    .map_err(|cause| Error::invalid(format!("party {number}: {cause}")))?,
                client_address: entry.client_address.map(|address| address.trim().to_owned()),
            })
        };
        Self::new(file.party.into_iter().enumerate().map(peer).collect::<Result<_>>()?)
    }

    /// Returns the list as the text of a file that `load` reads.
    pub fn to_toml(&self) -> String {
        let entry = |peer: &Peer| PeerEntry {
            address: peer.address.clone(),
            public_key: peer.public_key.to_string(),
            client_address: peer.client_address.clone(),
        };
        toml::to_string(&PeersFile { version: None, party: self.0.iter().map(entry).collect() })
            .expect("TOML can hold any strings")
    }

    /// Returns the parties, in order.
    pub fn all(&self) -> &[Peer] {
        &self.0
    }

    /// Returns the number of the party with this key.
    pub fn number_of(&self, key: PublicKey) -> Option<usize> {
        self.0.iter().position(|peer| peer.public_key == key)
    }

    /// Returns the number of the party that holds this identity, or an error if it is not listed.
    pub fn own_number(&self, identity: &Identity) -> Result<usize> {
        let key = identity.public_key();
        let message = || format!("this identity's key, {key}, is not among the peers");
        self.number_of(key).ok_or_else(|| Error::new(ErrorKind::Unauthorized, message()))
    }

    pub(crate) fn name(&self, number: usize) -> String {
        format!("party {number} ({})", self.0[number].address)
    }
}
