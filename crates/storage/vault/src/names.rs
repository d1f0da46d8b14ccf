//! The random and pseudorandom names in a vault. Each kind has a type, so that none passes for
//! another.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub [u8; 16]);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:032x}", u128::from_be_bytes(self.0))
            }
        }
    )*};
}

names! {
    /// What a vault and its copies are known by. The storage can read it, and could forge it.
    VaultId,
    /// Names the time from one rebuild of the whole vault to the next.
    EpochName,
    /// Names a run. All of the run's keys are derived from it.
    RunName,
    /// Names the temporary cells of one oblivious shuffle.
    ShuffleName,
    /// The keyed hash of an old page of the history.
    PageName,
    /// The name under which an instance writes log entries, until one of them is displaced.
    WriterName,
    /// The name by which the root knows the instance that does the merges.
    BuilderName,
    /// The authentication tag of a log entry, which the next entry repeats.
    EntryTag,
}

/// A run's filter is built by a shuffle of the run's own name.
impl From<RunName> for ShuffleName {
    fn from(run: RunName) -> Self {
        Self(run.0)
    }
}

/// The random name under which one process shares a vault.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SessionId(pub u64);

impl SessionId {
    /// Reads the session from the name of a writer or a builder that shares the vault.
    pub(crate) fn of_name(name: [u8; 16]) -> Self {
        Self(u64::from_le_bytes(name.as_chunks().0[0]))
    }

    /// Makes a random name start with this session.
    pub(crate) fn mark(self, mut name: [u8; 16]) -> [u8; 16] {
        name[..8].copy_from_slice(&self.0.to_le_bytes());
        name
    }
}
