//! A private key-value service on three servers, and its client. Internal: depend on `veilram`
//! instead.
//!
//! The `client` splits a request into three random parts, one for each server. There, `http` checks
//! the token and leaves the part in the inbox of the `service`. In a `session`, the three servers
//! agree on a batch of requests whose parts have all arrived, run it on the oblivious memory,
//! append the result to their `shares` on disk, and answer. The `server` starts both sides.
//!
//! `folder` is what an operator does to a server's files, and `format` defines all that is stored
//! or sent.

mod client;
mod folder;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod http;
mod options;
mod server;
mod service;
mod session;
mod shares;
#[cfg(test)]
mod tests;

pub use client::{Client, Export, Load, OnDuplicate, Page, is_healthy};
pub use folder::{LocalTable, NewToken, Rights, ServerFolder, Tokens, back_up, restore_backup};
pub use format::{Key, KeyHash, TableSize};
pub use options::ServeOptions;
pub use server::Server;
pub use service::Event;
pub use shares::SnapshotSummary;
