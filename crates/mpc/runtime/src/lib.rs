//! Setting up a run between parties. Internal: depend on `veilram` instead.
//!
//! The command, its benchmarks, and the Rust and Python APIs all start their runs here, so that
//! they make the same checks. A [`Runtime`] connects the parties that this process plays. Each of
//! them then calls [`compute`] for a program of Veilram's own, or [`start_program`] for a user's.

mod array;
mod collections;
mod format;
mod program;
mod runtime;

pub use array::UserArray;
pub use collections::{UserDictionary, UserHeap};
pub use format::Language;
pub use program::{compute, run_program, start_program};
pub use runtime::{RunOptions, Runtime};
