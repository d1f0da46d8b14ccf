//! Reading and writing trees on this machine's disk.

mod extract;
mod source;

pub(crate) use extract::extract;
pub(crate) use source::Content;
pub use source::{Exclude, Source};
