//! Who may use a server. Only the tokens' hashes are stored.
//!
//! The other two servers keep a sealed copy of the list, so that a restored server neither forgets
//! a client nor a revocation. Of two entries for a name, the later one holds.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use veilram_crypto::{Entropy, Key, checksum};
use veilram_error::{Error, Result};
use veilram_system::files::{cannot, check_version, parse_toml, read_if_there, replace};

use super::Folder;
use crate::client::server_entry;

pub(super) const FILE: &str = "tokens.toml";
/// Holds the hash of the list that the other two are known to keep.
const DEPOSITED: &str = "tokens-deposited";
const MAX_NAMES: usize = 10_000;

#[derive(Clone, PartialEq, Deserialize, Serialize)]
struct Entry {
    /// None once it is revoked.
    hash: Option<String>,
    read_only: bool,
    changed_micros: u64,
}

/// A server's list of clients.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub struct Tokens {
    version: u32,
    #[serde(default)]
    client: BTreeMap<String, Entry>,
}

/// What `allow` has made.
pub struct NewToken {
    /// This server's part of the client's `client.toml`.
    pub entry: String,
    /// Whether it cannot write.
    pub read_only: bool,
    /// Whether an earlier token has ended.
    pub replaces: bool,
}

fn hash(token: &[u8]) -> String {
    hex::encode(checksum(token))
}

impl Tokens {
    fn parse(bytes: Option<&[u8]>, path: &Path) -> Result<Self> {
        let text = String::from_utf8_lossy(bytes.unwrap_or(b"version = 1"));
        let tokens: Self = parse_toml(&text, path)?;
        check_version(tokens.version, path).map(|()| tokens)
    }

    fn to_toml(&self) -> String {
        toml::to_string(self).expect("TOML holds strings and numbers")
    }

    /// Each client's name, and whether it is read-only.
    pub fn clients(&self) -> impl Iterator<Item = (&str, bool)> {
        let valid = self.client.iter().filter(|(_, entry)| entry.hash.is_some());
        valid.map(|(name, entry)| (name.as_str(), entry.read_only))
    }

    fn set(&mut self, name: &str, hash: Option<String>, read_only: bool) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let after = self.client.get(name).map_or(0, |old| old.changed_micros.saturating_add(1));
        self.client.insert(name.into(), Entry { hash, read_only, changed_micros: now.max(after) });
    }
}

impl Folder {
    /// The list of clients.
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
        let entry = server_entry(self.client_address(), self.peer().public_key, &token);
        let mut new = NewToken { entry, read_only: false, replaces: false };
        self.change_tokens(|tokens| {
            let old = tokens.client.get(name);
            new.read_only = read_only.or(old.map(|old| old.read_only)).unwrap_or(false);
            new.replaces = old.is_some_and(|old| old.hash.is_some());
            tokens.set(name, Some(hash(token.as_bytes())), new.read_only);
            match tokens.client.len() > MAX_NAMES {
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

    /// A copy of a list that only this server can open.
    pub fn seal_tokens(&self, tokens: &Tokens, entropy: &Entropy) -> Vec<u8> {
        self.tokens_key().seal_box(entropy, &[], tokens.to_toml().as_bytes())
    }

    /// Takes in what is newer in a sealed copy.
    pub(crate) fn merge_tokens(&self, sealed: Vec<u8>) -> Result<()> {
        self.merge(sealed, true)
    }

    /// Takes in the revocations and replaced tokens that are newer in a sealed copy. It adds no
    /// client, since the copy may be of an earlier table with the same key.
    pub fn merge_revocations(&self, sealed: Vec<u8>) -> Result<()> {
        self.merge(sealed, false)
    }

    /// A copy that does not open is no copy.
    fn merge(&self, mut sealed: Vec<u8>, may_add: bool) -> Result<()> {
        let Ok(text) = self.tokens_key().open_box(&[], &mut sealed) else { return Ok(()) };
        let copy = Tokens::parse(Some(text), Path::new(FILE))?;
        self.change_tokens(|tokens| {
            for (name, entry) in copy.client {
                let is_news = match tokens.client.get(&name) {
                    Some(own) => own.changed_micros < entry.changed_micros,
                    None => may_add || entry.hash.is_none(),
                };
                if is_news {
                    tokens.client.insert(name, entry);
                }
            }
            Ok(())
        })
    }

    pub(crate) fn note_deposited(&self, tokens: &Tokens) -> Result<()> {
        match self.is_deposited(tokens)? {
            true => Ok(()),
            false => replace(self.path.join(DEPOSITED), hash(tokens.to_toml().as_bytes())),
        }
    }

    /// Whether the other two keep this very list, so that it outlives this server's disk.
    pub fn is_deposited(&self, tokens: &Tokens) -> Result<bool> {
        let noted = read_if_there(&self.path.join(DEPOSITED))?;
        Ok(noted == Some(hash(tokens.to_toml().as_bytes()).into()))
    }

    /// Where the copy of another server's list is kept.
    pub(crate) fn kept_for(&self, server: usize) -> PathBuf {
        self.path.join(format!("tokens-of-{server}"))
    }
}

/// Whose a token is.
#[derive(Clone)]
pub(crate) struct Holder {
    pub name: Arc<str>,
    pub read_only: bool,
    hash: Arc<str>,
}

/// The list as a running server sees it: read again whenever the file is another.
pub(crate) struct Gate {
    path: PathBuf,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    stamp: Option<(u64, u64, i64, i64)>,
    /// Held open, so that no later file gets its number.
    file: Option<File>,
    holders: HashMap<String, Holder>,
    edition: u64,
}

impl Gate {
    pub fn new(folder: &Folder) -> Self {
        Self { path: folder.path.join(FILE), seen: Mutex::default() }
    }

    fn current<T>(&self, look: impl FnOnce(&Seen) -> T) -> Result<T> {
        let stamp =
            |file: std::fs::Metadata| (file.ino(), file.len(), file.ctime(), file.ctime_nsec());
        let mut seen = self.seen.lock();
        if std::fs::metadata(&self.path).ok().map(stamp) != seen.stamp {
            let mut next = Seen { edition: seen.edition + 1, ..Seen::default() };
            if self.path.exists() {
                let (failed, mut bytes) = (cannot("read", &self.path), Vec::new());
                let file = next.file.insert(File::open(&self.path).map_err(&failed)?);
                next.stamp = Some(stamp(file.metadata().map_err(&failed)?));
                file.read_to_end(&mut bytes).map_err(&failed)?;
                for (name, entry) in Tokens::parse(Some(&bytes), &self.path)?.client {
                    let Some(hash) = entry.hash else { continue };
                    let (name, read_only) = (name.into(), entry.read_only);
                    next.holders
                        .insert(hash.clone(), Holder { name, read_only, hash: hash.into() });
                }
            }
            *seen = next;
        }
        Ok(look(&seen))
    }

    /// The lookup is by hash, so its time tells nothing about any token.
    pub fn holder(&self, token: &[u8]) -> Result<Option<Holder>> {
        self.current(|seen| seen.holders.get(&hash(token)).cloned())
    }

    /// Whether the token has been neither revoked nor replaced since.
    pub fn still_admits(&self, holder: &Holder) -> bool {
        self.current(|seen| seen.holders.contains_key(&*holder.hash)).unwrap_or(false)
    }

    /// A number that changes with the list.
    pub fn edition(&self) -> Result<u64> {
        self.current(|seen| seen.edition)
    }
}
