//! An instance at work: while it holds the store's lock, or beside others that share the vault.
//!
//! `state` holds the parts and moves them on together, without I/O. `core` puts that state under a
//! lock and lets threads wait on it. The other files each do one kind of I/O, for which they release
//! the lock, except while the engine opens and closes.
//!
//! Callers' threads make the accesses. Other threads merge, sync and delete; without them (see
//! `Settings::threads`) the callers do that work in line. After any failure the engine refuses
//! further work, and a new one recovers from the storage as if this one had crashed.

mod access;
mod callers;
mod checkpoints;
mod core;
mod exchange;
mod exchange_state;
mod handle;
mod lingering;
mod merges;
mod open;
mod query;
mod rebuild;
mod state;
mod takeover;

pub(crate) use handle::Engine;
pub(crate) use lingering::Posting;
pub(crate) use open::make_room;
