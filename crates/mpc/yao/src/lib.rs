//! The two-party engine. Internal: depend on `veilram` instead.
//!
//! It is secure against a party that follows the protocol and studies what it sees. The
//! [`GARBLER`] streams garbled gates to the [`EVALUATOR`]. Bulk data is kept as two XOR shares, in
//! rows of words, and moved by oblivious transfer at a hundredth of the cost of gates.

mod agreement;
mod base_ot;
mod engine;
mod extension;
mod masking;
mod row;
mod switching;
mod waksman;

pub use engine::{EVALUATOR, GARBLER, Yao};
pub use masking::Masking;
pub use row::Row;
pub use waksman::switch_count;
