//! Freeing what is on the orphan list.
//!
//! A node's inode goes last, and a folder after all in it, so a sweep that is cut short can be
//! repeated. Two at once do no harm.

use std::path::Path;

use veilram_error::Result;
use veilram_vault::BlockId;

use crate::accesses::Accesses;
use crate::attributes::Kind;
use crate::body::Body;
use crate::extents::Extents;
use crate::format::{Inode, Layout, Node, Numbers, Orphan, Superblock};
use crate::padding::{Series, file_blocks, file_class};
use crate::walk::Walker;
use crate::{FileSystem, retry};

impl FileSystem {
    /// Frees all that is unlinked, and all that a dead `put` left.
    pub(crate) fn sweep(&self) -> Result<()> {
        let _only_sweep = self.sweeping.lock();
        // An owner would have the vault open, were it alive. That is asked once the list is read,
        // and holds only for what was on it then.
        let (mut dead, is_foreign) = (None, |stem| !self.staging.lock().contains(&stem));
        let (orphans, _) = self.change(|transaction| {
            let Superblock { orphans, detachments, .. } = &mut transaction.superblock;
            if dead.is_none() {
                let mut leases: Vec<_> =
                    orphans.iter_mut().filter_map(|o| o.lease().copied()).collect();
                leases.retain(|lease| is_foreign(lease.stem));
                let is_alone = !leases.is_empty() && self.vault.is_alone()?;
                leases.retain(|lease| is_alone || lease.has_expired());
                dead = Some(leases);
            }
            let is_dead = |nodes| dead.iter().flatten().any(|&lease| lease == nodes);
            for orphan in orphans.iter_mut() {
                match *orphan {
                    Orphan::Staged(nodes) if is_dead(nodes) => *orphan = nodes.abandoned(),
                    Orphan::Limbo(nodes) if is_dead(nodes) => {
                        *orphan = Orphan::Tree(Node { stem: nodes.stem, number: 0 });
                        *detachments += 1;
                    }
                    _ => {}
                }
            }
            let is_garbage =
                |orphan: &Orphan| matches!(orphan, Orphan::Tree(_) | Orphan::Abandoned(_));
            Ok(orphans.iter().copied().filter(is_garbage).collect::<Vec<_>>())
        })?;
        if orphans.is_empty() {
            return Ok(());
        }
        let (layout, accesses) = (self.layout()?, self.accesses()?);
        Sweeper { fs: self, layout, accesses, steps: Vec::new() }.free_orphans(&orphans)?;
        self.change(|transaction| {
            transaction.superblock.orphans.retain(|orphan| !orphans.contains(orphan));
            Ok(())
        })?;
        Ok(())
    }
}

/// The batches that free one file: as many as wrote it, and one access that marks it dead.
pub(crate) fn file_series(blocks: u64, layout: Layout) -> Series {
    Series::File { blocks: file_blocks(file_class(blocks), layout) + 1 }
}

/// One access of a sweep.
#[derive(Clone, Copy)]
enum Step {
    Delete(BlockId),
    /// Tells the readers of a file with holes that a missing block is none.
    MarkDead(Node),
    /// Notes that a file's blocks now end here, so that the next sweep does not start it over.
    Shorten(Node, u64),
}

impl Step {
    fn id(self) -> BlockId {
        match self {
            Self::Delete(id) => id,
            Self::MarkDead(node) | Self::Shorten(node, _) => node.inode_id(),
        }
    }

    /// What becomes of the block.
    fn apply(self, stored: Option<&[u8]>, layout: Layout) -> Result<Option<Vec<u8>>> {
        let (Self::MarkDead(_) | Self::Shorten(..), Some(stored)) = (self, stored) else {
            return Ok(None);
        };
        let mut inode = Inode::decode(stored)?;
        if let Self::Shorten(_, end) = self {
            inode.blocks = inode.blocks.min(end);
            if let Body::Blocks(mut extents) = Body::of(&inode)? {
                extents.cut(end);
                Body::Blocks(extents).put_into(&mut inode, layout);
            }
        } else {
            inode.whereabouts.is_dead = true;
        }
        Ok(Some(inode.encode()))
    }
}

struct Sweeper<'a> {
    fs: &'a FileSystem,
    layout: Layout,
    accesses: Accesses<'a>,
    /// To be made, in this order.
    steps: Vec<Step>,
}

