//! The catalogue of snapshots, which is a folder that no other folder names.
//!
//! Each run of a backup has an entry there, named by [`run_name`]. Its mode says whether it is
//! [`LISTED`] as a snapshot, its size is the length of the run's stream of content, and its content is a
//! [`Description`] at the end of the run's stream of pages. The entry stays until both streams are freed.
//! What the run replaced and kept is a second entry, with [`KEPT_SUFFIX`] in place of [`RUN_SUFFIX`].

use serde::{Deserialize, Serialize};

use super::blobs::{Blob, Extra};
use super::ids::{NodeId, NodePrefix};
use super::nodes::{StoredAttributes, Time};

pub(crate) const CATALOGUE: NodeId = NodeId { prefix: NodeId::ROOT.prefix, number: 1 };
pub(crate) const DESCRIPTION_VERSION: u8 = 1;
pub(crate) const LISTED: u32 = 0o400;
/// These make what was kept sort before the run that replaced it.
pub(crate) const KEPT_SUFFIX: u8 = b'0';
pub(crate) const RUN_SUFFIX: u8 = b'1';

/// The numbers that go with a run's prefix.
pub(crate) const CONTENT_STREAM: u32 = 0;
pub(crate) const PAGE_STREAM: u32 = 1;
/// These blocks have a bit for each block of the pages and then of the content, set once it is freed.
pub(crate) const FREED_BITS: u32 = 2;
pub(crate) const SNAPSHOT_TOP: u32 = 3;

/// It follows its version byte.
#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    pub host: String,
    /// The names that lead to the place of the backup.
    pub path: Vec<Vec<u8>>,
    pub top: StoredAttributes,
    pub extra: Extra,
    pub files: u64,
    pub folders: u64,
    pub bytes: u64,
}

/// Returns a name that sorts by time, for times since 1970.
pub(crate) fn run_name(Time(seconds, nanoseconds): Time, prefix: NodePrefix) -> Vec<u8> {
    let mut name = format!("{seconds:016x}{nanoseconds:08x}{}", hex::encode(prefix.0)).into_bytes();
    name.push(RUN_SUFFIX);
    name
}

/// What this machine notes of a backup under way, so that the next can carry on. Each frame of the
/// journal is a later one of these, or a leaf of files that were put into a stream.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct JournalHeader {
    pub is_bulk: bool,
    /// The run that may still have its lease.
    pub last_run: Option<NodePrefix>,
    /// The earlier runs, each with the length of its content that is in the vault.
    pub whole: Vec<(NodePrefix, u64)>,
    /// That holds only while the superblock has this count of collections.
    pub collections: u32,
    /// The content of the top that the last backup of this source has left at the path.
    pub last_top: Option<Blob>,
}
