//! Authenticated, metered channels between parties. Internal: depend on `veilram` instead.

mod channels;
mod connect;
mod delay;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod handshake;
mod local;
mod meeting;
mod peers;
mod venue;
mod wire;

pub use channels::{Channels, Flow, Received, Seen, Traffic};
pub use connect::{Options, connect, connect_unless};
pub use delay::Link;
pub use local::{Transport, run_local};
pub use peers::{Peer, Peers};
pub use venue::Venue;

#[cfg(target_endian = "big")]
compile_error!("words cross the wire as they lie in memory, which has to be little-endian");
