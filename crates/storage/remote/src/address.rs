//! `veilram://HOST:PORT/SERVER_KEY/TOKEN`: where a server is, who it is, and the right to use it.

use std::path::Path;
use std::str::FromStr;

use veilram_crypto::Key;
use veilram_error::{Error, Result};
use veilram_system::text;
use veilram_tls::{Identity, PublicKey, is_host_and_port};
use zeroize::Zeroizing;

pub(crate) const SCHEME: &str = "veilram://";
const FILE_LIMIT: u64 = 4096;

/// A server's address. It holds the token, which is a secret, so it has no `Display`.
#[derive(Clone)]
pub struct Address {
    /// The host, with its port.
    pub host: String,
    pub(crate) server: PublicKey,
    /// The seed of the key that clients prove in the handshake. It never crosses the network.
    pub(crate) token: Key,
}

impl Address {
    /// Returns the address of the server with this key, from which the token is derived.
    pub fn of(server: &Identity, host: String) -> Self {
        Self { host, server: server.public_key(), token: server.derive("vault token") }
    }

    /// Reads an address from a file.
    pub fn read(path: &Path) -> Result<Self> {
        let text = Zeroizing::new(text::read(path, FILE_LIMIT)?);
        text.parse().map_err(|cause: Error| {
            Error::invalid(format!("{}: {cause}", path.display())).with_source(cause)
        })
    }

    /// Returns the whole address, with its token.
    pub fn to_text(&self) -> Zeroizing<String> {
        let token = Zeroizing::new(hex::encode(self.token.expose()));
        Zeroizing::new(format!("{SCHEME}{}/{}/{}", self.host, self.server, *token))
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bad = |why: &str| {
            Error::invalid(format!("{why}; copy the whole line of the server's --address-file"))
        };
        let rest = text.trim().strip_prefix(SCHEME);
        let mut parts =
            rest.ok_or_else(|| bad("an address starts with veilram://"))?.splitn(3, '/');
        let host = parts.next().unwrap_or_default();
        if !is_host_and_port(host) {
            return Err(bad("the address has no HOST:PORT"));
        }
        let (Some(server), Some(digits)) =
            (parts.next(), parts.next().filter(|text| !text.is_empty()))
        else {
            let message = bad("the address has no token").to_string();
            return Err(Error::new(veilram_error::ErrorKind::Unauthorized, message));
        };
        let server = server.parse().map_err(|_| bad("the address has a damaged server key"))?;
        let mut token = Zeroizing::new([0; 32]);
        hex::decode_to_slice(digits, &mut *token)
            .map_err(|_| bad("the address has a damaged token"))?;
        Ok(Self { host: host.to_owned(), server, token: Key::from_bytes(*token) })
    }
}
