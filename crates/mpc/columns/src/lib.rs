//! Secret vectors, sorting and frames. Internal: depend on `veilram` instead.
//!
//! A [`Column`] holds one number for each of many rows, bit-sliced, and a [`Bulk`] computes on whole
//! columns. [`Vector`] and [`Frame`] are what users' programs get: they add each step to the hash that the
//! parties compare.

pub mod audit;
mod bits;
mod bulk;
mod column;
pub mod cost;
mod evaluate;
mod frame;
mod hooks;
mod permutation;
mod product;
mod requests;
mod scan;
mod schedule;
mod sort;
mod transpose;
mod vector;

pub use bulk::{Bulk, MAX_ROWS};
pub use column::{Column, bits_for};
pub use frame::{
    Aggregate, Cell, Frame, HASH_BITS, How, Kind, MIN_COUNT, Operator, Series, Statistic, Table,
    Unique,
};
pub use requests::Requests;
pub use sort::Sorted;
pub use vector::{Operand, Vector};
