//! A private key-value service on three servers, and its client. Internal: depend on `veilram`
//! instead.

mod client;
mod folder;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod http;
mod journal;
mod server;
mod session;

pub use client::{Client, Load, OnDuplicate, is_healthy};
pub use folder::{Folder, Local, NewToken, Tokens, back_up, restore_backup};
pub use format::Size;
pub use journal::Summary;
pub use server::{Event, ServeOptions, Server};
