//! GigaDORAM (Falk, Ostrovsky, Shtepel and Zhang, 2023): three parties' memory, at a cost that
//! grows with the logarithm of its size.
//!
//! A small cache is scanned, and below it lie ever larger oblivious hash tables. The parties learn
//! the sizes, the number of accesses, and how they are batched. `docs/security.md` argues why, and
//! lists where this departs from the paper.

mod array;
mod cache;
mod cleanse;
mod cuckoo;
mod format;
mod hierarchy;
mod key_planes;
mod map;
mod plan;
pub mod records;
mod row;
mod shuf_table;
mod stash;

pub use array::Giga;
pub use map::{GigaMap, MapAccess, MapShape};
pub(crate) use plan::estimate;
pub use plan::{GigaPlan, Usage};
pub use veilram_rep3::Prf;
