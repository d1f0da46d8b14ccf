//! The operations on nodes that commands and mounts share.
//!
//! A `Transaction` changes the tree and a `Walker` reads it. A `Volume` runs them on a block store.

mod blobs;
mod content;
mod directory;
mod disposal;
mod list;
mod names;
mod patch;
mod read;
mod sweep;
mod transaction;
mod view;
mod volume;
mod walk;

pub(crate) use content::Trimmed;
pub(crate) use directory::{build_folder, search_as_typed};
pub(crate) use disposal::{Disposal, LastName, Removable};
pub(crate) use list::{Chosen, FoundNode, NodeList, PackedNodes};
pub(crate) use names::{EntryPlace, NameInFolder, PlacedNode};
pub(crate) use patch::Patch;
pub(crate) use read::{Piece, reading_accesses, reading_place, sort_for_reading};
pub(crate) use sweep::{freeing_series, written_blocks};
pub(crate) use transaction::{BlockWrite, Transaction};
pub(crate) use view::View;
pub(crate) use volume::{Committed, Volume};
pub(crate) use walk::{Walker, content_accesses};
