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

/// What a client may do beyond gets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rights {
    /// Whether it may not write.
    pub read_only: bool,
    /// Whether it may export the table, and learn its exact count.
    pub may_export: bool,
}

impl From<&TokenEntry> for Rights {
    fn from(entry: &TokenEntry) -> Self {
        Self { read_only: entry.read_only, may_export: entry.may_export }
    }
}

/// What `allow` has made.
pub struct NewToken {
    /// This server's part of the client's `client.toml`.
    pub entry: String,
    /// What the token allows.
    pub rights: Rights,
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

    /// Lists the clients that have access: each one's name and rights.
    pub fn clients(&self) -> impl Iterator<Item = (&str, Rights)> {
        let valid = self.0.client.iter().filter(|(_, entry)| entry.hash.is_some());
        valid.map(|(name, entry)| (name.as_str(), entry.into()))
    }

    fn set(
        &mut self,
        name: &str,
        hash: Option<TokenHash>,
        Rights { read_only, may_export }: Rights,
    ) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        // The new entry has to win a merge with the old one, even if the clock was set back.
        let after = self.0.client.get(name).map_or(0, |old| old.changed_micros.saturating_add(1));
        self.0.client.insert(
            name.into(),
            TokenEntry { hash, read_only, may_export, changed_micros: now.max(after) },
        );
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

    /// Gives a client a new token, in place of any before. `change` is given the rights
    /// that the name had. A new one may write, and not export.
    pub fn allow(&self, name: &str, change: impl FnOnce(Rights) -> Rights) -> Result<NewToken> {
        if name.trim().is_empty() || name.len() > 100 || name.contains(char::is_control) {
            return Err(Error::invalid("a client's name is one line of 1 to 100 bytes"));
        }
        let token = hex::encode(Entropy::from_os()?.bytes::<32>());
        let entry = ServerEntry {
            address: self.client_address().into(),
            public_key: self.peer().public_key.to_string(),
            token: token.clone(),
        };
        let mut new =
            NewToken { entry: entry.into_toml(), rights: Rights::default(), replaces: false };
        self.change_tokens(|tokens| {
            let old = tokens.0.client.get(name);
            new.rights = change(old.map(Rights::from).unwrap_or_default());
            new.replaces = old.is_some_and(|old| old.hash.is_some());
            tokens.set(name, Some(TokenHash::of(&token)), new.rights);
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
            let Some((_, rights)) = tokens.clients().find(|(known, _)| *known == name) else {
                return Err(Error::not_found(format!(
                    "no client is called {name}; `status` lists them"
                )));
            };
            // A revoked name that is allowed again has to be given the right to export anew.
            tokens.set(name, None, Rights { may_export: false, ..rights });
            Ok(())
        })
    }

    fn tokens_key(&self) -> Key {
        self.identity.derive("table tokens")
    }

    /// Seals a copy of the list, which only this server can open, or the other two together.
    pub fn seal_tokens(&self, tokens: &Tokens, entropy: &Entropy) -> Vec<u8> {
        self.tokens_key().seal_box(entropy, &[], tokens.to_toml().as_bytes())
    }

    /// Splits the key of the sealed list in two, of which either alone tells nothing.
    pub(crate) fn halves_of_tokens_key(&self) -> [Vec<u8>; 2] {
        let mask = self.identity.derive("table tokens, first half");
        [mask.expose().into(), xor(mask.expose(), self.tokens_key().expose())]
    }

    /// Takes in the entries that are newer than this server's own. Each of the other two servers has returned a
    /// sealed copy and a half of its key.
    pub(crate) fn merge_tokens(&self, returned: Vec<[Vec<u8>; 2]>) -> Result<()> {
        let joined = xor(&returned[0][1], &returned[1][1]).try_into().ok().map(Key::from_bytes);
        for key in joined.into_iter().chain([self.tokens_key()]) {
            returned.iter().try_for_each(|[sealed, _]| self.merge(&key, sealed.clone(), true))?;
        }
        Ok(())
    }

    /// Takes in the revocations and replaced tokens that are newer in a sealed copy. It adds no
    /// client, since the copy may be of an earlier table with the same key.
    pub fn merge_revocations(&self, sealed: Vec<u8>) -> Result<()> {
        self.merge(&self.tokens_key(), sealed, false)
    }

    /// A copy that cannot be opened is ignored, as is the empty message of a server that keeps
    /// none.
    fn merge(&self, key: &Key, mut sealed: Vec<u8>, may_add: bool) -> Result<()> {
        let Ok(text) = key.open_box(&[], &mut sealed) else { return Ok(()) };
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

    /// Returns the paths at which this server keeps the sealed list of another, and a half of its key.
    pub(crate) fn kept_for(&self, server: usize) -> [PathBuf; 2] {
        ["tokens", "half-key"].map(|what| self.path.join(format!("{what}-of-{server}")))
    }
}

fn xor(left: &[u8], right: &[u8]) -> Vec<u8> {
    left.iter().zip(right).map(|(left, right)| left ^ right).collect()
}
