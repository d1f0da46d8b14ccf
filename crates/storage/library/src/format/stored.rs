//! The private folder's settings, and the names and the catalogue in the store.

use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};
use veilram_crypto::Key;

/// The version of the private folder and of the catalogue that is written.
pub(crate) const VERSION: u32 = 3;
/// The store's folder for the master copies.
pub(crate) const MASTERS: &str = "master";
/// The store's folder for the volumes that were appended to a master.
pub(crate) const UPDATES: &str = "updates";
/// The store's folder for the gateway's arrays or partitions, which can be made anew from the master.
pub(crate) const WORK: &str = "work";

/// The public name of one folder below [`MASTERS`], [`UPDATES`] or [`WORK`], written as 16 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// All that is needed to open a master. It describes the newest volume, whose catalogue names the others.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredEdition {
    #[serde(with = "hex_key")]
    pub key: Key,
    pub blocks: u64,
    pub catalogue_bytes: u64,
    pub layout: BlockLayout,
    /// Whether the volume was appended to others.
    #[serde(default)]
    pub is_update: bool,
    /// How many files are uploads, of which the owner may have no copy.
    #[serde(default)]
    pub uploads: u64,
}

/// Blocks that were written together, under one key.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Volume {
    #[serde(with = "hex_key")]
    pub key: Key,
    pub blocks: u64,
}

/// The content of `partitions/ID/record.toml`, with which the gateway resumes.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct PartitionsRecord {
    pub version: u32,
    #[serde(with = "hex_key")]
    pub key: Key,
    /// The blocks of the bulk load.
    pub loaded: u64,
    /// The name of the last volume that was copied in.
    pub volume: String,
    /// Tells the file of the vault's head from a copy of it.
    pub head_file: String,
}

/// What a reader may do. It is the content of `readers/KEY.json`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rights {
    /// The name by which the owner knows the reader.
    pub name: String,
    /// The folders that the reader is limited to, in composed form. If there are none, all is open.
    pub folders: Vec<String>,
    /// Whether the reader may add, replace and remove files there.
    pub write: bool,
}

/// The content of `invitations/HASH.json`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Invitation {
    pub rights: Rights,
    /// In seconds since 1970.
    pub valid_until: i64,
}

/// How files are cut and fetched.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlockLayout {
    /// The size of a block, in bytes.
    pub block_size: u64,
    /// See [`Padding`].
    pub padding: Padding,
    /// See [`Arrangement`].
    #[serde(default)]
    pub arrangement: Arrangement,
}

/// How the gateway keeps the blocks that it reads from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Arrangement {
    /// Whichever moves fewer blocks with the gateway's memory.
    #[default]
    Auto,
    /// The two arrays of PRO-ORAM.
    Arrays,
    /// The vault's partitions.
    Partitions,
}

impl Default for BlockLayout {
    fn default() -> Self {
        Self { block_size: 64 << 10, padding: Padding::Auto, arrangement: Arrangement::Auto }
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

/// What a catalogue stores.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// The entries are sorted by name.
    pub entries: Vec<Entry>,
    /// There is one for each entry.
    pub sources: Vec<Source>,
    /// The volumes before the one that holds this catalogue, oldest first.
    pub earlier: Vec<Volume>,
}

/// Version 1 stored a list of these: a name, a size, and the three numbers of an [`Entry`]. Version 2 added a list
/// of digests.
pub(crate) type UndatedEntry = (String, u64, u64, u64, u64);

/// Where a file has come from.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Source {
    /// Version 1 recorded none.
    pub digest: Option<Digest>,
    /// A hash of the published file's inode and times, by which it is known to be unchanged.
    pub stamp: Option<u64>,
    /// The content that the owner had published under this name, before an upload replaced it.
    pub replaced: Option<Digest>,
}

/// When a file was last changed. It has a fixed width.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Date {
    #[serde(with = "postcard::fixint::le")]
    seconds: i64,
    #[serde(with = "postcard::fixint::le")]
    nanoseconds: u32,
}

impl Date {
    /// The date of a file that was published without one.
    pub const UNKNOWN: Self = Self { seconds: i64::MIN, nanoseconds: 0 };

    /// Makes one from the seconds since 1970, and the nanoseconds after that.
    pub fn new(seconds: i64, nanoseconds: u32) -> Self {
        Self { seconds, nanoseconds }
    }

    /// Returns the seconds since 1970.
    pub fn seconds(self) -> Option<i64> {
        (self != Self::UNKNOWN).then_some(self.seconds)
    }

    /// Returns the time, if this system can hold it.
    pub fn time(self) -> Option<SystemTime> {
        let distance = Duration::from_secs(self.seconds()?.unsigned_abs());
        let whole = match self.seconds < 0 {
            true => UNIX_EPOCH.checked_sub(distance),
            false => UNIX_EPOCH.checked_add(distance),
        };
        whole?.checked_add(Duration::from_nanos(self.nanoseconds.into()))
    }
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
    /// When it was last changed.
    pub modified: Date,
}

/// One file of the catalogue.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub file: Listed,
    /// The number of the file's first block, counted through all volumes.
    pub first: u64,
    /// The number of the file's own blocks, which is at least one.
    pub blocks: u64,
    /// The number of blocks that a fetch of the file reads, with the padding.
    pub reads: u64,
    /// Whether a reader has uploaded it.
    pub is_upload: bool,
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
