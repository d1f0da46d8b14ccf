//! Arrays and maps with secret indexes. Internal: depend on `veilram` instead.
//!
//! Every array implements [`Memory`], and has an estimate of its cost by which [`Scheme`] chooses
//! among them. A new one needs those two, a variant of `Scheme`, and a set-up in [`audit`].
//! [`socs`] stands apart, since one party knows its indexes.

pub mod audit;
mod choice;
mod circuit;
mod cost;
mod dictionary;
mod dpf;
pub mod giga;
mod heap;
mod hooks;
mod interface;
mod matrix;
mod packed;
mod repeats;
mod scan;
pub mod socs;
mod sqrt;

pub use choice::{Scheme, start_party};
pub use circuit::CircuitOram;
pub use cost::{Demand, Estimate, Setting};
pub use dictionary::Dictionary;
pub use dpf::{Dpf, DpfPlan};
pub use heap::Heap;
pub use interface::{Access, Init, Memory, Shape};
pub use scan::{Scan, SlicedScan, TransferScan};
pub use sqrt::{Sqrt, SqrtPlan};
