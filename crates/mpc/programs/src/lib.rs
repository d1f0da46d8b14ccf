//! Programs for two or three parties. Internal: depend on `veilram` instead.
//!
//! Each program but `Sum` is written once, for any engine and any memory. Party 0 has the first
//! input and party 1 the second. A third party only helps, and gets no result. The inputs come as
//! slices, and reading them from files is up to the caller.

mod bfs;
mod circuit;
mod join;
pub mod limits;
mod matching;
mod program;
mod public;
mod scrypt;
mod search;
mod sha256;
mod sum;

pub use bfs::{Bfs, Graph, Question};
pub use circuit::Evaluation;
pub use join::{Join, JoinQuery, JoinSide};
pub use matching::Matching;
pub use program::Program;
pub use scrypt::{Scrypt, ScryptCost};
pub use search::Search;
pub use sum::Sum;
