//! How a password wraps the master key, and what else follows from that key.

use unicode_normalization::UnicodeNormalization;
use veilram_crypto::{Entropy, Key, PasswordCost};
use veilram_error::{Error, Result};
use zeroize::Zeroizing;

use crate::format::{KeySlot, MAGIC};
use crate::names::VaultId;

pub(super) fn id_key(first_master: &Key) -> Key {
    first_master.derive("vault id", &[])
}

/// The id reveals nothing of the key.
pub(crate) fn vault_id(first_master: &Key) -> VaultId {
    VaultId(id_key(first_master).hash(&[]))
}

/// Returns the seed of the key pair by which an instance shows a server that it has this master key.
pub(crate) fn access_seed(master: &Key) -> Key {
    master.derive("server access", &[])
}

/// A password after Argon2id.
pub(crate) struct PasswordKey {
    key: Key,
    cost: PasswordCost,
    pub(super) salt: [u8; 16],
}

impl KeySlot {
    pub(super) fn stretch(&self, password: &[u8]) -> Result<PasswordKey> {
        let Self { memory_kib, passes, lanes, salt, .. } = *self;
        let cost = PasswordCost { memory_kib, passes, lanes };
        Ok(PasswordKey { key: cost.stretch(&normalise(password), &salt)?, cost, salt })
    }
}

impl PasswordKey {
    pub fn new(password: &[u8], cost: PasswordCost, entropy: &Entropy) -> Result<Self> {
        if password.is_empty() {
            return Err(Error::invalid("the password is empty"));
        }
        let salt = entropy.bytes();
        Ok(Self { key: cost.stretch(&normalise(password), &salt)?, cost, salt })
    }

    /// Returns the seed of the key pair that the password stands for in a roster.
    pub(super) fn seed(&self) -> Key {
        self.key.derive("member", &[])
    }

    /// Returns the slot of a vault with a roster, which holds no key.
    pub(super) fn empty_slot(&self) -> KeySlot {
        let PasswordCost { memory_kib, passes, lanes } = self.cost;
        KeySlot { memory_kib, passes, lanes, salt: self.salt, wrapped: Vec::new() }
    }

    pub fn slot_with(&self, master: &Key, entropy: &Entropy) -> KeySlot {
        KeySlot { wrapped: self.key.seal_box(entropy, MAGIC, master.expose()), ..self.empty_slot() }
    }

    pub(super) fn unwrap(&self, slot: &KeySlot) -> Option<Key> {
        let mut wrapped = Zeroizing::new(slot.wrapped.clone());
        self.key.open_box(MAGIC, &mut wrapped).ok()?.try_into().ok().map(Key::from_bytes)
    }
}

/// Keyboards differ in how they compose accents, so text is brought to Unicode NFC.
fn normalise(password: &[u8]) -> Zeroizing<Vec<u8>> {
    let Ok(text) = str::from_utf8(password) else { return Zeroizing::new(password.to_vec()) };
    // NFC at most triples a text, and a string that has to grow leaves copies behind.
    let mut composed = String::with_capacity(3 * text.len());
    composed.extend(text.nfc());
    Zeroizing::new(composed.into_bytes())
}
