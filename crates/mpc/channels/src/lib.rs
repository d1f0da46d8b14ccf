//! Authenticated, metered channels between parties. Internal: depend on `veilram` instead.

mod channels;
mod connect;
mod delay;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod handshake;
mod local;
mod meeting;
mod peers;
mod transcript;
mod venue;
mod wire;

pub use channels::{Channels, Traffic};
pub use connect::{Options, connect, connect_unless};
pub use delay::Link;
pub use local::{Transport, run_local};
pub use peers::{Peer, Peers};
pub use transcript::{Flow, Received, Seen};
pub use venue::Venue;

#[cfg(target_endian = "big")]
compile_error!("words cross the wire as they lie in memory, which has to be little-endian");
