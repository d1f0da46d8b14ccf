//! Who has the master key.
//!
//! At first it is wrapped under the password alone. With the first member, or the first new master key, the
//! vault gets a *roster*. The password then stands for a key pair like a member's, and the master key is
//! encrypted to each public key. So any member can hand a new master key to all others.

mod keychain;
mod recovery;
mod roster;
mod slot;
mod state;

pub(crate) use keychain::Keychain;
pub use keychain::Secret;
pub use recovery::RecoveryKey;
pub(crate) use roster::Roster;
pub use roster::{Member, RosterMark};
pub(crate) use slot::{PasswordKey, access_seed, vault_id};
pub(crate) use state::{Keys, Revocation};
