//! Telling vaults apart without their passwords.

use std::fmt;

use crate::root::Root;
use crate::server::Name;

/// What a vault and its copies are known by. The storage can read it, and could forge it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct VaultId(Name);

impl VaultId {
    /// The id in the bytes of a root, unless they are none or are damaged.
    pub fn of_root(bytes: &[u8]) -> Option<Self> {
        Root::parse_either(bytes).ok().map(|root| Self(root.vault_id))
    }
}

impl fmt::Display for VaultId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}
