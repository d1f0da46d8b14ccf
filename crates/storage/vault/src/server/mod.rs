//! The untrusted side of a vault. It holds no key, and nothing it returns is believed unchecked.

mod backoff;
mod hub;
mod interface;
mod local;

pub use hub::{Hub, HubConnection};
pub use interface::{Access, Fetch, LogReply, TAIL_BYTES, VaultServer};
pub(crate) use interface::{check_size, unless_damaged, xor};
pub use local::LocalServer;

pub use crate::format::{Checksum, Cursor, Group, Object};
pub use crate::names::{EpochName, PageName, RunName, SessionId, ShuffleName};
pub use crate::numbers::Period;
