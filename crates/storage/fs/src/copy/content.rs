//! Reading a file of a scanned vault by ranges of bytes.

use std::ops::Range;

use veilram_error::{Error, Result};
use veilram_vault::Scanned;

use crate::attempt::Fault;
use crate::format::{NodeId, malformed};
use crate::model::{BlockLimits, Body, Extents, Inode};

/// Nothing changes under a scan, so a walk that stops has met a hole in the tree.
pub(super) fn missing_block(fault: Fault) -> Error {
    match fault {
        Fault::Changed => malformed("a node with a missing block"),
        fault => fault.into_error(),
    }
}

/// The bytes of a file in the source.
pub(super) struct Content<'a> {
    source: &'a Scanned,
    block_size: u64,
    node: NodeId,
    body: Body,
    /// Whether a block within the extents may be missing, and then stands for zeros.
    is_coarse: bool,
    /// The block that was read last, with its number.
    last: Option<(u64, Vec<u8>)>,
}

impl<'a> Content<'a> {
    pub fn of(source: &'a Scanned, limits: BlockLimits, inode: &Inode) -> Result<Self> {
        Ok(Self {
            source,
            block_size: limits.block_size,
            node: inode.node,
            body: Body::of(inode)?,
            is_coarse: inode.extension.is_coarse,
            last: None,
        })
    }

    /// Returns the ranges of bytes below `size` that are no holes.
    pub fn spans(&self, size: u64) -> Vec<Range<u64>> {
        let mut spans = match &self.body {
            Body::Inline(bytes) => Vec::from_iter(Some(0..bytes.len() as u64)),
            Body::Blocks(extents) => {
                let is_there = |&number: &u64| {
                    !self.is_coarse || self.source.contains(&self.node.block_id(number))
                };
                let mut stored = Extents::default();
                extents.blocks_from(0).filter(is_there).for_each(|number| stored.insert(number));
                let bytes =
                    |range: &Range<u64>| range.start * self.block_size..range.end * self.block_size;
                stored.ranges().iter().map(bytes).collect()
            }
        };
        spans.iter_mut().for_each(|span| span.end = span.end.min(size));
        spans.retain(|span| !span.is_empty());
        spans
    }

    pub fn read(&mut self, range: Range<u64>) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity((range.end - range.start) as usize);
        let mut at = range.start;
        while at < range.end {
            let (number, within) = (at / self.block_size, (at % self.block_size) as usize);
            let length = (range.end - at).min(self.block_size - within as u64) as usize;
            let stored = self.block(number)?.get(within..).unwrap_or_default();
            let end = bytes.len() + length;
            bytes.extend_from_slice(&stored[..length.min(stored.len())]);
            bytes.resize(end, 0);
            at += length as u64;
        }
        Ok(bytes)
    }

    /// Returns what is stored of a block. The rest of it is zeros.
    fn block(&mut self, number: u64) -> Result<&[u8]> {
        match &self.body {
            Body::Inline(bytes) if number == 0 => Ok(bytes),
            Body::Blocks(extents) if extents.contains(number) => {
                let last = match self.last.take().filter(|(last, _)| *last == number) {
                    Some(last) => last,
                    None => {
                        let stored = self.source.get(&self.node.block_id(number))?;
                        let stored = stored.or(self.is_coarse.then(Vec::new));
                        (number, stored.ok_or_else(|| missing_block(Fault::Changed))?)
                    }
                };
                Ok(&self.last.insert(last).1)
            }
            _ => Ok(&[]),
        }
    }
}
