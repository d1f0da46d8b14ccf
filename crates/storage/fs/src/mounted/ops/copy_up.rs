//! Copying a file out of its blob before its first change, in steps that show only its class.

use crate::attempt::Attempt;
use crate::model::{Inode, PACKED_BLOCKS};
use crate::mounted::state::MountedFiles;
use crate::mounted::unwritten::Unwritten;
use crate::mounted::write_room::{METADATA_BLOCKS, WriteRoom};
use crate::nodes::Transaction;
use crate::padding::padded_count;

#[derive(Clone, Copy, Default)]
pub(super) struct CopyStep {
    /// The new [`Unwritten::copy_left`].
    pub left: u64,
    /// The blocks that its transaction has to be filled up to.
    pub batch: u64,
}

impl MountedFiles {
    /// Makes the next step if one is due. Only the first `kept` bytes are needed.
    pub(super) fn copy_up(
        &self,
        transaction: &mut Transaction<'_>,
        inode: &mut Inode,
        unwritten: &Unwritten,
        kept: u64,
        room: WriteRoom,
    ) -> Attempt<Option<CopyStep>> {
        let is_padded = self.settings.is_padded;
        let left = match (inode.attributes.extra.content, unwritten.copy_left) {
            (None, 0) => return Ok(None),
            (Some(blob), 0) => padded_count(blob.length.min(kept).div_ceil(self.limits.block_size)),
            (_, left) => left,
        };
        let step = left.min(room.content);
        transaction.copy_up(inode, kept, step, is_padded)?;
        if !is_padded {
            return Ok(Some(CopyStep::default()));
        }
        // The last step also frees the file's packs, unless it has no room for that.
        let batch = room.batch.min(step + METADATA_BLOCKS + PACKED_BLOCKS);
        Ok(Some(CopyStep { left: left - step, batch }))
    }
}
