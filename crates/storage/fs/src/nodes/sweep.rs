//! Freeing what is on the orphan list.
//!
//! A node's inode goes last, and a folder after all in it, so a sweep that is cut short can be
//! repeated. Two at once do no harm.

use std::borrow::Cow;
use std::path::Path;

use veilram_error::Result;
use veilram_vault::BlockId;

use super::disposal::LastName;
use super::volume::Volume;
use super::walk::Walker;
use crate::attempt::{Fault, Outcome, Retry};
use crate::format::{Blob, Extra, Kind, NodeId};
use crate::model::{
    Attributes, BlobPart, BlockLimits, Body, Extents, Inode, NodeRange, Orphan, Superblock,
};
use crate::padding::{BatchSeries, PaddedAccesses, file_blocks, file_class};

impl Volume {
    /// Frees all that is unlinked, and all that dead processes have left.
    pub fn sweep(&self) -> Result<()> {
        let _only_sweep = self.sweeping.lock();
        let garbage = self.find_garbage()?;
        if garbage.is_empty() {
            return Ok(());
        }
        let sweeper = Sweeper {
            volume: self,
            limits: self.limits()?,
            accesses: self.accesses()?,
            steps: Vec::new(),
        };
        sweeper.free_orphans(&garbage)?;
        self.change(|transaction| {
            transaction.superblock.orphans.retain(|orphan| !garbage.contains(orphan));
            Ok(())
        })
    }

    /// Runs `operation`. If the store is full, it runs once more after a sweep, since garbage may
    /// take the room that it lacks.
    pub fn sweeping_if_full<T>(&self, mut operation: impl FnMut() -> Outcome<T>) -> Outcome<T> {
        match operation() {
            Err(fault) if fault.is_store_full() => {
                self.sweep()?;
                operation()
            }
            outcome => outcome,
        }
    }

    /// Ends the leases of dead processes, and returns the orphans that are under no lease.
    fn find_garbage(&self) -> Result<Vec<Orphan>> {
        let mut dead = None;
        self.change(|transaction| {
            // Only a transaction's first run may use the store. Its answer also holds only for the
            // leases that were on the list before it was asked, so later runs keep to those.
            let dead = match &dead {
                Some(dead) => dead,
                None => dead.insert(self.dead_leases(&transaction.superblock)?),
            };
            let Superblock { orphans, detachments, .. } = &mut transaction.superblock;
            for orphan in orphans.iter_mut() {
                if orphan.lease().is_some_and(|lease| dead.contains(lease)) {
                    *detachments += u64::from(matches!(orphan, Orphan::PrivateFolder(_)));
                    *orphan = orphan.abandoned();
                }
            }
            let is_garbage = |orphan: &Orphan| { *orphan }.lease().is_none();
            Ok(orphans.iter().copied().filter(is_garbage).collect())
        })
    }

    /// Returns the leases of dead owners: those that have expired, and all if nobody else has the
    /// store open.
    fn dead_leases(&self, superblock: &Superblock) -> Result<Vec<NodeRange>> {
        let mut leases: Vec<_> =
            superblock.leases().filter(|lease| !self.is_own_lease(lease.prefix)).collect();
        let is_alone = !leases.is_empty() && self.store.is_alone()?;
        leases.retain(|lease| is_alone || lease.has_expired());
        Ok(leases)
    }
}

/// Returns the batches that free one file: as many as wrote it, and one access that marks it dead.
pub(crate) fn freeing_series(blocks: u64, limits: BlockLimits) -> BatchSeries {
    BatchSeries::File { blocks: file_blocks(file_class(blocks), limits) + 1 }
}

/// Returns bounds, at most `slack` apart, on how many of the first `most` blocks of a node exist. Staging
/// writes them from the front, and a sweep takes them from the back. So a binary search finds where they
/// end, and a put that died early is cheap to undo.
pub(crate) fn written_blocks(
    accesses: &PaddedAccesses<'_>,
    node: NodeId,
    most: u64,
    slack: usize,
) -> Result<std::ops::Range<u64>> {
    let mut bounds = 0..most;
    while bounds.end - bounds.start > slack as u64 {
        let middle = bounds.start + (bounds.end - bounds.start) / 2;
        match accesses.read(&[node.block_id(middle)])?.pop().flatten() {
            Some(_) => bounds.start = middle + 1,
            None => bounds.end = middle,
        }
    }
    Ok(bounds)
}

/// One access of a sweep.
enum Step {
    Release(BlobPart),
    Delete(BlockId),
    /// Tells the readers of a file with holes that a missing block may no longer be a hole.
    MarkDead(NodeId),
    /// Notes that a file's blocks now end here, so that the next sweep does not start it over.
    Shorten(NodeId, u64),
}

impl Step {
    fn id(&self) -> BlockId {
        match *self {
            Self::Release(ref part) => part.id,
            Self::Delete(id) => id,
            Self::MarkDead(node) | Self::Shorten(node, _) => node.inode_id(),
        }
    }

