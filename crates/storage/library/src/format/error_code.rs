//! The numbers by which the gateway names a failure, to a reader and to `publish`.

use serde::{Deserialize, Serialize};
use veilram_error::ErrorKind;

const KINDS: [(u8, ErrorKind); 9] = [
    (1, ErrorKind::Other),
    (2, ErrorKind::InvalidInput),
    // This shares its number, and is read back as the kind above.
    (2, ErrorKind::AlreadyExists),
    (3, ErrorKind::NotFound),
    (4, ErrorKind::Unauthorized),
    (5, ErrorKind::Tampered),
    (6, ErrorKind::Unreachable),
    (7, ErrorKind::Full),
    (8, ErrorKind::Incomplete),
];

/// The kind of a failure. It is a number, so that an unknown one can be read too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ErrorCode(pub u8);

impl ErrorCode {
    pub const OTHER: Self = Self(1);

    pub fn of(kind: ErrorKind) -> Self {
        KINDS.iter().find(|(_, known)| *known == kind).map_or(Self::OTHER, |(code, _)| Self(*code))
    }

    pub fn kind(self) -> ErrorKind {
        KINDS.iter().find(|(code, _)| *code == self.0).map_or(ErrorKind::Other, |(_, kind)| *kind)
    }
}
