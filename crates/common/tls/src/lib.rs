//! Long-term keys, and TLS between those who pin them. Internal: depend on `veilram` instead.

mod accepting;
mod address;
mod identity;
mod listener;
mod pins;
mod pipe;
mod stream;

pub use accepting::{ACCEPT_PAUSE, AcceptWarnings, widen_backlog};
pub use address::is_host_and_port;
pub use identity::{Identity, PublicKey};
pub use listener::{ConnectionCounts, ConnectionSlot, Listener, Stopper};
pub use pins::Pins;
pub use pipe::Pipe;
pub use rustls::Error as TlsError;
pub use stream::{TlsStream, dial, is_hang_up};
