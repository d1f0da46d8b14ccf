//! What every Veilram crate shares. Internal: depend on `veilram` instead.

pub mod audit;
mod error;
pub mod files;
pub mod machine;
pub mod owner;
pub mod tail;
pub mod text;

pub use error::{Error, ErrorKind, Result, Skipped};
