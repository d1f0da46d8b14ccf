//! `veilram+library://HOST:PORT/KEY`, which is no secret. The key is that of the private folder.
//!
//! An attested gateway has a key of its own, which that one has signed. Its address starts with
//! `veilram+attested://`.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use veilram_error::{Error, Result};
use veilram_system::text;
use veilram_tls::{PublicKey, is_host_and_port};

const SCHEME: &str = "veilram+library://";
const ATTESTED_SCHEME: &str = "veilram+attested://";

/// Where a gateway is, and who.
#[derive(Clone, Debug)]
pub struct Address {
    /// The host, with its port.
    pub host: String,
    /// The public key of the private folder.
    pub key: PublicKey,
    /// Whether the gateway runs without that folder.
    pub is_attested: bool,
}

fn resolve(written: &str) -> Result<String> {
    written.strip_prefix('@').map_or(Ok(written.into()), |file| text::read(Path::new(file), 4096))
}

impl Address {
    /// Reads what a user wrote: the address itself, or `@FILE` for a file that holds it.
    pub fn find(written: &str) -> Result<Self> {
        let Some(file) = written.strip_prefix('@') else { return written.parse() };
        resolve(written)?
            .parse()
            .map_err(|cause: Error| Error::invalid(format!("{file}: {cause}")).with_source(cause))
    }

    /// Returns the address of an attested gateway that has no owner yet.
    pub fn without_owner(host: &str) -> String {
        format!("{ATTESTED_SCHEME}{host}")
    }

    /// Returns the host of such an address, of any other, or of a plain `HOST:PORT`.
    pub(crate) fn host_of(written: &str) -> Result<String> {
        let text = resolve(written)?;
        let rest = text.trim().split_once("://").map_or(text.trim(), |(_, rest)| rest);
        let host = rest.split('/').next().filter(|host| is_host_and_port(host));
        host.map(String::from).ok_or_else(|| {
            Error::invalid(
                "give the gateway's HOST:PORT, its address, or @FILE for a file that holds it",
            )
        })
    }

    /// Makes the path of `@FILE` absolute, so that it survives a change of working folder.
    pub(crate) fn anchor(written: &str) -> Result<String> {
        let Some(file) = written.strip_prefix('@') else { return Ok(written.to_owned()) };
        let path = std::path::absolute(file).map_err(|cause| {
            Error::invalid(format!("cannot find {file:?}: {cause}")).with_source(cause)
        })?;
        Ok(path.to_str().map_or(written.to_owned(), |path| format!("@{path}")))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.is_attested { ATTESTED_SCHEME } else { SCHEME };
        write!(f, "{scheme}{}/{}", self.host, self.key)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let attested = text.trim().strip_prefix(ATTESTED_SCHEME);
        if attested.is_some_and(is_host_and_port) {
            let why = "this address names no owner; use the one that the owner's `library provision` prints";
            return Err(Error::invalid(why));
        }
        let is_attested = attested.is_some();
        let parse = || {
            let (host, key) = attested.or(text.trim().strip_prefix(SCHEME))?.split_once('/')?;
            is_host_and_port(host).then_some(Self {
                host: host.to_owned(),
                key: key.parse().ok()?,
                is_attested,
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "a library's address is {SCHEME}HOST:PORT/KEY, as in the gateway's --address-file, \
                 or @FILE for a file that holds it"
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_file_is_anchored() {
        let file = std::env::current_dir().unwrap().join("address");
        assert_eq!(Address::anchor("@address").unwrap(), format!("@{}", file.display()));
        assert_eq!(Address::anchor("veilram+library://a:1/b").unwrap(), "veilram+library://a:1/b");
    }
}
