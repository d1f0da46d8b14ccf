//! PD-ORAM (Sion and Williams, "Fast Oblivious Storage"): blocks on untrusted storage, with the
//! access pattern hidden. Internal: depend on `veilram` instead.
//!
//! An access registers in the log, probes one slot of every live run, and posts its result to the
//! log. Full logs become runs, and runs merge into larger ones in the background. The storage
//! learns the number of accesses, their timing and how they are batched. `docs/security.md` has
//! the argument, and `docs/vault-format.md` the layout.

pub mod audit;
mod batch;
mod blocks;
mod cache;
mod context;
mod engine;
mod estimate;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod geometry;
mod history;
mod id;
mod inspect;
mod job;
mod lanes;
mod log;
mod manifest;
mod memo;
mod merge;
mod place;
mod record;
mod recovery;
mod root;
mod run;
mod salvage;
mod schedule;
pub mod server;
mod vault;

pub use batch::Batch;
pub use blocks::Op;
pub use context::Settings;
pub use engine::Load;
pub use estimate::{Forecast, Work};
pub use geometry::{DEFAULT_BLOCK_SIZE, DEFAULT_CAPACITY, DEFAULT_RAM, Shape};
pub use history::Head;
pub use id::VaultId;
pub use inspect::Info;
pub use memo::{FolderMemo, Memo, MemoryMemo, Place, state_dir};
pub use record::BlockId;
pub use recovery::RecoveryKey;
pub use salvage::{Salvaged, Validity};
pub use vault::{Secret, Vault};
