//! The table's TOML files. `peers.toml` and the key files belong to the crates that read them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::ids::Step;
use super::size::TableSize;

/// `server.toml`.
#[derive(Deserialize, Serialize)]
pub(crate) struct ServerFile {
    pub version: u32,
    /// A server that is being restored has no size until it learns it from the other two.
    pub table: Option<TableSize>,
}

/// `client.toml`. Each operator prints one entry, and the client joins the three.
#[derive(Deserialize, Serialize)]
pub(crate) struct ClientFile {
    pub version: Option<u32>,
    #[serde(default)]
    pub server: Vec<ServerEntry>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct ServerEntry {
    pub address: String,
    pub public_key: String,
    pub token: String,
}

impl ServerEntry {
    /// Writes the entry as a piece of text that can be joined with those of the other servers.
    pub fn into_toml(self) -> String {
        let file = ClientFile { version: None, server: vec![self] };
        toml::to_string(&file).expect("TOML holds any strings") + "\n"
    }
}

/// `tokens.toml`, and the plaintext of `tokens-of-N`.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct TokensFile {
    pub version: u32,
    /// The entries by the clients' names.
    #[serde(default)]
    pub client: BTreeMap<String, TokenEntry>,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct TokenEntry {
    /// A revoked client keeps an entry without a hash, so that an older copy cannot revive it.
    pub hash: Option<TokenHash>,
    pub read_only: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub may_export: bool,
    /// When the entry was last changed, in microseconds since 1970.
    pub changed_micros: u64,
}

/// The BLAKE3 hash of a token, in hex.
#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(transparent)]
pub(crate) struct TokenHash(String);

impl TokenHash {
    pub fn of(token: &str) -> Self {
        Self(hex::encode(veilram_crypto::checksum(token.as_bytes())))
    }
}

/// `backups.toml`.
#[derive(Deserialize, Serialize)]
pub(crate) struct BackupsFile {
    pub version: u32,
    pub latest: [LatestBackup; 3],
}

/// What is known of one server's latest backup. The fields are compared in their order, which makes
/// the later of two reports the greater.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub(crate) struct LatestBackup {
    /// How many backups that server has made.
    pub count: u64,
    /// Whether the table has gone back to backups since. No later backup can then fit this one.
    pub is_outdated: bool,
    /// The step of the backup's snapshot.
    pub snapshot: Step,
}
