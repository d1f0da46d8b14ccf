//! Arrays and maps with secret indexes. Internal: depend on `veilram` instead.

pub mod audit;
mod choice;
mod circuit;
mod cost;
pub mod giga;
mod packed;
mod scan;
mod seam;
mod sliced_scan;
pub mod socs;
mod sqrt;
mod transfer_scan;

pub use choice::{Demand, Scheme, start_party};
pub use circuit::CircuitOram;
pub use cost::{Estimate, Setting};
pub use scan::Scan;
pub use seam::{Access, Init, Memory, Shape};
pub use sliced_scan::SlicedScan;
pub use sqrt::{Sqrt, SqrtPlan};
pub use transfer_scan::TransferScan;
