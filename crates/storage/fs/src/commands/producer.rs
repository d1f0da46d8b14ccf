//! Turning the items of a put into blocks.

use veilram_error::{Error, Result};
use veilram_vault::BlockId;

use super::plan::{PutPlan, folder_pages, node_of};
use crate::format::{Kind, NodeId, NodePrefix};
use crate::local::{Content, Source};
use crate::model::{BlockLimits, Inode};

/// Produces the blocks of a plan: for each node its inode, and then its other blocks in order.
pub(super) struct BlockProducer<'a> {
    source: &'a Source<'a>,
    items: Box<dyn Iterator<Item = usize> + 'a>,
    prefix: NodePrefix,
    limits: BlockLimits,
    node: NodeId,
    /// The numbers of the node's blocks that are still to come.
    left: std::ops::Range<u64>,
    remainder: Remainder<'a>,
    /// The bytes of content so far.
    pub bytes: u64,
}

enum Remainder<'a> {
    Pages(Vec<Vec<u8>>),
    Content(Content<'a>),
}

impl<'a> BlockProducer<'a> {
    pub fn new(
        plan: &'a PutPlan,
        source: &'a Source<'a>,
        prefix: NodePrefix,
        limits: BlockLimits,
    ) -> Self {
        let items = Box::new(plan.items(source));
        let remainder = Remainder::Pages(Vec::new());
        Self { source, items, prefix, limits, node: NodeId::ROOT, left: 0..0, remainder, bytes: 0 }
    }

    /// Fills the empty `value` with the next of [`PutPlan::blocks`], and returns its id.
    pub fn next(&mut self, value: &mut Vec<u8>) -> Result<BlockId> {
        let Some(block) = self.left.next() else {
            *value = self.open_next()?.encode();
            return Ok(self.node.inode_id());
        };
        match &mut self.remainder {
            Remainder::Pages(pages) => *value = std::mem::take(&mut pages[block as usize]),
            Remainder::Content(content) => {
                value.reserve(self.limits.block_size as usize + 1);
                content.read(self.limits.block_size, value)?;
                self.bytes += value.len() as u64;
            }
        }
        Ok(self.node.block_id(block))
    }

    fn open_next(&mut self) -> Result<Inode> {
        let item = self.items.next().ok_or_else(|| Error::other("a put ran past its plan"))?;
        let attributes = self.source.items[item].attributes;
        let mut inline = Vec::new();
        let blocks;
        if attributes.kind == Kind::Folder {
            let (top, pages) = folder_pages(self.source, item, self.prefix, self.limits);
            inline = top;
            blocks = pages.len() as u64;
            self.remainder = Remainder::Pages(pages);
        } else {
            let mut content = self.source.open(item)?;
            blocks = self.limits.content_blocks(attributes.size);
            if blocks == 0 {
                content.read(attributes.size, &mut inline)?;
                self.bytes += attributes.size;
            }
            self.remainder = Remainder::Content(content);
        }
        self.node = node_of(self.prefix, item);
        self.left = 0..blocks;
        Ok(Inode::new(self.node, attributes, blocks, inline))
    }
}
