//! Untrusted storage behind traits. Internal: depend on `veilram` instead.
//!
//! A store does three jobs, and each has a trait: [`BlobStore`], [`LogStore`] and [`Lockable`]. A
//! vault needs all three, which [`Store`] joins. A library's arrays need only the first.

mod folder;
mod interface;
mod memory;
mod observe;
mod prefixed;
mod traffic;

pub use folder::FolderStore;
pub use interface::{BlobStore, Lockable, LogStore, Read, Store, StoreLock};
pub use memory::{Fault, MemoryStore};
pub use observe::{Event, Observed, Observer, Operation, Recorder};
pub use prefixed::Prefixed;
pub use traffic::{Meter, Traffic};
