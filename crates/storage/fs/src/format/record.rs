//! A mount's record. The inline bytes of its inode are its version byte and a [`StoredRecord`], and
//! each of its blocks is a list of further [`Claim`]s.

use postcard::fixint::le;
use serde::{Deserialize, Serialize};

use super::ids::InodeNumber;

pub(crate) const RECORD_VERSION: u8 = 1;
/// The record's name in the mount's private folder.
pub(crate) const RECORD_NAME: &[u8] = b"record";
/// The record's node has this number, and the prefix of that folder.
pub(crate) const RECORD_NODE_NUMBER: u32 = 1;
/// The most blocks that a record has beside its inode.
pub(crate) const RECORD_PAGES: u64 = 15;

#[derive(Serialize, Deserialize)]
pub(crate) struct StoredRecord {
    pub revocations: u64,
    #[serde(with = "le")]
    pub heartbeats: u64,
    pub timeout_millis: u64,
    pub receipts: Vec<Receipt>,
    pub pages: u8,
    pub first_claims: Vec<Claim>,
}

/// Identifies one append among those of a mount.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Ticket(pub u64);

/// Says that the append with this ticket was stored, and where in its file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Receipt {
    pub ticket: Ticket,
    pub offset: u64,
}

/// The call that a lock comes from. Locks of different calls never conflict.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "each is the system call of that name")]
pub enum LockCall {
    Fcntl,
    Flock,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum ClaimPurpose {
    Lock(LockCall),
    /// The mount uses this SQLite database through shared memory, so no other mount gets a new
    /// `fcntl` lock on it.
    SharedMemory,
}

/// A range that some program on a mount has locked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub file: InodeNumber,
    pub purpose: ClaimPurpose,
    pub is_exclusive: bool,
    pub start: u64,
    pub end: u64,
}
