//! What commands tell of an entry.

use std::path::PathBuf;

use veilram_crypto::checksum;

use crate::format::{NodeId, encode};
use crate::model::Attributes;

/// A value that differs whenever a file was replaced or changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion(pub [u8; 32]);

/// One line of a listing.
#[derive(Clone, Debug)]
pub struct Listed {
    /// The path below the folder that was listed. If a file was listed, this is its name.
    pub path: PathBuf,
    /// Its kind, size, mode and time.
    pub attributes: Attributes,
    /// See [`Status::version`].
    pub version: FileVersion,
    /// A link's target, if targets were asked for.
    pub target: Option<PathBuf>,
}

/// What is known of one entry.
#[derive(Clone, Copy, Debug)]
pub struct Status {
    /// Its kind, size, mode and time.
    pub attributes: Attributes,
    /// Differs whenever the entry was replaced or changed.
    pub version: FileVersion,
}

impl Status {
    pub(super) fn of(node: NodeId, attributes: Attributes) -> Self {
        let stored =
            encode(&(node, attributes.to_stored(), attributes.posix, attributes.extra.content));
        Self { attributes, version: FileVersion(checksum(&stored)) }
    }
}
