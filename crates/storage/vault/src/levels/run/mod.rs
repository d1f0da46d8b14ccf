//! A run: an immutable, shuffled set of records and dummies (the paper's level and generation).
//!
//! The storage learns the run's [`RunSpec`], and for each probe a uniform bucket and a uniform
//! slot of that bucket that was never probed before.

mod dummies;
mod filter;
mod filter_page;
mod filter_plan;
mod header;
mod index;
mod job;
mod lookup;
mod spec;
mod stored;
mod write;

pub(crate) use filter_plan::FilterPlan;
pub(super) use header::read_headers;
pub(super) use index::fingerprint;
pub(super) use job::{Job, lead};
pub(crate) use spec::RunSpec;
pub(super) use spec::{Life, Slice, record_room};
pub(super) use stored::Run;
pub(super) use write::Contents;
