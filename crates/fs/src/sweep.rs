//! Freeing what is on the orphan list.
//!
//! A node's inode goes last, and a folder after all in it, so a sweep that is cut short can be
//! repeated. Two at once do no harm.

use veilram_base::Result;
use veilram_vault::{BlockId, Op};

use crate::attributes::Kind;
use crate::blocks::{Blocks, Reader};
use crate::body::Body;
use crate::extents::Extents;
use crate::format::{Inode, Layout, Node, Numbers, Orphan, Superblock};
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
        let mut sweeper = Sweeper { fs: self, layout: self.layout()?, doomed: Vec::new() };
        let mut trees = Vec::new();
        for &orphan in &orphans {
            match orphan {
                Orphan::Abandoned(numbers) => sweeper.free_staged(numbers)?,
                Orphan::Tree(node) => trees.push(node),
                Orphan::Staged(_) | Orphan::Limbo(_) => {}
            }
        }
        sweeper.free_trees(trees)?;
        sweeper.flush()?;
        self.change(|transaction| {
            transaction.superblock.orphans.retain(|orphan| !orphans.contains(orphan));
            Ok(())
        })?;
        Ok(())
    }
}

struct Sweeper<'a> {
    fs: &'a FileSystem,
    layout: Layout,
    /// To be deleted, in this order.
    doomed: Vec<BlockId>,
}

impl Sweeper<'_> {
    fn flush(&mut self) -> Result<()> {
        let deletions: Vec<_> = self.doomed.drain(..).map(Op::Delete).collect();
        self.fs.vault.batch(&deletions).map(drop)
    }

    /// Those of the inodes that still exist.
    fn inodes(&self, nodes: &[Node]) -> Result<Vec<Inode>> {
        let ids: Vec<_> = nodes.iter().map(|node| node.inode_id()).collect();
        let values = Reader::new(&self.fs.vault, false).fetch(&ids)?;
        values.iter().flatten().map(|bytes| Inode::decode(bytes)).collect()
    }

    fn free_trees(&mut self, mut level: Vec<Node>) -> Result<()> {
        let mut folders = Vec::new();
        while !level.is_empty() {
            for chunk in std::mem::take(&mut level).chunks(self.layout.batch()) {
                for inode in self.mark_dead(self.inodes(chunk)?)? {
                    if inode.attributes.kind != Kind::Folder {
                        self.free(inode.node, Body::of(&inode)?.into_extents())?;
                        continue;
                    }
                    let mut reader = Reader::new(&self.fs.vault, false);
                    let mut walker = Walker::new(&mut reader, self.layout);
                    // Pages are missing only if an earlier sweep freed all that they named.
                    walker.losses = Some(Vec::new());
                    for entry in retry(1, || walker.entries(&inode, "".as_ref()))? {
                        if entry.attributes.is_linked()
                            && !self.drop_link(inode.node, &entry.name)?
                        {
                            continue;
                        }
                        let blocks = self.layout.content_blocks(entry.attributes.size);
                        if entry.attributes.kind == Kind::Folder
                            || entry.attributes.posix.is_some()
                            || blocks > self.layout.batch() as u64
                        {
                            level.push(entry.node);
                        } else {
                            self.free(entry.node, Extents::first(blocks))?;
                        }
                    }
                    folders.push((inode.node, inode.blocks));
                }
            }
        }
        folders
            .into_iter()
            .rev()
            .try_for_each(|(node, blocks)| self.free(node, Extents::first(blocks)))
    }

    /// Tells the readers of files with holes that a missing block is none.
    fn mark_dead(&self, inodes: Vec<Inode>) -> Result<Vec<Inode>> {
        let has_holes =
            |inode: &&Inode| inode.attributes.posix.is_some_and(|posix| posix.stored > 0);
        let ids: Vec<_> =
            inodes.iter().filter(has_holes).map(|inode| inode.node.inode_id()).collect();
        for ids in ids.chunks(64) {
            self.rewrite(ids, |inode| {
                inode.whereabouts.is_dead = true;
                Ok(())
            })?;
        }
        Ok(inodes)
    }

    fn rewrite(&self, ids: &[BlockId], change: impl Fn(&mut Inode) -> Result<()>) -> Result<()> {
        self.fs.vault.update(ids, |batch| {
            for position in 0..ids.len() {
                if let Some(mut inode) = batch.get(position).map(Inode::decode).transpose()? {
                    change(&mut inode)?;
                    batch.set(position, inode.encode());
                }
            }
            Ok(())
        })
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
            match self.fs.vault.apply(Op::Read(inode.node.block_id(middle)))? {
                Some(_) => low = middle + 1,
                None => high = middle,
            }
        }
        Ok(high)
    }

    fn free(&mut self, node: Node, mut blocks: Extents) -> Result<()> {
        let batch = self.layout.batch() as u64;
        while blocks.count() > batch {
            self.doomed.extend(blocks.take_last(batch, 0).map(|block| node.block_id(block)));
            self.flush()?;
            self.note_progress(node, blocks.end())?;
        }
        self.doomed.extend(blocks.take_last(batch, 0).map(|block| node.block_id(block)));
        self.doomed.push(node.inode_id());
        if self.doomed.len() as u64 >= batch { self.flush() } else { Ok(()) }
    }

    /// So that the next sweep does not start a large file over.
    fn note_progress(&self, node: Node, end: u64) -> Result<()> {
        self.rewrite(&[node.inode_id()], |inode| {
            inode.blocks = inode.blocks.min(end);
            if let Body::Blocks(mut extents) = Body::of(inode)? {
                extents.cut(end);
                Body::Blocks(extents).put_into(inode, self.layout);
            }
            Ok(())
        })
    }
}
