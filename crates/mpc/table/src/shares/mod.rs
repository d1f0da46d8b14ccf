//! A server's shares on disk.
//!
//! They are one file, which starts with a snapshot and goes on with the batches since. The file
//! before it stays until all three servers have the new one. It is then kept under another name for
//! as long as another operator's latest backup has its snapshot.
//!
//! This module assumes that what `fsync` has confirmed stays, and that a rename is atomic. A crash
//! may leave any bytes behind the last synced one.

mod copy;
mod files;
mod inventory;
mod reader;
mod writer;

pub(crate) use copy::{copy_kept, copy_unconfirmed};
pub(crate) use files::{StateLocation, remove_all, snapshots};
pub use inventory::SnapshotSummary;
pub(crate) use inventory::{Inventory, summary};
pub(crate) use reader::RecordReader;
pub(crate) use writer::{BatchLog, SnapshotWriter};
