//! A change of the tree as one atomic update, which needs no lock, so that a process that dies
//! leaves none behind.
//!
//! A transaction is first worked out on blocks as they were read. It commits if the superblock and
//! all that it rewrites are still the same. That covers the pages that it only read, since every
//! change in a folder rewrites the folder's inode, and every move of a folder the superblock.
//!
//! A *thorough* transaction also brings those pages into its update. If anything differs, it is
//! worked out again inside the update, so that busy neighbours cannot starve it.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use veilram_crypto::checksum;
use veilram_error::{Error, ErrorKind, Result};
use veilram_vault::BlockId;

use super::patch::Patch;
use crate::attempt::{Attempt, Fault, Refusal};
use crate::format::{NodeId, NodePrefix, superblock_id};
use crate::model::{BlobPart, BlockLimits, Inode, Orphan, Superblock};
use crate::padding::PaddedAccesses;
use crate::store::{Batch, BlockStore, copy_values};

/// What a transaction may still have to write after it has freed something: the inodes and pages of a
/// rename between two large folders.
const WRITES_AFTER_FREEING: u64 = 24;

/// How a transaction reads, and what it checks when it commits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TransactionMode {
    /// A command's first attempt. It checks only the superblock and the blocks that it rewrites.
    Plain,
    /// A command's later attempts. They also check the blocks that they have only read.
    Thorough,
    /// A mount's transactions. They are thorough, read through the cache, and write the superblock
    /// only if they change it.
    Mounted,
}

/// Where a transaction reads its blocks, and commits.
#[derive(Clone, Copy)]
pub(crate) struct Backend<'a> {
    pub store: &'a (dyn BlockStore + 'static),
    pub accesses: &'a PaddedAccesses<'a>,
}

impl Backend<'_> {
    fn fetch(self, mode: TransactionMode, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        match mode {
            TransactionMode::Mounted => self.store.read_cached(ids),
            TransactionMode::Plain | TransactionMode::Thorough => self.accesses.read(ids),
        }
    }
}

#[derive(Clone)]
pub(crate) enum BlockWrite {
    Set(Option<Vec<u8>>),
    Patch(Arc<Patch>),
    /// Shortens the block, if it is there.
    Cut(usize),
    /// Takes these parts out of a pack.
    Release(Vec<BlobPart>),
}

/// Makes the whole update fail if applying the writes has, since some of them are in the batch by then.
fn unless_failed<T>(applied: Attempt<T>) -> Result<Attempt<T>> {
    match applied {
        Err(Fault::Failed(error)) => Err(error),
        outcome => Ok(outcome),
    }
}

/// The blocks that a transaction has read, as it found them.
type FoundBlocks = HashMap<BlockId, Option<Vec<u8>>>;

/// The blocks that one change has read and will write. The operations on it are in the modules
/// beside this one.
pub(crate) struct Transaction<'a> {
    /// This is `None` while the transaction is worked out again inside its commit.
    backend: Option<Backend<'a>>,
    mode: TransactionMode,
    pub limits: BlockLimits,
    /// The most blocks that the commit can cover.
    most_blocks: u64,
    pub superblock: Superblock,
    found_superblock: Superblock,
    found: FoundBlocks,
    writes: BTreeMap<BlockId, BlockWrite>,
    /// Those of the writes that are worth caching.
    metadata: Vec<BlockId>,
    /// New nodes are named from this, so that they get the same names when the transaction is
    /// worked out again.
    next_prefix: NodePrefix,
    /// The names of a path on which a folder has to get an inode before the transaction can go on.
    pub needs_inodes: Option<Vec<Vec<u8>>>,
}