    /// Returns the block's new value, or `None` to delete it.
    fn apply(&self, stored: Option<&[u8]>, limits: BlockLimits) -> Result<Option<Vec<u8>>> {
        if let Self::Release(part) = self {
            return part.release(stored);
        }
        let (Self::MarkDead(_) | Self::Shorten(..), Some(stored)) = (self, stored) else {
            return Ok(None);
        };
        let mut inode = Inode::decode(stored)?;
        if let Self::Shorten(_, end) = *self {
            inode.blocks = inode.blocks.min(end);
            if let Body::Blocks(mut extents) = Body::of(&inode)? {
                extents.cut(end);
                Body::Blocks(extents).put_into(&mut inode, limits);
            }
        } else {
            inode.extension.is_dead = true;
        }
        Ok(Some(inode.encode()))
    }
}

struct Sweeper<'a> {
    volume: &'a Volume,
    limits: BlockLimits,
    accesses: PaddedAccesses<'a>,
    /// The steps that wait for the next batch, in order.
    steps: Vec<Step>,
}

impl Sweeper<'_> {
    fn free_orphans(mut self, orphans: &[Orphan]) -> Result<()> {
        let mut tops = Vec::new();
        match *orphans {
            [Orphan::Tree(node)] => tops = self.inodes(&[node])?,
            [Orphan::Blob(blob)] => tops.push(self.packed_file(blob, None)?),
            [Orphan::Blob(blob), Orphan::Blob(other)] => {
                tops.push(self.packed_file(blob, Some(other))?)
            }
            _ => {}
        }
        // A single file is padded by its own class of size. Anything else is padded like a folder.
        if let [file] = &tops[..]
            && file.attributes.kind != Kind::Folder
        {
            let blocks = Body::of(file)?.into_extents().count();
            let packed = file.attributes.extra.content.filter(|blob| !blob.is_shared);
            let packed = packed.map_or(0, |blob| blob.length.div_ceil(self.limits.block_size));
            self.accesses.begin(freeing_series(blocks + packed, self.limits))?;
            self.free_file(file)?;
        } else {
            self.accesses.begin(BatchSeries::Tree)?;
            let mut level = self.free_staged_and_list_trees(orphans)?;
            let mut folders = Vec::new();
            while !level.is_empty() {
                for chunk in std::mem::take(&mut level).chunks(self.limits.batch()) {
                    level.extend(self.free_level(chunk, &mut folders)?);
                }
            }
            // The folders go last and from the bottom up, so that a sweep that is cut short can
            // still reach all that is left.
            for (node, blocks) in folders.into_iter().rev() {
                self.free(node, Extents::first(blocks))?;
            }
        }
        while !self.steps.is_empty() {
            self.make_batch()?;
        }
        self.accesses.finish()
    }

    /// Makes up the inode of a file that has only these blobs, with an access as if it were read.
    fn packed_file(&self, content: Blob, xattrs: Option<Blob>) -> Result<Inode> {
        let node = content.stream.derive(&[]);
        self.inodes(&[node])?;
        let mut attributes = Attributes::new(Kind::File, content.length);
        attributes.extra = Extra { content: Some(content), xattrs, ..Extra::default() };
        Ok(Inode::in_place_of(node, attributes, None))
    }

    fn release(&mut self, blobs: impl IntoIterator<Item = Blob>) -> Result<()> {
        let limits = self.limits;
        let mut parts = blobs.into_iter().flat_map(|blob| blob.parts(limits));
        parts.try_for_each(|part| self.push(Step::Release(part)))
    }

    fn free_staged_and_list_trees(&mut self, orphans: &[Orphan]) -> Result<Vec<NodeId>> {
        let mut trees = Vec::new();
        for &orphan in orphans {
            match orphan {
                Orphan::Abandoned(numbers) => self.free_staged(numbers)?,
                Orphan::Tree(node) => trees.push(node),
                Orphan::Blob(blob) => self.release([blob])?,
                Orphan::Streams(prefix, bounds) => {
                    for (number, bound) in (0..).zip(bounds) {
                        let stream = NodeId { prefix, number };
                        let written = written_blocks(
                            &self.accesses,
                            stream,
                            bound.into(),
                            self.limits.batch(),
                        )?;
                        let mut blocks = (0..written.end).rev().map(|block| stream.block_id(block));
                        blocks.try_for_each(|id| self.push(Step::Delete(id)))?;
                    }
                }
                Orphan::Staged(_) | Orphan::PrivateFolder(_) | Orphan::Backup(..) => {}
            }
        }
        Ok(trees)
    }

    fn push(&mut self, step: Step) -> Result<()> {
        // The files of a pack come one after another, and take one access together.
        if let (Some(Step::Release(last)), Step::Release(next)) = (self.steps.last_mut(), &step)
            && (last.id, last.within.end) == (next.id, next.within.start)
        {
            last.within.end = next.within.end;
            return Ok(());
        }
        self.steps.push(step);
        if self.steps.len() >= self.accesses.room() { self.make_batch() } else { Ok(()) }
    }

    fn make_batch(&mut self) -> Result<()> {
        let steps: Vec<_> =
            self.steps.drain(..self.steps.len().min(self.accesses.room())).collect();
        let ids: Vec<_> = steps.iter().map(|step| step.id()).collect();
        self.accesses.visit(&ids, |at, batch, position| {
            let value = steps[at].apply(batch.get(position), self.limits)?;
            batch.set(position, value.map(Cow::Owned));
            Ok(())
        })
    }

    /// Returns the inodes of those nodes that still exist.
    fn inodes(&self, nodes: &[NodeId]) -> Result<Vec<Inode>> {
        let ids: Vec<_> = nodes.iter().map(|node| node.inode_id()).collect();
        self.accesses.read(&ids)?.iter().flatten().map(|bytes| Inode::decode(bytes)).collect()
    }

    /// Frees the files among `nodes`, and the small ones in its folders. Adds those folders to
    /// `folders` with their counts of pages, and returns the nodes in them that are left.
    fn free_level(
        &mut self,
        nodes: &[NodeId],
        folders: &mut Vec<(NodeId, u64)>,
    ) -> Result<Vec<NodeId>> {
        let inodes = self.inodes(nodes)?;
        let (listed, files): (Vec<&Inode>, Vec<&Inode>) =
            inodes.iter().partition(|inode| inode.attributes.kind == Kind::Folder);
        files.into_iter().try_for_each(|file| self.free_file(file))?;
        let mut blocks = &self.accesses;
        let mut walker = Walker::new(&mut blocks, self.limits);
        // Pages are missing only if an earlier sweep freed all that they named.
        walker.losses = Some(Vec::new());
        walker.passed_over = Some(Vec::new());
        let listings = Retry::ONCE
            .run(|| walker.listings(&listed, &vec![Path::new(""); listed.len()]))
            .map_err(Fault::into_error)?;
        let mut below = Vec::new();
        for (folder, entries) in listed.into_iter().zip(listings) {
            self.release(folder.attributes.own_blobs())?;
            for entry in entries {
                if entry.attributes.is_linked() && !self.drop_link(folder.node, &entry.name)? {
                    continue;
                }
                let blocks = self.limits.content_blocks(entry.attributes.size);
                if entry.attributes.extra.has_no_inode {
                    self.release(entry.attributes.own_blobs())?;
                } else if entry.attributes.kind == Kind::Folder
                    || entry.attributes.posix.is_some()
                    || entry.attributes.has_extra()
                    || blocks > self.limits.batch() as u64
                {
                    below.push(entry.node);
                } else {
                    self.free(entry.node, Extents::first(blocks))?;
                }
            }
            folders.push((folder.node, folder.blocks));
        }
        Ok(below)
    }

    fn free_file(&mut self, inode: &Inode) -> Result<()> {
        if inode.attributes.posix.is_some_and(|posix| posix.stored > 0) {
            self.push(Step::MarkDead(inode.node))?;
        }
        self.release(inode.attributes.own_blobs())?;
        self.free(inode.node, Body::of(inode)?.into_extents())
    }

    /// Takes one name from a node with hard links, and returns whether it was the last. That entry
    /// then stays, so that a repeated sweep still finds the node.
    fn drop_link(&self, folder: NodeId, name: &[u8]) -> Result<bool> {
        self.volume.change(|transaction| {
            let Some(mut folder) = transaction.try_inode(folder)? else { return Ok(false) };
            let Some(entry) = transaction.find_entry(&folder, name)? else { return Ok(false) };
            if !entry.attributes.is_linked() {
                return Ok(true);
            }
            let mut inode = transaction.inode(entry.node)?;
            let is_last = transaction.drop_link(&mut inode) == LastName::Lost;
            transaction.set_entry(&mut folder, name, is_last.then(|| inode.entry(name)))?;
            Ok(is_last)
        })
    }

    fn free_staged(&mut self, NodeRange { prefix, from, to, .. }: NodeRange) -> Result<()> {
        let nodes: Vec<_> = (from..to).map(|number| NodeId { prefix, number }).collect();
        for chunk in nodes.chunks(self.limits.batch()) {
            for inode in self.inodes(chunk)? {
                // Only the node that stands for the put's packs has such content.
                self.release(inode.attributes.extra.content)?;
                let extents = match inode.attributes.posix {
                    Some(_) => Body::of(&inode)?.into_extents(),
                    None => Extents::first(
                        written_blocks(
                            &self.accesses,
                            inode.node,
                            inode.blocks,
                            self.limits.batch(),
                        )?
                        .end,
                    ),
                };
                self.free(inode.node, extents)?;
            }
        }
        Ok(())
    }

    /// Frees a node's blocks from the back, and then its inode. After each batch the inode notes
    /// how far that has come.
    fn free(&mut self, node: NodeId, mut blocks: Extents) -> Result<()> {
        loop {
            for block in blocks.take_last(self.limits.batch() as u64, 0) {
                self.push(Step::Delete(node.block_id(block)))?;
            }
            if blocks.count() == 0 {
                return self.push(Step::Delete(node.inode_id()));
            }
            self.push(Step::Shorten(node, blocks.end()))?;
        }
    }
}
