//! Authenticated, metered channels between parties. Internal: depend on `veilram` instead.
//!
//! A party gets its [`Channels`] from [`connect()`], from a `PeerConnector` if it is a server that
//! reconnects, or from [`run_local`] if all parties are in one process. Getting all parties
//! connected is called a *meeting*. There can be further sets of connections, the *workers'*
//! channels, so that several threads can each talk to their counterparts.

mod channels;
mod connect;
mod connection;
mod connector;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod handshake;
mod link;
mod local;
mod meeting;
mod peers;
mod transcript;

pub use channels::{Channels, Traffic};
pub use connect::{Options, connect, connect_unless};
pub use connector::PeerConnector;
pub use link::LinkProfile;
pub use local::{Transport, run_local};
pub use peers::{Peer, Peers};
pub use transcript::{Flow, Received, Seen};

#[cfg(target_endian = "big")]
compile_error!("words cross the wire as they lie in memory, which has to be little-endian");
