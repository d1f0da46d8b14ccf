//! Authenticated, metered channels between parties. Internal: depend on `veilram` instead.

mod accepting;
mod channels;
mod connect;
mod delay;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod handshake;
mod identity;
mod listener;
mod local;
mod meeting;
mod peers;
mod pipe;
mod secure;
mod tls;
mod venue;
mod wire;

pub use accepting::{ACCEPT_PAUSE, AcceptWarnings, widen_backlog};
pub use channels::{Channels, Flow, Received, Seen, Traffic};
pub use connect::{Options, connect, connect_unless};
pub use delay::Link;
pub use identity::{Identity, PublicKey};
pub use listener::{Listener, Stopper, Visit};
pub use local::{Transport, run_local};
pub use peers::{Peer, Peers, is_host_and_port};
pub use rustls::Error as TlsError;
pub use secure::{Secure, dial};
pub use venue::Venue;

#[cfg(target_endian = "big")]
compile_error!("words cross the wire as they lie in memory, which has to be little-endian");
