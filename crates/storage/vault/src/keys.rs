//! The master key: how a password wraps it, and the id that it gives the vault.

use unicode_normalization::UnicodeNormalization;
use veilram_crypto::{Entropy, Key, PasswordCost};
use veilram_error::{Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::format::{KeySlot, MAGIC};
use crate::names::VaultId;

/// The id reveals nothing of the key.
pub(crate) fn vault_id(master: &Key) -> VaultId {
    VaultId(master.derive("vault id", &[]).hash(&[]))
}

impl KeySlot {
    pub fn new(
        master: &Key,
        password: &[u8],
        cost: PasswordCost,
        entropy: &Entropy,
    ) -> Result<Self> {
        if password.is_empty() {
            return Err(Error::invalid("the password is empty"));
        }
        let salt = entropy.bytes();
        let key = cost.stretch(&normalise(password), &salt)?;
        let wrapped = key.seal_box(entropy, MAGIC, master.expose());
        let PasswordCost { memory_kib, passes, lanes } = cost;
        Ok(Self { memory_kib, passes, lanes, salt, wrapped })
    }

    pub fn unlock(&self, password: &[u8]) -> Result<Key> {
        let Self { memory_kib, passes, lanes, .. } = *self;
        let cost = PasswordCost { memory_kib, passes, lanes };
        let mut wrapped = Zeroizing::new(self.wrapped.clone());
        let opened = cost.stretch(&normalise(password), &self.salt)?.open_box(MAGIC, &mut wrapped);
        let master = opened.ok().and_then(|bytes| bytes.try_into().ok());
        master
            .map(Key::from_bytes)
            .ok_or_else(|| Error::new(ErrorKind::Unauthorized, "wrong password"))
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
