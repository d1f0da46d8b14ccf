//! How many blocks one transaction on a file may write.

use veilram_error::Result;

use crate::model::BlockLimits;
use crate::store::{BatchRoom, BlockStore};

/// What a transaction on a file may touch beside its content.
pub(super) const METADATA_BLOCKS: u64 = 16;

/// How many blocks the next transaction may touch. This follows from public numbers alone.
#[derive(Clone, Copy)]
pub(super) struct WriteRoom {
    pub batch: u64,
    /// How many of the `batch` may be content.
    pub content: u64,
    /// The blocks of content in the largest transaction, which costs more.
    pub most_content: u64,
}

impl WriteRoom {
    pub fn of_next(store: &dyn BlockStore, limits: BlockLimits) -> Result<Self> {
        let BatchRoom { most, cheap } = store.batch_room()?;
        let most = most.min((limits.batch() as u64).max(2 * METADATA_BLOCKS));
        let batch = if cheap > 4 * METADATA_BLOCKS { cheap.min(most) } else { most };
        Ok(Self { batch, content: batch - METADATA_BLOCKS, most_content: most - METADATA_BLOCKS })
    }
}
