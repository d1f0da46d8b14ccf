//! The operations by path, which the command, Rust and Python offer.
//!
//! Each is padded as a whole, and has happened either completely or not at all if it is cut short.
//! Only an update or a merge of a folder links its files one after another.

mod append;
mod compare;
mod estimate;
mod file_system;
mod get;
mod link;
mod names;
mod options;
mod placement;
mod plan;
mod producer;
mod put;
mod put_size;
mod put_stream;
mod resolve;
mod restore;
mod stage;
mod status;
mod update;

pub use compare::Differences;
pub use file_system::FileSystem;
pub use options::{Existing, PutOptions, PutReport};
pub(crate) use put_size::UPDATE_TRANSACTIONS;
pub(crate) use resolve::Reached;
pub use restore::GetReport;
pub(crate) use stage::StagingWriter;
pub use status::{FileVersion, Listed, Status};
