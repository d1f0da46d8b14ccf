//! The secrets that one instance has.

use parking_lot::Mutex;
use veilram_crypto::{Key, PublicBytes};
use veilram_error::{Error, ErrorKind, Result};

use super::recovery::RecoveryKey;
use super::slot::{PasswordKey, access_seed, vault_id};
use crate::format::Root;

/// What opens a vault.
#[derive(Clone, Copy)]
pub enum Secret<'a> {
    /// Its password.
    Password(&'a [u8]),
    /// The content of its recovery file.
    Recovery(&'a RecoveryKey),
    /// The seed of a member's key pair.
    Member(&'a Key),
}

pub(crate) struct Keychain {
    /// The master key of the last root that was opened, with its access key.
    master: Mutex<(Key, PublicBytes)>,
    /// The seeds that a master key may be wrapped for. One of a password comes with the salt of its slot.
    seeds: Mutex<Vec<(Key, Option<[u8; 16]>)>>,
}

fn unauthorized(message: &str) -> Error {
    Error::new(ErrorKind::Unauthorized, message)
}

fn unwrap_with(seed: &Key, root: &Root) -> Option<Key> {
    let lock = root.lock.as_ref()?;
    let mut unwrapped = lock.wrapped.iter().filter_map(|wrapped| seed.unwrap_key(wrapped).ok());
    unwrapped.find(|master| access_seed(master).public() == lock.access_key)
}

impl Keychain {
    pub fn new(master: Key) -> Self {
        let access_key = access_seed(&master).public();
        Self { master: Mutex::new((master, access_key)), seeds: Mutex::default() }
    }

    pub fn unlock(root: &Root, secret: Secret<'_>) -> Result<Self> {
        let (master, seed) = match secret {
            Secret::Password(password) => {
                let key = root.key_slot.stretch(password)?;
                let master = match root.lock {
                    Some(_) => unwrap_with(&key.seed(), root),
                    None => key.unwrap(&root.key_slot),
                };
                (
                    master.ok_or_else(|| unauthorized("wrong password"))?,
                    Some((key.seed(), Some(key.salt))),
                )
            }
            Secret::Member(seed) => {
                let refusal = "that key is not a member's of this vault, or was revoked";
                (
                    unwrap_with(seed, root).ok_or_else(|| unauthorized(refusal))?,
                    Some((seed.clone(), None)),
                )
            }
            Secret::Recovery(RecoveryKey { master, .. }) => {
                let fits = match &root.lock {
                    Some(lock) => lock.access_key == access_seed(master).public(),
                    None => vault_id(master) == root.vault_id,
                };
                let refusal =
                    "that recovery file is another vault's, or older than this one's master key";
                (fits.then(|| master.clone()).ok_or_else(|| unauthorized(refusal))?, None)
            }
        };
        Ok(Self { seeds: Mutex::new(Vec::from_iter(seed)), ..Self::new(master) })
    }

    pub fn latest_master(&self) -> Key {
        self.master.lock().0.clone()
    }

    /// Returns the master key of a root. Nothing says yet that the root is genuine.
    pub fn master_of(&self, root: &Root) -> Result<Key> {
        let mut latest = self.master.lock();
        if let Some(lock) = root.lock.as_ref().filter(|lock| lock.access_key != latest.1) {
            let master = self.seeds.lock().iter().find_map(|(seed, _)| unwrap_with(seed, root));
            let refusal =
                "the vault has a new master key, which this key or password was not given";
            *latest = (master.ok_or_else(|| unauthorized(refusal))?, lock.access_key);
        }
        Ok(latest.0.clone())
    }

    /// Remembers a password that this instance sets.
    pub fn add_password(&self, key: &PasswordKey) {
        self.seeds.lock().push((key.seed(), Some(key.salt)));
    }

    pub fn seed_of_password(&self, salt: [u8; 16]) -> Option<Key> {
        self.seeds.lock().iter().find(|(_, own)| *own == Some(salt)).map(|(seed, _)| seed.clone())
    }

    /// Returns the first seed whose public key fits.
    pub fn seed_where(&self, fits: impl Fn(&PublicBytes) -> bool) -> Option<Key> {
        self.seeds.lock().iter().map(|(seed, _)| seed).find(|seed| fits(&seed.public())).cloned()
    }
}
