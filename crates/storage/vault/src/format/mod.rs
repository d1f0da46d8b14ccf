//! Everything that is stored or sent in the postcard encoding, as version 2 of the format has it.
//!
//! These types are frozen. Postcard writes fields in their order and without names, so adding,
//! removing or moving one makes stored vaults unreadable. A change takes a new version and new
//! types. The layouts that are written by hand are in `record`, `log::entry` and `levels::run`.

mod levels;
mod object;
mod root;

pub(crate) use levels::{Cycle, Levels, RunShape, StoredRun};
pub use object::{Checksum, Cursor, Group, Object};
pub(crate) use object::{FOLDERS, ROOT, altered};
pub(crate) use root::{
    Builder, ChainEnd, HistoryPage, KeySlot, MAGIC, Manifest, Notice, Root, VERSION, decode, encode,
};
