//! Who has the master key, and who has changed that. A root before version 4 has the `KeySlot` alone.

use serde::{Deserialize, Serialize};
use veilram_crypto::PublicBytes;

/// This follows the rest of the root, in the clear.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Lock {
    /// Its seed follows from the master key. A server demands a signature by it.
    pub access_key: PublicBytes,
    /// The master key, for the password and for each member.
    pub wrapped: Vec<Vec<u8>>,
}

/// This follows the rest of the manifest.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct KeyFacts {
    pub has_recovery_file: bool,
    pub roster: Option<StoredRoster>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct StoredRoster {
    /// The vault's id is a hash under this key, which stays when the master key changes.
    pub id_key: [u8; 32],
    pub changes: Vec<SignedChange>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RosterChange {
    /// The password now stands for this key. The first change is one of these.
    Password(PublicBytes),
    Allow {
        name: String,
        key: PublicBytes,
    },
    /// There is a new master key, which the member with the key `revoked` did not get.
    Rekey {
        revoked: Option<PublicBytes>,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SignedChange {
    pub change: RosterChange,
    /// The access key from this change on.
    pub access_key: PublicBytes,
    pub signer: PublicBytes,
    /// It covers the three fields above, and the hash of the vault's id with all earlier changes.
    pub signature: Vec<u8>,
}

/// Changes that keep the master key, on their way through the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct RosterNotice {
    /// It counts only if the roster has so many changes.
    pub follows: u32,
    /// Holds the new changes alone.
    pub roster: StoredRoster,
    pub lock: Lock,
    pub slot: KeySlot,
}

/// The master key, wrapped under a password, with the settings of Argon2id. A vault with a roster has only
/// those settings here.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct KeySlot {
    pub memory_kib: u32,
    pub passes: u32,
    pub lanes: u32,
    pub salt: [u8; 16],
    pub wrapped: Vec<u8>,
}
