//! A vault as a FUSE file system. Internal: depend on `veilram` instead.
//!
//! The rules of the file system are in `veilram_fs::mounted`. This crate speaks to the kernel:
//! `requests` takes its calls on many threads, `lock_server` answers those for locks on one, and
//! `background` runs what has to happen without a call.

mod appends;
mod background;
mod convert;
mod handles;
mod listings;
mod lock_messages;
mod lock_server;
mod mount;
mod options;
mod reports;
mod requests;
mod state;
mod steady;
mod writes;
mod xattrs;

pub use mount::{Mount, Unmounter};
pub use options::{Options, Tuning};
