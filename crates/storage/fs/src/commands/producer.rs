//! Turning the items of a put into blocks.

use std::collections::VecDeque;
use std::io;

use veilram_error::{Error, Result};
use veilram_vault::BlockId;

use super::placement::Placement;
use crate::format::{Kind, NodeId};
use crate::local::Content;
use crate::model::PackWriter;

/// Produces the blocks of a put. Each inode comes before the blocks by which a sweep would find them.
pub(super) struct BlockProducer<'a> {
    placement: &'a Placement<'a>,
    items: Box<dyn Iterator<Item = usize> + 'a>,
    ready: VecDeque<(BlockId, Vec<u8>)>,
    packs: PackWriter,
    file: Option<OpenFile<'a>>,
    /// The bytes of content so far.
    pub bytes: u64,
}

/// A file whose blocks are being read.
struct OpenFile<'a> {
    item: usize,
    node: NodeId,
    content: Content<'a>,
    blocks: std::iter::Peekable<Box<dyn Iterator<Item = u64>>>,
}

impl<'a> BlockProducer<'a> {
    pub fn new(placement: &'a Placement<'a>) -> Self {
        let stream = placement.stream_inode(0).map(|inode| (inode.node.inode_id(), inode.encode()));
        Self {
            placement,
            items: Box::new(placement.plan.items(placement.source)),
            ready: stream.into_iter().collect(),
            packs: PackWriter::new(placement.limits),
            file: None,
            bytes: 0,
        }
    }

    /// Fills the empty `value` with the next of [`Placement::blocks`], and returns its id.
    pub fn next(&mut self, value: &mut Vec<u8>) -> Result<BlockId> {
        let source = self.placement.source;
        loop {
            if let Some((id, bytes)) = self.ready.pop_front() {
                *value = bytes;
                return Ok(id);
            }
            if let Some(file) = self.file.take() {
                let item = file.item;
                return self.read_block(file, value).map_err(|cause| source.failed(item, cause));
            }
            let item = self.items.next();
            match item {
                Some(item) => self.open(item).map_err(|cause| source.failed(item, cause))?,
                None => self.packs.finish(),
            }
            self.ready.append(&mut self.packs.finished);
            if item.is_none() && self.ready.is_empty() {
                return Err(Error::other("a put ran past its plan"));
            }
        }
    }

    /// Reads the empty files that are left once all blocks are made, to see that they still are empty.
    pub fn finish(mut self) -> Result<()> {
        let source = self.placement.source;
        while let Some(item) = self.items.next() {
            self.open(item).map_err(|cause| source.failed(item, cause))?;
        }
        Ok(())
    }

    fn read_block(&mut self, mut file: OpenFile<'a>, value: &mut Vec<u8>) -> io::Result<BlockId> {
        let number = file.blocks.next().expect("a file stays open only while it has blocks left");
        let block_size = self.placement.limits.block_size;
        let size = self.placement.source.items[file.item].attributes.size;
        file.content.read(number * block_size..size.min((number + 1) * block_size), value)?;
        self.bytes += value.len() as u64;
        let id = file.node.block_id(number);
        self.keep_open(file).map(|()| id)
    }

    fn keep_open(&mut self, mut file: OpenFile<'a>) -> io::Result<()> {
        match file.blocks.peek() {
            Some(_) => self.file = Some(file),
            None => file.content.check_unchanged()?,
        }
        Ok(())
    }

    fn open(&mut self, item: usize) -> io::Result<()> {
        let placement = self.placement;
        let attributes = placement.attributes(item);
        if let Some(blob) = attributes.extra.xattrs {
            self.packs.write(blob, placement.source.items[item].xattrs());
        }
        if attributes.kind == Kind::Folder {
            let (inode, pages) = placement.folder(item);
            self.ready.push_back((inode.node.inode_id(), inode.encode()));
            self.ready.extend((0..).map(|number| inode.node.block_id(number)).zip(pages));
            return Ok(());
        }
        let mut content = placement.source.open(item)?;
        if let Some(blob) = attributes.extra.content {
            let mut bytes = Vec::new();
            content.read(0..attributes.size, &mut bytes)?;
            self.bytes += attributes.size;
            self.packs.write(blob, &bytes);
            return content.check_unchanged();
        }
        let (mut inode, extents) = placement.file(item);
        if attributes.posix.is_none() && inode.blocks == 0 {
            content.read(0..attributes.size, &mut inode.inline)?;
            self.bytes += attributes.size;
        }
        self.ready.push_back((inode.node.inode_id(), inode.encode()));
        let blocks: Box<dyn Iterator<Item = u64>> = Box::new(extents.into_blocks());
        self.keep_open(OpenFile { item, node: inode.node, content, blocks: blocks.peekable() })
    }
}