impl<'a> Transaction<'a> {
    /// Works `act` out and commits its changes. Only its first run may use the store.
    pub fn attempt<T>(
        backend: Backend<'_>,
        mode: TransactionMode,
        limits: BlockLimits,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Attempt<T> {
        let prefix = NodePrefix(backend.store.entropy().bytes());
        // Every path starts at the root, so a command reads it right away.
        let first = [superblock_id(), NodeId::ROOT.inode_id()];
        let first = &first[..if mode == TransactionMode::Mounted { 1 } else { 2 }];
        let found = first.iter().copied().zip(backend.fetch(mode, first)?).collect();
        let most = backend.store.batch_room()?.most;
        let mut planned = Transaction::over(found, Some(backend), mode, limits, most, prefix)?;
        let value = match act(&mut planned) {
            // The action may have failed only because it saw half of somebody else's change.
            Err(Fault::Failed(_) | Fault::Refused(_)) if planned.is_stale(backend)? => {
                Err(Fault::Changed)
            }
            outcome => outcome,
        }?;
        if planned.writes.is_empty() && planned.superblock == planned.found_superblock {
            return Ok(value);
        }
        let repeated = planned.commit(backend, |found| {
            let mut again = Transaction::over(found, None, mode, limits, most, prefix)?;
            Ok((act(&mut again)?, again))
        })?;
        Ok(repeated.unwrap_or(value))
    }

    /// Writes the changes in one atomic update. If a thorough transaction finds there that its
    /// blocks have changed, it commits what `repeat` makes of them, and returns that run's value.
    fn commit<T>(
        &self,
        backend: Backend<'_>,
        mut repeat: impl FnMut(FoundBlocks) -> Attempt<(T, Transaction<'static>)>,
    ) -> Attempt<Option<T>> {
        let mut ids: Vec<_> =
            [superblock_id()].into_iter().chain(self.writes.keys().copied()).collect();
        let only_read: Vec<_> = self.found.keys().copied().filter(|id| !ids.contains(id)).collect();
        let is_thorough = self.mode != TransactionMode::Plain
            && ids.len() + only_read.len() <= self.most_blocks as usize;
        if is_thorough {
            ids.extend(only_read);
        }
        if self.mode == TransactionMode::Mounted
            && let Some(cache) = backend.store.cache()
        {
            cache.keep(&self.metadata)?;
        }
        let positions: HashMap<_, _> = ids.iter().copied().zip(0..).collect();
        backend.accesses.commit(&ids, |batch| {
            let now = |id: &BlockId| positions.get(id).map(|&position| batch.get(position));
            if self.found.iter().all(|(id, was)| now(id).is_none_or(|now| now == was.as_deref())) {
                return unless_failed(self.apply(batch, &positions).map(|()| None));
            }
            if !is_thorough {
                return Ok(Err(Fault::Changed));
            }
            let found = self.found.keys().map(|id| (*id, now(id).flatten().map(<[u8]>::to_vec)));
            match repeat(found.collect()) {
                Ok((value, again)) => {
                    unless_failed(again.apply(batch, &positions).map(|()| Some(value)))
                }
                Err(fault) => Ok(Err(fault)),
            }
        })?
    }

    fn over(
        found: FoundBlocks,
        backend: Option<Backend<'a>>,
        mode: TransactionMode,
        limits: BlockLimits,
        most_blocks: u64,
        next_prefix: NodePrefix,
    ) -> Result<Self> {
        let superblock = Superblock::decode(found[&superblock_id()].as_deref())?;
        Ok(Self {
            backend,
            mode,
            limits,
            most_blocks,
            found_superblock: superblock.clone(),
            superblock,
            found,
            writes: BTreeMap::new(),
            metadata: Vec::new(),
            next_prefix,
            needs_inodes: None,
        })
    }

    pub fn is_mounted(&self) -> bool {
        self.mode == TransactionMode::Mounted
    }

    /// Returns the fault for a node that is gone. A command starts over, since its path may lead to
    /// another node by now. A mount was asked about this very node, so it has to refuse.
    pub fn node_is_gone(&self) -> Fault {
        if self.is_mounted() { Refusal::Stale.into() } else { Fault::Changed }
    }

    pub fn try_read(&mut self, id: BlockId) -> Attempt<Option<Vec<u8>>> {
        if let Some(BlockWrite::Set(value)) = self.writes.get(&id) {
            return Ok(value.clone());
        }
        if !self.found.contains_key(&id) {
            let backend = self.backend.ok_or(Fault::Changed)?;
            self.found.insert(id, backend.fetch(self.mode, &[id])?.pop().flatten());
        }
        Ok(self.found[&id].clone())
    }

    /// Reads a block that has to be there.
    pub fn read(&mut self, id: BlockId) -> Attempt<Vec<u8>> {
        self.try_read(id)?.ok_or(Fault::Changed)
    }

    /// Reads blocks in one batch, for bytes that cannot change while they exist.
    pub(super) fn read_unchecked(&self, ids: &[BlockId]) -> Attempt<Vec<Option<Vec<u8>>>> {
        Ok(self.backend.ok_or(Fault::Changed)?.accesses.read(ids)?)
    }

    /// Writes an inode or a page, or with `None` deletes it.
    pub fn write(&mut self, id: BlockId, value: Option<Vec<u8>>) {
        self.metadata.push(id);
        self.writes.insert(id, BlockWrite::Set(value));
    }

    /// Writes a block of content, which the transaction does not read.
    pub fn write_content(&mut self, id: BlockId, write: BlockWrite) {
        match (self.writes.get_mut(&id), write) {
            (Some(BlockWrite::Set(Some(bytes))), BlockWrite::Patch(patch)) => patch.apply(bytes),
            (Some(BlockWrite::Set(Some(bytes))), BlockWrite::Cut(length)) => bytes.truncate(length),
            (Some(BlockWrite::Release(parts)), BlockWrite::Release(more)) => parts.extend(more),
            (_, write) => drop(self.writes.insert(id, write)),
        }
    }

    /// Returns how many blocks the transaction has read or written so far.
    pub fn touched_blocks(&self) -> u64 {
        let only_written = self.writes.keys().filter(|id| !self.found.contains_key(*id));
        (self.found.len() + only_written.count()) as u64
    }

    /// Returns whether the commit has room to free so many blocks. If not, a sweep has to.
    pub(super) fn can_free(&self, blocks: u64) -> bool {
        blocks == 0 || self.writes.len() as u64 + blocks + WRITES_AFTER_FREEING <= self.most_blocks
    }

    pub fn try_inode(&mut self, node: NodeId) -> Attempt<Option<Inode>> {
        let inode =
            self.try_read(node.inode_id())?.map(|bytes| Inode::decode(&bytes)).transpose()?;
        Ok(inode.or_else(|| (node == NodeId::ROOT).then(Inode::empty_root)))
    }

    pub fn inode(&mut self, node: NodeId) -> Attempt<Inode> {
        self.try_inode(node)?.ok_or(Fault::Changed)
    }

    /// Returns the inode of a node that no sweep has begun to free.
    pub fn living(&mut self, node: NodeId) -> Attempt<Inode> {
        let inode = self.try_inode(node)?.filter(|inode| !inode.is_dying(self.limits));
        inode.ok_or_else(|| self.node_is_gone())
    }

    pub fn store(&mut self, inode: &Inode) {
        self.write(inode.node.inode_id(), Some(inode.encode()));
    }

    pub fn new_node(&mut self) -> NodeId {
        self.next_prefix = NodePrefix(checksum(&self.next_prefix.0).as_chunks().0[0]);
        NodeId::first_of(self.next_prefix)
    }

    pub fn add_orphan(&mut self, orphan: Orphan) -> Result<()> {
        if self.superblock.orphans.len() >= self.limits.max_orphans() {
            return Err(Error::new(
                ErrorKind::Full,
                "too many puts and removals are under way at once; try again",
            ));
        }
        self.superblock.orphans.push(orphan);
        Ok(())
    }

    pub fn written_blocks(&self) -> usize {
        self.writes.len()
    }

    /// Returns whether any block that the transaction has read has changed since.
    fn is_stale(&self, Backend { store, accesses }: Backend<'_>) -> Result<bool> {
        let ids: Vec<_> = self.found.keys().copied().collect();
        let now = if self.mode == TransactionMode::Mounted {
            store.refresh()?;
            store.read_cached(&ids)?
        } else if ids.len() as u64 <= self.most_blocks {
            // This takes the place of the commit, so that a refusal looks like a change.
            accesses.commit(&ids, |batch| Ok(copy_values(batch, ids.len())))?
        } else {
            accesses.read(&ids)?
        };
        Ok(ids.iter().zip(now).any(|(id, now)| self.found[id] != now))
    }

    /// Puts the writes into the batch of the commit, in which the superblock comes first.
    fn apply(&self, batch: &mut dyn Batch<'_>, positions: &HashMap<BlockId, usize>) -> Attempt<()> {
        if !self.writes.keys().all(|id| positions.contains_key(id)) {
            return Err(Fault::Changed);
        }
        // A command always counts a change, which makes any other command's transaction that
        // overlaps it start over.
        if self.mode != TransactionMode::Mounted || self.superblock != self.found_superblock {
            let changes = self.superblock.changes + 1;
            batch.set(0, Some(Superblock { changes, ..self.superblock.clone() }.encode().into()));
        }
        for (id, write) in &self.writes {
            let position = positions[id];
            let old = batch.get(position);
            let new = match write {
                BlockWrite::Set(value) => value.clone(),
                BlockWrite::Cut(length) => {
                    old.map(|bytes| bytes[..bytes.len().min(*length)].to_vec())
                }
                BlockWrite::Release(parts) => (parts.iter())
                    .try_fold(old.map(<[u8]>::to_vec), |pack, part| {
                        part.release(pack.as_deref())
                    })?,
                BlockWrite::Patch(patch) => {
                    let mut bytes = old.unwrap_or_default().to_vec();
                    patch.apply(&mut bytes);
                    Some(bytes)
                }
            };
            batch.set(position, new.map(Cow::Owned));
        }
        Ok(())
    }
}
