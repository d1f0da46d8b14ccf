//! Copying a vault, with its files cut anew if the copy has another block size.
//!
//! Nodes keep their ids, so hard links and inode numbers stay as they are. Blocks that belong to no
//! node were written by programs, and are copied as they are.

mod content;
mod recut;

use recut::Recut;
use veilram_error::{Error, Result};
use veilram_vault::{BlockId, Load, Scanned, Vault};

use crate::format::{Kind, superblock_id};
use crate::model::{Body, Extents, Inode, MIN_BLOCK_SIZE};
use crate::padding::tree_class;
use crate::totals::Progress;

/// All that a copy of a vault is to hold.
pub struct CopyPlan<'a> {
    source: &'a Scanned,
    /// The source without the blocks of its files, and those files. This is `None` if all blocks stay.
    recut: Option<(Scanned, Recut<'a>)>,
}

impl<'a> CopyPlan<'a> {
    /// Fails if blocks of this size cannot hold all that is in `source`.
    pub fn new(source: &'a Scanned, block_size: u64) -> Result<Self> {
        if block_size == source.block_size() {
            return Ok(Self { source, recut: None });
        }
        let has_files =
            source.block_size() >= MIN_BLOCK_SIZE && source.get(&superblock_id())?.is_some();
        let recut = has_files.then(|| Recut::plan(source, block_size)).transpose()?;
        let rest = has_files.then(|| source.without(&blocks_of_files(source)?)).transpose()?;
        match rest.as_ref().unwrap_or(source).longest_value()? {
            longest if longest > block_size => Err(Error::invalid(format!(
                "a program has written a block of {longest} bytes, which blocks of {block_size} \
                 cannot hold"
            ))),
            _ => Ok(Self { source, recut: rest.zip(recut) }),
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

/// Lists the superblock and the blocks of every node, in the tree or not.
fn blocks_of_files(source: &Scanned) -> Result<Vec<BlockId>> {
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
    Ok(ids)
}
