//! Tables of secret rows, which can be joined, filtered, sorted and grouped.
//!
//! A frame has a public number of rows, and a secret bit for each that says whether it counts. The value of
//! a missing cell, and every cell of a row that does not count, is rubbish until a reveal blanks it.

mod groups;
mod input;
mod kind;
mod lazy;
mod merge;
mod ordering;
mod reveal;
mod series;
mod statistic;
mod table;

pub use groups::{Aggregate, MIN_COUNT};
pub use kind::{Cell, HASH_BITS, Kind};
pub use merge::{How, Unique};
pub use reveal::Table;
pub use series::{Operator, Series};
pub use statistic::Statistic;
pub use table::Frame;
