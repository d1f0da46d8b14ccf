//! A thin layer over vetted ciphers and hashes, and the bounds for padding.
//! Internal: depend on `veilram` instead.

mod key;
mod password;
mod public;
mod random;
mod seal;
pub mod tail;

pub use key::{Key, checksum};
pub use password::PasswordCost;
pub use public::{PublicBytes, verify, wrap_for};
pub use random::{Entropy, Stream};
pub use seal::{Forged, Nonce, TAG_SIZE, nonce};
