//! A store in a folder of another machine, reached through the user's own `ssh`. Internal: depend
//! on `veilram` instead.
//!
//! The folder has the layout of a folder store. `protocol` speaks SFTP over one connection, `client`
//! repeats work on a new connection after a cut, and `lock` keeps out other users of the folder.
//!
//! Every write is durable when it returns, and not only after a sync. Otherwise the server could
//! restart between the two, and the sync would succeed on a new connection without the bytes.

mod blobs;
mod client;
mod failure;
mod fence;
mod folder;
mod handles;
mod location;
mod lock;
mod logs;
mod protocol;
mod ssh;
mod store;
#[cfg(test)]
mod tests;
mod token;

pub use location::{SCHEME, SftpLocation};
pub use store::SftpStore;
