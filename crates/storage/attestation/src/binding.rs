//! What a gateway puts into a quote: the hash of its TLS key, and then the checker's nonce.

use veilram_crypto::checksum;
use veilram_error::Result;

use crate::verdict::require;

/// What the report data has to hold. A part that is `None` is not checked.
#[derive(Clone, Copy, Default)]
pub struct Expected {
    /// The key that the other end of the connection has proved.
    pub key: Option<[u8; 32]>,
    /// The nonce that was sent to it.
    pub nonce: Option<[u8; 32]>,
}

fn key_hash(key: &[u8; 32]) -> [u8; 32] {
    checksum(&[b"veilram gateway key 1", &key[..]].concat())
}

/// Returns the report data of a gateway with this TLS key.
pub fn report_data(key: &[u8; 32], nonce: &[u8; 32]) -> [u8; 64] {
    let mut data = [0; 64];
    data[..32].copy_from_slice(&key_hash(key));
    data[32..].copy_from_slice(nonce);
    data
}

impl Expected {
    pub(crate) fn check(self, data: &[u8; 64]) -> Result<()> {
        require(
            self.key.is_none_or(|key| key_hash(&key) == data[..32]),
            "it was made for another TLS key, so somebody may be relaying it",
        )?;
        require(
            self.nonce.is_none_or(|nonce| nonce == data[32..]),
            "it has a stale nonce, so it was made for an earlier request",
        )
    }
}
