//! Copying a vault, with its files cut anew if the copy has another block size.
//!
//! Nodes keep their ids, so hard links and inode numbers stay as they are. Blocks that belong to no
//! node were written by programs, and are copied as they are.

mod content;
mod nodes;
mod recut;
mod streams;

use nodes::Nodes;
use recut::Recut;
use veilram_error::{Error, Result, Skipped};
use veilram_vault::{BlockId, Load, Salvaged, Scanned, Vault};

use crate::attempt::Fault;
use crate::format::{Kind, NodeId, superblock_id};
use crate::model::{
    BlockLimits, Body, Extents, Inode, MIN_BLOCK_SIZE, Orphan, Superblock, pack_id,
};
use crate::nodes::Walker;
use crate::padding::tree_class;
use crate::snapshots::{FreedBits, read_runs};
use crate::totals::Progress;

/// All that a copy of a vault is to hold.
pub struct CopyPlan<'a> {
    source: &'a Scanned,
    /// The source without the blocks of its files, and those files. This is `None` if all blocks stay.
    recut: Option<(Scanned, Recut<'a>)>,
    /// What the copy of a damaged vault lacks, or may have in an older version.
    pub skipped: Vec<Skipped>,
}

impl<'a> CopyPlan<'a> {
    /// Fails if blocks of this size cannot hold all that is in `source`.
    pub fn new(source: &'a Scanned, block_size: u64) -> Result<Self> {
        if block_size == source.block_size() {
            return Ok(Self { source, recut: None, skipped: Vec::new() });
        }
        Self::recut(source, None, block_size)
    }

    /// Plans a copy of all that is whole in a damaged vault.
    pub fn of_salvage(salvaged: &'a Salvaged, block_size: u64) -> Result<Self> {
        Self::recut(salvaged.blocks(), Some(salvaged), block_size)
    }

    fn recut(source: &'a Scanned, salvaged: Option<&Salvaged>, block_size: u64) -> Result<Self> {
        let has_files = source.block_size() >= MIN_BLOCK_SIZE
            && [superblock_id(), NodeId::ROOT.inode_id()].iter().any(|id| source.contains(id));
        let (mut recut, mut rest, mut skipped) = (None, None, Vec::new());
        if has_files {
            let (old, new) =
                (BlockLimits::new(source.block_size())?, BlockLimits::new(block_size)?);
            let mut nodes = Nodes::list(source, salvaged, old)?;
            skipped = std::mem::take(&mut nodes.skipped);
            recut = Some(Recut::plan(source, nodes, old, new)?);
            rest = Some(source.without(&blocks_of_files(source, old)?)?);
        }
        match rest.as_ref().unwrap_or(source).longest_value()? {
            longest if longest > block_size => Err(Error::invalid(format!(
                "a program has written a block of {longest} bytes, which blocks of {block_size} \
                 cannot hold"
            ))),
            _ => Ok(Self { source, recut: rest.zip(recut), skipped }),
        }
    }

    /// How many blocks the copy has.
    pub fn blocks(&self) -> u64 {
        match &self.recut {
            Some((rest, recut)) => rest.count() + recut.blocks,
            None => self.source.count(),
        }
    }

    /// How many blocks the copy's storage sees.
    pub fn padded_blocks(&self) -> u64 {
        tree_class(self.blocks())
    }

    /// Fills a vault that was made as a copy. Its storage learns the class of the size.
    pub fn write(&self, copy: &Vault, progress: Progress<'_>) -> Result<()> {
        let padded = self.padded_blocks();
        let Some((rest, recut)) = &self.recut else {
            let next = &mut |_: &mut Vec<u8>| Err(Error::other("a copy ran past its plan"));
            return copy.load_copy(self.source, Load { count: 0, next }, padded);
        };
        let mut blocks = recut.produce();
        let mut done = 0;
        let next = &mut |value: &mut Vec<u8>| {
            let id;
            (id, *value) =
                blocks.next().ok_or_else(|| Error::other("a copy ran past its plan"))??;
            done += recut.new.block_size;
            progress(done, recut.blocks * recut.new.block_size);
            Ok(id)
        };
        copy.load_copy(rest, Load { count: recut.blocks, next }, padded)
    }
}

/// Lists the superblock, and the blocks of every node and stream, in the tree or not.
fn blocks_of_files(source: &Scanned, limits: BlockLimits) -> Result<Vec<BlockId>> {
    let mut ids = vec![superblock_id()];
    let id_of = |bytes: &[u8]| Inode::decode(bytes).ok().map(|inode| inode.node.inode_id());
    source.find(id_of, |bytes| {
        let inode = Inode::decode(bytes)?;
        let extents = match inode.attributes.kind {
            Kind::Folder => Extents::first(inode.blocks),
            _ => Body::of(&inode)?.into_extents(),
        };
        ids.push(inode.node.inode_id());
        ids.extend(extents.blocks_from(0).map(|block| inode.node.block_id(block)));
        Ok(())
    })?;
    source.find(pack_id, |bytes| {
        ids.extend(pack_id(bytes));
        Ok(())
    })?;
    let mut blocks = source;
    let mut walker = Walker::new(&mut blocks, limits);
    walker.losses = Some(Vec::new());
    for run in read_runs(&mut walker).map_err(Fault::into_error)? {
        ids.extend(run.streams().into_iter().flat_map(|all| all.parts(limits)).map(|part| part.id));
        ids.extend(FreedBits::all(&run, limits).pages().map(|(id, _)| id));
    }
    for orphan in Superblock::decode(source.get(&superblock_id())?.as_deref())?.orphans {
        let (prefix, bounds) = match orphan {
            Orphan::Backup(lease, bounds) => (lease.prefix, bounds),
            Orphan::Streams(prefix, bounds) => (prefix, bounds),
            _ => continue,
        };
        for (number, bound) in (0..).zip(bounds) {
            ids.extend((0..bound).map(|block| NodeId { prefix, number }.block_id(block.into())));
        }
    }
    Ok(ids)
}
