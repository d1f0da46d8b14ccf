//! The seam between the files and the blocks that hold them.

mod interface;
mod memory;
mod steady;
mod vault;

pub(crate) use interface::copy_values;
pub use interface::{
    Batch, BatchRoom, BlockCache, BlockStore, BulkLoader, Confirmation, Scanner, Usage,
};
pub use memory::{MemoryBlockStore, MemoryBlocks};
pub(crate) use steady::Pace;
pub use steady::{SteadyRate, SteadyStore};
