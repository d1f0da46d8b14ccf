//! PD-ORAM (Sion and Williams, "Fast Oblivious Storage"): blocks on untrusted storage, with the
//! access pattern hidden. Internal: depend on `veilram` instead.
//!
//! An access registers in the log, probes the stored runs, and posts its result to the log. Full
//! logs become runs, and runs merge in the background. The storage learns the number of accesses,
//! their timing and how they are batched. `docs/security.md` has the argument, and
//! `docs/vault-format.md` the stored format.
//!
//! Five parts each own their state, and none of them knows the engine:
//!
//! | Part | What it owns |
//! |---|---|
//! | `log` | the order of all queries and results, and what waits to be appended |
//! | `history` | the proof that the vault was neither rolled back nor forked |
//! | `layout` | where the blocks lie; it is a trait, which `levels` and `partitions` implement |
//! | `checkpoint` | the root, what is not durable yet, and what may be deleted |
//! | `sharing` | who merges, and who counts as dead, when instances work at once |
//!
//! The `engine` holds all five under one lock, and does the I/O between their transitions.

pub mod audit;
mod batch;
mod blocks;
mod cache;
mod checkpoint;
mod clock;
mod context;
mod disk_cache;
mod engine;
mod estimate;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod geometry;
mod history;
mod inspect;
mod keys;
mod layout;
mod layouts;
mod levels;
mod log;
mod members;
mod names;
mod numbers;
mod partitions;
mod quiet;
mod record;
mod request;
mod salvage;
mod sampler;
mod scan;
pub mod server;
mod settings;
mod shape;
mod sharing;
mod supervisor;
mod survey;
mod vault;
mod walk;

pub use batch::Batch;
pub use blocks::Op;
pub use clock::{Clock, SimulatedTime};
pub use disk_cache::LocalCache;
pub use estimate::Forecast;
pub use geometry::DEFAULT_RAM;
pub use history::{FolderHeadStore, Head, HeadStore, MemoryHeadStore, Place, state_dir};
pub use inspect::Info;
pub use keys::{Member, RecoveryKey, RosterMark, Secret};
pub use layout::{Load, Work};
pub use members::{Members, Rekeying};
pub use names::VaultId;
pub use record::BlockId;
pub use request::ShapeRequest;
pub use salvage::{Salvaged, Validity};
pub use scan::{NoScan, Scanned};
pub use settings::Settings;
pub use shape::{
    DEFAULT_BLOCK_SIZE, DEFAULT_CACHE, DEFAULT_CAPACITY, LayoutKind, LayoutName, Shape,
};
pub use vault::Vault;
