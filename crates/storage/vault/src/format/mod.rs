//! Everything that is stored or sent in the postcard encoding, in versions 2 and 3 of the format. They
//! differ in the manifest alone, which in version 2 always has the levels.
//!
//! These types are frozen. Postcard writes fields in their order and without names, so adding,
//! removing or moving one makes stored vaults unreadable. A change takes a new version and new
//! types. The layouts that are written by hand are in `record`, `log::entry`, `levels::run`
//! and `partitions::header`.

mod copies;
mod levels;
mod members;
mod object;
mod partitions;
mod root;

pub(crate) use copies::{access_key_of, damaged, parse_copy, parse_either};
pub(crate) use levels::{Cycle, Levels, RunShape, StoredRun};
pub(crate) use members::{
    KeyFacts, KeySlot, Lock, RosterChange, RosterNotice, SignedChange, StoredRoster,
};
pub use object::{Checksum, Cursor, Group, Object};
pub(crate) use object::{FOLDERS, ROOT, altered};
pub(crate) use partitions::{
    PartitionCycle, PartitionPlan, PartitionRunShape, Partitions, StoredPartition,
    StoredPartitionRun,
};
pub(crate) use root::{
    Arrangement, Builder, ChainEnd, HistoryPage, MAGIC, Manifest, Notice, Root, StoredLayout,
    VERSION_2, VERSION_3, VERSION_4, decode, decode_front, encode,
};
