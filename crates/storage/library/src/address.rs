//! `veilram+library://HOST:PORT/GATEWAY_KEY`, which is no secret.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use veilram_error::{Error, Result};
use veilram_system::text;
use veilram_tls::{PublicKey, is_host_and_port};

const SCHEME: &str = "veilram+library://";

/// Where a gateway is, and who.
#[derive(Clone, Debug)]
pub struct Address {
    /// The host, with its port.
    pub host: String,
    /// The gateway's public key.
    pub key: PublicKey,
}

impl Address {
    /// Reads what a user wrote: the address itself, or `@FILE` for a file that holds it.
    pub fn find(written: &str) -> Result<Self> {
        let Some(file) = written.strip_prefix('@') else { return written.parse() };
        let text = text::read(Path::new(file), 4096)?;
        text.parse()
            .map_err(|cause: Error| Error::invalid(format!("{file}: {cause}")).with_source(cause))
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
        write!(f, "{SCHEME}{}/{}", self.host, self.key)
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (host, key) = text.trim().strip_prefix(SCHEME)?.split_once('/')?;
            is_host_and_port(host).then_some(Self { host: host.to_owned(), key: key.parse().ok()? })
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
