//! Backups, and the snapshots that they leave.
//!
//! A backup writes what has changed into two streams, one of content and one of the pages of folders.
//! The new pages lead to old blobs for all the rest. One transaction then links the new top into the tree
//! and enters it in the catalogue. Blobs never change, so nothing that happens to the tree later reaches
//! a snapshot. A *collection* frees the blocks that neither a snapshot nor the tree leads to.

mod backup;
mod builder;
mod catalogue;
mod collect;
mod folder_writer;
mod forget;
mod journal;
mod kept;
mod known;
mod page_cache;
mod policy;
mod previous;
mod reader;
mod sealed_file;
mod streams;

pub use backup::{BackupOptions, BackupReport};
pub use catalogue::Snapshot;
pub(crate) use catalogue::{Run, choose, read_runs, read_snapshots};
pub(crate) use collect::FreedBits;
pub use forget::ForgetReport;
pub use policy::KeepPolicy;
