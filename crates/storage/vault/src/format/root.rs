//! The root with its manifest, the pages of the history, and the notices in the log.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilram_error::{Error, Result};

use super::levels::Levels;
use super::members::{KeySlot, Lock, RosterNotice};
use super::partitions::Partitions;
use crate::names::{BuilderName, EntryTag, EpochName, PageName, VaultId, WriterName};
use crate::numbers::{EntryNumber, Generation, Period, QueryNumber};

pub(crate) const MAGIC: &[u8; 14] = b"veilram vault\n";
/// The format versions of the root and of all that it leads to.
pub(crate) const VERSION_2: u16 = 2;
pub(crate) const VERSION_3: u16 = 3;
pub(crate) const VERSION_4: u16 = 4;

/// What follows the magic and the version in the root.
#[derive(Serialize, Deserialize)]
pub(crate) struct Root {
    /// This is stored in front of the rest.
    #[serde(skip)]
    pub version: u16,
    pub key_slot: KeySlot,
    /// Tells a recovery file of another vault from damage.
    pub vault_id: VaultId,
    pub sealed_manifest: Vec<u8>,
    /// This is stored after the rest, and only in version 4.
    #[serde(skip)]
    pub lock: Option<Lock>,
}

/// `checkpoint::Manifest` explains the fields.
#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest<Layout> {
    pub generation: Generation,
    pub epoch: EpochName,
    pub block_size: u64,
    pub period_length: u64,
    pub capacity: u64,
    pub tick_start: QueryNumber,
    pub layout: Layout,
    pub first_period: Period,
    pub before_first_period: ChainEnd,
    pub last_entry: EntryNumber,
    pub history: HistoryPage,
    pub builder: Option<Builder>,
}

/// What a manifest of version 3 has where version 2 has the levels.
#[derive(Serialize, Deserialize)]
pub(crate) struct Arrangement {
    pub layout: StoredLayout,
    /// The key that hashes ids, if it was carried over from another vault.
    pub block_key: Option<[u8; 32]>,
}

/// There is one variant for each layout.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum StoredLayout {
    Levels(Levels),
    Partitions(Partitions),
}

/// Where the chain of log entries ends.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct ChainEnd {
    pub last_entry: EntryNumber,
    pub tag: EntryTag,
    /// This count is secret, so its encoding has a fixed width.
    #[serde(with = "postcard::fixint::le")]
    pub live_blocks: u64,
}

/// A part of the list of who wrote which log entries.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct HistoryPage {
    /// The page with the writers before these.
    pub earlier: Option<PageName>,
    /// Each writer with its first entry, in order.
    pub writers: Vec<(EntryNumber, WriterName)>,
}

/// The instance that does the merges of a shared vault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Builder {
    pub name: BuilderName,
    /// The generation of the builder's own last commit. A change shows that it is alive.
    pub generation: Generation,
}

/// What all instances have to learn at the same point of the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Notice {
    /// The rest of this tick's query numbers go unused.
    Skip,
    /// The capacity is now so many blocks.
    Grow(u64),
    Password(KeySlot),
    /// The writer rebuilds the vault. Nobody registers while the root names it as the builder.
    Rebuild,
    /// A recovery file is being written.
    RecoveryFile,
    Roster(Box<RosterNotice>),
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always serialises")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    decode_front(bytes).map(|(value, _)| value)
}

/// Also returns the bytes that follow the value.
pub(crate) fn decode_front<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8])> {
    postcard::take_from_bytes(bytes).map_err(|cause| {
        Error::tampered(format!("the vault's metadata is malformed: {cause}")).with_source(cause)
    })
}
