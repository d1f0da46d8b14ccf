//! The private folder's settings, and the names and the catalogue in the store.

use std::fmt;

use serde::{Deserialize, Serialize};
use veilram_crypto::Key;

/// The version of the private folder and of the catalogue that is written.
pub(crate) const VERSION: u32 = 2;
/// The store's folder for the master copies.
pub(crate) const MASTERS: &str = "master";
/// The store's folder for the arrays. Their keys are in memory alone, so nothing in it is of use
/// once the gateway has ended.
pub(crate) const WORK: &str = "work";

/// The public name of one folder below [`MASTERS`] or [`WORK`], written as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct FolderId(pub [u8; 8]);

impl FolderId {
    /// Accepts only the spelling that this library writes.
    pub fn parse(text: &str) -> Option<Self> {
        let id = Self(u64::from_str_radix(text, 16).ok()?.to_be_bytes());
        (id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for FolderId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", u64::from_be_bytes(self.0))
    }
}

/// The content of `library.toml`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Settings {
    pub version: u32,
    /// The store's location. Without one, it is `store` in the private folder.
    pub store: Option<String>,
    pub edition: Option<StoredEdition>,
}

/// All that is needed to open a master.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredEdition {
    #[serde(with = "hex_key")]
    pub key: Key,
    pub blocks: u64,
    pub catalogue_bytes: u64,
    pub layout: BlockLayout,
}

/// How files are cut and fetched.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockLayout {
    /// The size of a block, in bytes.
    pub block_size: u64,
    /// See [`Padding`].
    pub padding: Padding,
}

impl Default for BlockLayout {
    fn default() -> Self {
        Self { block_size: 64 << 10, padding: Padding::Auto }
    }
}

/// How many blocks are fetched for a file. Folders are padded among folders by the same rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Padding {
    /// The fewest blocks that leave at least 8 files in each class, or all files in one.
    Auto,
    /// The next power of two.
    Pow2,
    /// As many as for the largest file.
    Max,
    /// The file's own number of blocks.
    None,
}

/// What a catalogue stores. Version 1 stored the entries alone.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// The entries are sorted by name.
    pub entries: Vec<Entry>,
    /// There is one digest for each entry.
    pub digests: Vec<Digest>,
}

/// The BLAKE3 hash of a file's content.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Digest(pub [u8; 32]);

/// A file as readers see it listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listed {
    /// Its path below the published folder, with `/` between the parts.
    pub name: String,
    /// The file's size, in bytes.
    pub size: u64,
}

/// One file of the catalogue.
#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub file: Listed,
    /// The number of the file's first block in the master.
    pub first: u64,
    /// The number of the file's own blocks, which is at least one.
    pub blocks: u64,
    /// The number of blocks that a fetch of the file reads, with the padding.
    pub reads: u64,
}

/// Writes and reads a key as hex digits, by way of buffers that are wiped.
mod hex_key {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use veilram_crypto::Key;
    use zeroize::Zeroizing;

    pub fn serialize<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(hex::encode(key.expose())))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
        let digits = Zeroizing::new(String::deserialize(deserializer)?);
        let mut bytes = Zeroizing::new([0; 32]);
        hex::decode_to_slice(&*digits, &mut *bytes)
            .map_err(|_| D::Error::custom("the key is not 64 hex digits"))?;
        Ok(Key::from_bytes(*bytes))
    }
}
