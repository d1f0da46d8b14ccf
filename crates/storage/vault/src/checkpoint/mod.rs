//! Checkpoints: committing a manifest, so that older logs and runs can be deleted.
//!
//! The log alone makes an access durable. Runs can be built again from it, so they are synced only
//! for a checkpoint. Most small runs are merged away before any checkpoint names them, and never
//! reach the disk at all.

mod garbage;
mod manifest;
mod root;
mod state;
mod unsynced;

pub(crate) use manifest::{Manifest, Needs};
pub(crate) use root::{StoredRoot, open_manifest};
pub(crate) use state::{CHECKPOINT_PERIODS, CheckpointState, DurabilityTask};
