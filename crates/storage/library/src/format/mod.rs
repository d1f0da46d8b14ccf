//! Everything that a library stores or sends.
//!
//! These types are frozen. Postcard writes fields and variants by their order, and TOML by their
//! names, so moving or renaming one changes the format. A change takes a new version.

mod error_code;
mod messages;
mod stored;

pub(crate) use error_code::ErrorCode;
pub(crate) use messages::{Found, PROTOCOL_VERSION, Reply, Request, Start};
pub use stored::{BlockLayout, Listed, Padding};
pub(crate) use stored::{
    Contents, Digest, Entry, FolderId, MASTERS, Settings, StoredEdition, VERSION, WORK,
};
