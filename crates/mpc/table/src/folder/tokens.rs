//! Who may use a server. Only the tokens' hashes are stored.
//!
//! Each server deposits a sealed copy of its list with the other two, so that a restored server
//! forgets neither a client nor a revocation. Of two entries for one name, the later counts.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use veilram_crypto::{Entropy, Key, checksum};
use veilram_error::{Error, Result};
use veilram_system::files::{check_version, parse_toml, read_if_there, replace};

use super::ServerFolder;
use crate::format::settings::{ServerEntry, TokenEntry, TokenHash, TokensFile};

pub(super) const FILE: &str = "tokens.toml";
/// This file holds the checksum of the list that the other two servers are known to keep.
const DEPOSITED: &str = "tokens-deposited";
const MAX_NAMES: usize = 10_000;

/// A server's list of clients.
#[derive(Clone, PartialEq)]
pub struct Tokens(pub(super) TokensFile);

/// What `allow` has made.
pub struct NewToken {
    /// This server's part of the client's `client.toml`.
    pub entry: String,
    /// Whether the token allows only gets.
    pub read_only: bool,
    /// Whether the name had a token before, which has now ended.
    pub replaces: bool,
}

impl Tokens {
    /// Parses the content of the file at `path`. A missing file is an empty list.
    pub(super) fn parse(bytes: Option<&[u8]>, path: &Path) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes.unwrap_or(b"version = 1"));
        let file: TokensFile = parse_toml(&text, path)?;
        check_version(file.version, path).map(|()| Self(file))
    }

    fn to_toml(&self) -> String {
        toml::to_string(&self.0).expect("TOML holds strings and numbers")
    }

    fn checksum_in_hex(&self) -> String {
        hex::encode(checksum(self.to_toml().as_bytes()))
    }

    /// Lists the clients that have access: each one's name, and whether it is read-only.
    pub fn clients(&self) -> impl Iterator<Item = (&str, bool)> {
        let valid = self.0.client.iter().filter(|(_, entry)| entry.hash.is_some());
        valid.map(|(name, entry)| (name.as_str(), entry.read_only))
    }

    fn set(&mut self, name: &str, hash: Option<TokenHash>, read_only: bool) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        // The new entry has to win a merge with the old one, even if the clock was set back.
        let after = self.0.client.get(name).map_or(0, |old| old.changed_micros.saturating_add(1));
        self.0
            .client
            .insert(name.into(), TokenEntry { hash, read_only, changed_micros: now.max(after) });
    }
}

impl ServerFolder {
    /// Reads the list of clients.
    pub fn tokens(&self) -> Result<Tokens> {
        let path = self.path.join(FILE);
        Tokens::parse(read_if_there(&path)?.as_deref(), &path)
    }

    fn change_tokens(&self, change: impl FnOnce(&mut Tokens) -> Result<()>) -> Result<()> {
        let _lock = self.lock_settings()?;
        let before = self.tokens()?;
        let mut tokens = before.clone();
        change(&mut tokens)?;
        if tokens == before { Ok(()) } else { replace(self.path.join(FILE), tokens.to_toml()) }
    }

    /// Gives a client a new token, in place of any before. Unless `read_only` is given, a known
    /// name keeps its rights, and a new one may write.
    pub fn allow(&self, name: &str, read_only: Option<bool>) -> Result<NewToken> {
        if name.trim().is_empty() || name.len() > 100 || name.contains(char::is_control) {
            return Err(Error::invalid("a client's name is one line of 1 to 100 bytes"));
        }
        let token = hex::encode(Entropy::from_os()?.bytes::<32>());
        let entry = ServerEntry {
            address: self.client_address().into(),
            public_key: self.peer().public_key.to_string(),
            token: token.clone(),
        };
        let mut new = NewToken { entry: entry.into_toml(), read_only: false, replaces: false };
        self.change_tokens(|tokens| {
            let old = tokens.0.client.get(name);
            new.read_only = read_only.or(old.map(|old| old.read_only)).unwrap_or(false);
            new.replaces = old.is_some_and(|old| old.hash.is_some());
            tokens.set(name, Some(TokenHash::of(&token)), new.read_only);
            match tokens.0.client.len() > MAX_NAMES {
                true => Err(Error::invalid(format!(
                    "a server knows at most {MAX_NAMES} names; reuse one"
                ))),
                false => Ok(()),
            }
        })?;
        Ok(new)
    }

    /// Ends a client's access, at once.
    pub fn revoke(&self, name: &str) -> Result<()> {
        self.change_tokens(|tokens| {
            let Some((_, read_only)) = tokens.clients().find(|(known, _)| *known == name) else {
                return Err(Error::not_found(format!(
                    "no client is called {name}; `status` lists them"
                )));
            };
            tokens.set(name, None, read_only);
            Ok(())
        })
    }

    fn tokens_key(&self) -> Key {
        self.identity.derive("table tokens")
    }

    /// Seals a copy of the list, which only this server can open.
    pub fn seal_tokens(&self, tokens: &Tokens, entropy: &Entropy) -> Vec<u8> {
        self.tokens_key().seal_box(entropy, &[], tokens.to_toml().as_bytes())
    }

    /// Takes in the entries of a sealed copy that are newer than this server's own.
    pub(crate) fn merge_tokens(&self, sealed: Vec<u8>) -> Result<()> {
        self.merge(sealed, true)
    }

    /// Takes in the revocations and replaced tokens that are newer in a sealed copy. It adds no
    /// client, since the copy may be of an earlier table with the same key.
    pub fn merge_revocations(&self, sealed: Vec<u8>) -> Result<()> {
        self.merge(sealed, false)
    }

    /// A copy that cannot be opened is ignored, as is the empty message of a server that keeps
    /// none.
    fn merge(&self, mut sealed: Vec<u8>, may_add: bool) -> Result<()> {
        let Ok(text) = self.tokens_key().open_box(&[], &mut sealed) else { return Ok(()) };
        let copy = Tokens::parse(Some(text), Path::new(FILE))?;
        self.change_tokens(|tokens| {
            for (name, entry) in copy.0.client {
                let is_news = match tokens.0.client.get(&name) {
                    Some(own) => own.changed_micros < entry.changed_micros,
                    None => may_add || entry.hash.is_none(),
                };
                if is_news {
                    tokens.0.client.insert(name, entry);
                }
            }
            Ok(())
        })
    }

    pub(crate) fn note_deposited(&self, tokens: &Tokens) -> Result<()> {
        match self.is_deposited(tokens)? {
            true => Ok(()),
            false => replace(self.path.join(DEPOSITED), tokens.checksum_in_hex()),
        }
    }

    /// Whether the other two keep this very list, so that it outlives this server's disk.
    pub fn is_deposited(&self, tokens: &Tokens) -> Result<bool> {
        let noted = read_if_there(&self.path.join(DEPOSITED))?;
        Ok(noted == Some(tokens.checksum_in_hex().into()))
    }

    /// Returns the path at which this server keeps the sealed list of another.
    pub(crate) fn kept_for(&self, server: usize) -> PathBuf {
        self.path.join(format!("tokens-of-{server}"))
    }
}
