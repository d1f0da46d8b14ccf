//! `sftp://USER@HOST:PORT/PATH`, taken apart.

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use veilram_error::{Error, Result};

/// What a location on an SFTP server starts with.
pub const SCHEME: &str = "sftp://";

/// A folder on an SFTP server. What is left out is for `ssh` and its configuration to choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SftpLocation {
    pub(crate) user: Option<String>,
    pub(crate) host: String,
    pub(crate) port: Option<u16>,
    /// This starts with a slash, and is taken letter for letter.
    path: String,
}

impl SftpLocation {
    /// Returns the path as the server takes it, for which a relative one starts at the home folder.
    pub(crate) fn folder(&self) -> String {
        match self.path.strip_prefix("/~") {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => format!(".{rest}"),
            _ => self.path.clone(),
        }
    }
}

/// The message quotes nothing of the location, which may hold a password.
fn refusal(why: &str) -> Error {
    Error::invalid(format!(
        "{why}; write {SCHEME}USER@HOST[:PORT]/PATH, or /~/PATH for one in home"
    ))
}

/// Whether `ssh` can take a name neither for an option nor, in a proxy's command, for shell code.
fn is_plain(name: &str, also: &str) -> bool {
    let is_allowed = |letter: char| letter.is_alphanumeric() || also.contains(letter);
    !name.is_empty() && !name.starts_with('-') && name.chars().all(is_allowed)
}

fn host_and_port(text: &str) -> Result<(&str, Option<u16>)> {
    let (host, rest) = match text.strip_prefix('[').and_then(|text| text.split_once(']')) {
        Some((host, rest)) => (host.parse::<Ipv6Addr>().is_ok().then_some(host), rest),
        None => {
            let (host, rest) = text.split_at(text.find(':').unwrap_or(text.len()));
            (is_plain(host, "._-").then_some(host), rest)
        }
    };
    let host = host.ok_or_else(|| refusal("the host's name is missing or not valid"))?;
    if rest.is_empty() {
        return Ok((host, None));
    }
    let port = rest.strip_prefix(':').and_then(|port| port.parse().ok()).filter(|&port| port != 0);
    Ok((host, Some(port.ok_or_else(|| refusal("the port is not a number from 1 to 65535"))?)))
}

impl FromStr for SftpLocation {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let rest = text.strip_prefix(SCHEME).ok_or_else(|| refusal("the scheme is missing"))?;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (user, address) = match authority.rsplit_once('@') {
            Some((user, address)) => (Some(user), address),
            None => (None, authority),
        };
        if user.is_some_and(|user| user.contains(':')) {
            return Err(refusal("a password does not belong in a location, so give ssh a key"));
        }
        if user.is_some_and(|user| !is_plain(user, "._-@+")) {
            return Err(refusal("the user's name is missing or not valid"));
        }
        let (host, port) = host_and_port(address)?;
        let parts: Vec<_> = path.split('/').filter(|part| !["", "."].contains(part)).collect();
        if parts.is_empty() {
            return Err(refusal("the folder's path is missing"));
        }
        if path.contains(char::is_control) {
            return Err(refusal("the folder's path holds a control character"));
        }
        let path = format!("/{}", parts.join("/"));
        Ok(Self { user: user.map(str::to_owned), host: host.to_owned(), port, path })
    }
}

impl fmt::Display for SftpLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(SCHEME)?;
        self.user.iter().try_for_each(|user| write!(f, "{user}@"))?;
        match self.host.contains(':') {
            true => write!(f, "[{}]", self.host)?,
            false => f.write_str(&self.host)?,
        }
        self.port.iter().try_for_each(|port| write!(f, ":{port}"))?;
        f.write_str(&self.path)
    }
}
