//! The usual operations on blocks, in terms of [`Vault::access`]. All look alike to the storage.

use std::num::NonZeroUsize;

use veilram_error::Result;

use crate::batch::Batch;
use crate::cache::Value;
use crate::engine::Posting;
use crate::record::BlockId;
use crate::vault::Vault;

/// One operation of a batch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Op<'a> {
    /// Reads a block.
    Read(BlockId),
    /// Writes a block, up to the vault's block size.
    Write(BlockId, &'a [u8]),
    /// Deletes a block, if it is there.
    Delete(BlockId),
}

impl Op<'_> {
    pub(crate) fn id(self) -> BlockId {
        let (Self::Read(id) | Self::Write(id, _) | Self::Delete(id)) = self;
        id
    }
}

impl Vault {
    /// Performs the operations in order, and returns what each block held before. A long batch
    /// takes several atomic steps, and a failure leaves those before it done.
    pub fn batch(&self, ops: &[Op<'_>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.confirmed(self.batch_unconfirmed(ops, Posting::AtOnce))
    }

    /// Reads blocks in order, with one sync less than [`Vault::batch`], or two for a lone block. The storage can notice that,
    /// so this is for callers whose reads it can tell from their writes anyway.
    pub fn read_many(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let ops: Vec<_> = ids.iter().copied().map(Op::Read).collect();
        self.batch_unconfirmed(
            &ops,
            if ids.len() == 1 { Posting::Lingering } else { Posting::AtOnce },
        )
    }

    fn batch_unconfirmed(&self, ops: &[Op<'_>], posting: Posting) -> Result<Vec<Option<Vec<u8>>>> {
        let ids: Vec<_> = ops.iter().map(|op| op.id()).collect();
        let mut before = Vec::with_capacity(ops.len());
        while before.len() < ops.len() {
            let done = before.len();
            self.access_posting(&ids[done..], 1, posting, |batch| {
                before.truncate(done);
                for (position, &op) in ops[done..][..batch.count()].iter().enumerate() {
                    before.push(batch.get(position).map(<[u8]>::to_vec));
                    match op {
                        Op::Read(_) => {}
                        Op::Write(_, value) => batch.set(position, value),
                        Op::Delete(_) => batch.delete(position),
                    }
                }
                Ok(())
            })?;
        }
        Ok(before)
    }

    /// One operation. Returns what the block held before, so a write is the paper's test-and-set.
    pub fn apply(&self, op: Op<'_>) -> Result<Option<Vec<u8>>> {
        Ok(self.batch(&[op])?.pop().flatten())
    }

    /// An access that covers all of `ids`.
    pub fn update<'v, T>(
        &self,
        ids: &[BlockId],
        act: impl FnMut(&mut Batch<'_, 'v>) -> Result<T>,
    ) -> Result<T> {
        self.access(ids, ids.len(), act)
    }

    /// Lets [`Vault::read_kept`] keep so many bytes of blocks.
    pub fn set_cache_size(&self, bytes: u64) {
        let blocks = NonZeroUsize::new(bytes as usize / self.block_size());
        self.context().cache.lock().set_room(blocks.unwrap_or(NonZeroUsize::MIN));
    }

    /// Asks to keep these blocks from their next access on, and returns those that are kept
    /// already, as of one point in the log. See [`Vault::refresh`].
    pub fn keep(&self, ids: &[BlockId]) -> Result<Vec<Option<Value>>> {
        // This goes through the engine, so that nothing comes from a history that is not verified.
        self.running(|_| Ok(self.want(ids)))
    }

    /// What this returns is verified only while an engine is running.
    pub(crate) fn want(&self, ids: &[BlockId]) -> Vec<Option<Value>> {
        let context = self.context();
        let keys: Vec<_> = ids.iter().map(|id| context.key_of(id)).collect();
        let mut cache = context.cache.lock();
        keys.into_iter().map(|key| cache.want(key)).collect()
    }

    /// Reads blocks as of one point in the log, without an access if all are kept. A single missing
    /// block is read alone, so that a folder's page looks like any other step of a path.
    pub fn read_kept(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut kept = self.keep(ids)?;
        let mut missing = ids.iter().zip(&kept).filter(|(_, kept)| kept.is_none());
        if let (Some((&only, _)), None, 2..) = (missing.next(), missing.next(), ids.len()) {
            self.read_many(&[only])?;
            kept = self.keep(ids)?;
        }
        let copy = |kept: Option<Value>| Some(kept?.map(|value| value.to_vec()));
        match kept.into_iter().map(copy).collect() {
            Some(values) => Ok(values),
            None => self.read_many(ids),
        }
    }
}