impl Sweeper<'_> {
    fn free_orphans(mut self, orphans: &[Orphan]) -> Result<()> {
        let mut tops = Vec::new();
        if let [Orphan::Tree(node)] = *orphans {
            tops = self.inodes(&[node])?;
        }
        if let [file] = &tops[..]
            && file.attributes.kind != Kind::Folder
        {
            let blocks = Body::of(file)?.into_extents().count();
            self.accesses.begin(file_series(blocks, self.layout))?;
            self.free_file(file)?;
        } else {
            self.accesses.begin(Series::Tree)?;
            let mut level = self.free_staged_and_list_trees(orphans)?;
            let mut folders = Vec::new();
            while !level.is_empty() {
                for chunk in std::mem::take(&mut level).chunks(self.layout.batch()) {
                    level.extend(self.free_level(chunk, &mut folders)?);
                }
            }
            for (node, blocks) in folders.into_iter().rev() {
                self.free(node, Extents::first(blocks))?;
            }
        }
        while !self.steps.is_empty() {
            self.make_batch()?;
        }
        self.accesses.finish()
    }

    fn free_staged_and_list_trees(&mut self, orphans: &[Orphan]) -> Result<Vec<Node>> {
        let mut trees = Vec::new();
        for &orphan in orphans {
            match orphan {
                Orphan::Abandoned(numbers) => self.free_staged(numbers)?,
                Orphan::Tree(node) => trees.push(node),
                Orphan::Staged(_) | Orphan::Limbo(_) => {}
            }
        }
        Ok(trees)
    }

    fn push(&mut self, step: Step) -> Result<()> {
        self.steps.push(step);
        if self.steps.len() >= self.accesses.room() { self.make_batch() } else { Ok(()) }
    }

    fn make_batch(&mut self) -> Result<()> {
        let steps: Vec<_> =
            self.steps.drain(..self.steps.len().min(self.accesses.room())).collect();
        let ids: Vec<_> = steps.iter().map(|step| step.id()).collect();
        self.accesses.visit(&ids, |at, batch, position| {
            match steps[at].apply(batch.get(position), self.layout)? {
                Some(bytes) => batch.set(position, bytes),
                None => batch.delete(position),
            }
            Ok(())
        })
    }

    /// Those of the inodes that still exist.
    fn inodes(&self, nodes: &[Node]) -> Result<Vec<Inode>> {
        let ids: Vec<_> = nodes.iter().map(|node| node.inode_id()).collect();
        self.accesses.read(&ids)?.iter().flatten().map(|bytes| Inode::decode(bytes)).collect()
    }

    /// Frees the files among `nodes`, and the small ones in its folders. Adds those folders to
    /// `folders` with their counts of pages, and returns the nodes in them that are left.
    fn free_level(&mut self, nodes: &[Node], folders: &mut Vec<(Node, u64)>) -> Result<Vec<Node>> {
        let inodes = self.inodes(nodes)?;
        let (listed, files): (Vec<&Inode>, Vec<&Inode>) =
            inodes.iter().partition(|inode| inode.attributes.kind == Kind::Folder);
        files.into_iter().try_for_each(|file| self.free_file(file))?;
        let mut blocks = &self.accesses;
        let mut walker = Walker::new(&mut blocks, self.layout);
        // Pages are missing only if an earlier sweep freed all that they named.
        walker.losses = Some(Vec::new());
        let listings = retry(1, || walker.listings(&listed, &vec![Path::new(""); listed.len()]))?;
        let mut below = Vec::new();
        for (folder, entries) in listed.into_iter().zip(listings) {
            for entry in entries {
                if entry.attributes.is_linked() && !self.drop_link(folder.node, &entry.name)? {
                    continue;
                }
                let blocks = self.layout.content_blocks(entry.attributes.size);
                if entry.attributes.kind == Kind::Folder
                    || entry.attributes.posix.is_some()
                    || blocks > self.layout.batch() as u64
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
        self.free(inode.node, Body::of(inode)?.into_extents())
    }

    /// Takes a name from a linked node. The last one stays, for the node to be freed by.
    fn drop_link(&self, folder: Node, name: &[u8]) -> Result<bool> {
        let dropped = self.fs.change(|transaction| {
            let Some(mut folder) = transaction.try_inode(folder)? else { return Ok(false) };
            let Some(entry) = transaction.find_entry(&folder, name)? else { return Ok(false) };
            if !entry.attributes.is_linked() {
                return Ok(true);
            }
            let mut inode = transaction.inode(entry.node)?;
            let is_last = transaction.drop_link(&mut inode);
            transaction.set_entry(&mut folder, name, is_last.then(|| inode.entry(name)))?;
            Ok(is_last)
        });
        dropped.map(|(is_last, _)| is_last)
    }

    fn free_staged(&mut self, Numbers { stem, from, to, .. }: Numbers) -> Result<()> {
        let nodes: Vec<_> = (from..to).map(|number| Node { stem, number }).collect();
        for chunk in nodes.chunks(self.layout.batch()) {
            for inode in self.inodes(chunk)? {
                self.free(inode.node, Extents::first(self.written_blocks(&inode)?))?;
            }
        }
        Ok(())
    }

    /// Staging writes a node's blocks from the front, and `free` takes those of a large one from
    /// the back. So a search finds where they end, and a put that died early is cheap to undo.
    fn written_blocks(&self, inode: &Inode) -> Result<u64> {
        let (mut low, mut high) = (0, inode.blocks);
        while high - low > self.layout.batch() as u64 {
            let middle = low + (high - low) / 2;
            match self.accesses.read(&[inode.node.block_id(middle)])?.pop().flatten() {
                Some(_) => low = middle + 1,
                None => high = middle,
            }
        }
        Ok(high)
    }

    fn free(&mut self, node: Node, mut blocks: Extents) -> Result<()> {
        loop {
            for block in blocks.take_last(self.layout.batch() as u64, 0) {
                self.push(Step::Delete(node.block_id(block)))?;
            }
            if blocks.count() == 0 {
                return self.push(Step::Delete(node.inode_id()));
            }
            self.push(Step::Shorten(node, blocks.end()))?;
        }
    }
}
