//! Everything that a library stores or sends.
//!
//! These types are frozen. Postcard writes fields and variants by their order, and TOML by their
//! names, so moving or renaming one changes the format. A change takes a new version.

mod error_code;
mod messages;
mod stored;

pub(crate) use error_code::ErrorCode;
pub(crate) use messages::{
    Collateral, Credentials, Endorsement, Found, PROTOCOL_VERSION, Provision, Reply, Request, Start,
};
pub use stored::{Arrangement, BlockLayout, Date, Listed, Padding, Rights};
pub(crate) use stored::{
    Contents, Digest, Entry, FolderId, Invitation, MASTERS, PartitionsRecord, Settings, Source,
    StoredEdition, UPDATES, UndatedEntry, VERSION, Volume, WORK,
};
