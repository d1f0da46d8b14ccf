//! Copying out what is intact in a damaged vault.

mod copy;
mod verdicts;

pub use copy::{SalvageFolder, SalvageReport};
pub(crate) use verdicts::{Verdict, judge};
