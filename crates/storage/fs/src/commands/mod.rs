//! The operations by path, which the command, Rust and Python offer.
//!
//! Each is padded as a whole, and has happened either completely or not at all if it is cut short.
//! Only an update or a merge of a folder links its files one after another.

mod append;
mod estimate;
mod file_system;
mod get;
mod link;
mod names;
mod options;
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

pub use file_system::FileSystem;
pub use options::{Existing, PutOptions, PutReport};
pub use restore::GetReport;
pub use status::{FileVersion, Listed, Status};
