//! The root: the one object that changes. It holds the wrapped master key and the manifest.
//!
//! Its content is stored twice, back to back, each copy with a checksum. The checksum tells damage
//! from a wrong password, and the second copy lets a salvage start despite damage.

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;
use veilram_crypto::{Key, PasswordCost, checksum};
use veilram_error::{Error, ErrorKind, Result};
use zeroize::Zeroizing;

use crate::context::{Context, Settings};
use crate::manifest::{Manifest, decode, encode};

pub(crate) const MAGIC: &[u8; 14] = b"veilram vault\n";
/// The format version of the root and of all that it leads to.
const VERSION: u16 = 2;

/// The master key, wrapped under a password.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct KeySlot {
    cost: PasswordCost,
    salt: [u8; 16],
    wrapped: Vec<u8>,
}

impl KeySlot {
    pub fn new(master: &Key, password: &[u8], settings: &Settings) -> Result<Self> {
        if password.is_empty() {
            return Err(Error::invalid("the password is empty"));
        }
        let (cost, salt) = (settings.password_cost, settings.entropy.bytes());
        let wrapped = cost.stretch(&normalise(password), &salt)?.seal_box(
            &settings.entropy,
            MAGIC,
            master.expose(),
        );
        Ok(Self { cost, salt, wrapped })
    }

    pub fn unlock(&self, password: &[u8]) -> Result<Key> {
        let mut wrapped = Zeroizing::new(self.wrapped.clone());
        let opened =
            self.cost.stretch(&normalise(password), &self.salt)?.open_box(MAGIC, &mut wrapped);
        let master = opened.ok().and_then(|bytes| bytes.try_into().ok());
        master
            .map(Key::from_bytes)
            .ok_or_else(|| Error::new(ErrorKind::Unauthorized, "wrong password"))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Root {
    pub slot: KeySlot,
    /// Tells a recovery file of another vault from damage.
    pub vault_id: crate::server::Name,
    sealed_manifest: Vec<u8>,
    #[serde(skip)]
    version: u16,
}

/// A root as the server holds it, and what is in it.
pub(crate) struct Stored {
    pub bytes: Vec<u8>,
    pub slot: KeySlot,
    pub manifest: Manifest,
}

impl Root {
    pub fn read(context: &Context) -> Result<Stored> {
        let bytes = context.server.root().map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::tampered("the vault's storage was altered: it is empty"),
            _ => error,
        })?;
        Self::open(context, bytes)
    }

    pub fn open(context: &Context, bytes: Vec<u8>) -> Result<Stored> {
        let root = Self::parse(&bytes)?;
        Ok(Stored { manifest: root.manifest(context)?, slot: root.slot, bytes })
    }

    pub fn seal(context: &Context, slot: &KeySlot, manifest: &Manifest) -> Vec<u8> {
        let sealed_manifest = manifest_key(context, VERSION).seal_box(
            &context.settings.entropy,
            &encode(&(slot, context.id)),
            &encode(&(manifest, manifest.builder)),
        );
        let root =
            Self { slot: slot.clone(), vault_id: context.id, sealed_manifest, version: VERSION };
        let mut copy = [&MAGIC[..], &VERSION.to_le_bytes(), &encode(&root)].concat();
        copy.extend(checksum(&copy));
        copy.repeat(2)
    }

    /// Demands that both copies are whole.
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        let root = Self::parse_copy(first)?;
        if first == second { Ok(root) } else { Err(damaged("")) }
    }

    /// Makes do with one whole copy.
    pub fn parse_either(bytes: &[u8]) -> Result<Self> {
        let (first, second) = bytes.split_at(bytes.len() / 2);
        Self::parse_copy(first).or_else(|error| Self::parse_copy(second).map_err(|_| error))
    }

    fn parse_copy(copy: &[u8]) -> Result<Self> {
        let (body, sum) = copy.split_last_chunk().ok_or_else(|| damaged(""))?;
        let rest = body.strip_prefix(MAGIC).ok_or_else(|| damaged(", or is not a vault's"))?;
        let (version, rest) = rest.split_first_chunk().ok_or_else(|| damaged(""))?;
        match (u16::from_le_bytes(*version), checksum(body) == *sum) {
            (version @ 1..=VERSION, true) => Ok(Self { version, ..decode(rest)? }),
            (1..=VERSION, false) => Err(damaged("")),
            (other, false) => Err(damaged(&format!(", or has the unknown format version {other}"))),
            (other, true) => Err(Error::other(format!(
                "this vault has format version {other}, and this release reads up to {VERSION}; \
                 upgrade Veilram"
            ))),
        }
    }

    pub fn manifest(&self, context: &Context) -> Result<Manifest> {
        let mut sealed = self.sealed_manifest.clone();
        let bound = encode(&(&self.slot, self.vault_id));
        let opened = manifest_key(context, self.version).open_box(&bound, &mut sealed);
        let text = opened.map_err(|_| damaged(""))?;
        if self.version == 1 {
            return decode(text);
        }
        decode(text).map(|(manifest, builder)| Manifest { builder, ..manifest })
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

fn manifest_key(context: &Context, version: u16) -> Key {
    context.master.derive("manifest", &version.to_le_bytes())
}

fn damaged(or: &str) -> Error {
    Error::tampered(format!("the vault's storage was altered: root fails its check{or}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_version_is_refused_by_name() {
        let mut copy = [&MAGIC[..], &7u16.to_le_bytes(), b"anything"].concat();
        copy.extend(checksum(&copy));
        let error = Root::parse(&copy.repeat(2)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Other);
        assert!(error.to_string().contains("format version 7"));
    }
}
