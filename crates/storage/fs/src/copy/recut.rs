//! Cutting the files and folders of a scanned vault into blocks of another size.

use std::collections::HashMap;
use std::path::Path;

use veilram_error::{Error, Result};
use veilram_vault::{BlockId, Scanned};

use super::content::{Content, missing_block};
use crate::format::{NodeId, superblock_id};
use crate::model::{BlockLimits, Body, Extents, Inode, Superblock};
use crate::nodes::{Walker, build_folder_within};

type Blocks<'a> = Box<dyn Iterator<Item = Result<(BlockId, Vec<u8>)>> + 'a>;

/// The tree in blocks of another size. What was only waiting to be freed is left behind.
pub(super) struct Recut<'a> {
    source: &'a Scanned,
    old: BlockLimits,
    pub new: BlockLimits,
    /// Every node of the tree, once.
    nodes: Vec<NodeId>,
    /// How many names each has there. The source may count others, which were waiting to be freed.
    names: HashMap<NodeId, u32>,
    /// How many blocks each file that a mount has changed has now. Its entry repeats that.
    stored: HashMap<NodeId, u32>,
    pub blocks: u64,
}

impl<'a> Recut<'a> {
    pub fn plan(source: &'a Scanned, block_size: u64) -> Result<Self> {
        let old = BlockLimits::new(source.block_size())?;
        let new = BlockLimits::new(block_size)?;
        let mut blocks = source;
        let mut walker = Walker::new(&mut blocks, old);
        let tree = walker.find(&Default::default()).and_then(|top| walker.tree(top, usize::MAX));
        let mut tree = tree.map_err(missing_block)?;
        let mut names = HashMap::new();
        tree.retain(|found| {
            *names.entry(found.node).and_modify(|count| *count += 1).or_insert(1) == 1
        });
        // The files come first, since a folder's entries depend on them.
        tree.sort_by_key(|found| found.attributes.is_folder());
        let nodes = tree.iter().map(|found| found.node).collect();
        let mut recut = Self { source, old, new, nodes, names, stored: HashMap::new(), blocks: 1 };
        for found in &tree {
            let inode = recut.inode(found.node)?;
            if found.attributes.is_folder() {
                recut.blocks += 1 + recut.folder(inode)?.1.len() as u64;
            } else {
                let (inode, extents) = recut.file(&mut Content::of(source, old, &inode)?, inode)?;
                recut.stored.extend(inode.attributes.posix.map(|posix| (found.node, posix.stored)));
                recut.blocks += 1 + extents.count();
            }
        }
        Ok(recut)
    }

    fn inode(&self, node: NodeId) -> Result<Inode> {
        Walker::new(&mut { self.source }, self.old).inode(node).map_err(missing_block)
    }

    /// Returns a folder's new inode and pages.
    fn folder(&self, mut inode: Inode) -> Result<(Inode, Vec<Vec<u8>>)> {
        let mut blocks = self.source;
        let entries = Walker::new(&mut blocks, self.old).entries(&inode, Path::new(""));
        let mut entries = entries.map_err(missing_block)?;
        for entry in &mut entries {
            if let (Some(posix), Some(&stored)) =
                (&mut entry.attributes.posix, self.stored.get(&entry.node))
            {
                posix.stored = stored;
            }
        }
        let pages;
        (inode.inline, pages) =
            build_folder_within(entries, self.new.inline_room(&inode.attributes));
        inode.blocks = pages.len() as u64;
        Ok((inode, pages))
    }

    /// Returns a file's new inode, and the numbers of its new blocks. Holes stay holes.
    fn file(&self, content: &mut Content<'_>, mut inode: Inode) -> Result<(Inode, Extents)> {
        let size = inode.attributes.size;
        let spans = content.spans(size);
        let end = spans.last().map_or(0, |span| span.end);
        let mut extents = Extents::default();
        let mut inline = Vec::new();
        if end <= self.new.inline_room(&inode.attributes) as u64 {
            inline = content.read(0..end)?;
        } else {
            for span in spans {
                let blocks =
                    span.start / self.new.block_size..span.end.div_ceil(self.new.block_size);
                blocks.for_each(|block| extents.insert(block));
            }
        }
        if u32::try_from(size.div_ceil(self.new.block_size)).is_err() {
            return Err(Error::invalid(format!("a file of {size} bytes needs larger blocks")));
        }
        if let (Some(posix), Some(&names)) =
            (&mut inode.attributes.posix, self.names.get(&inode.node))
        {
            posix.links = names;
        }
        inode.blocks = extents.end();
        inode.inline = inline.clone();
        inode.extension.is_coarse = false;
        let body =
            if inode.blocks == 0 { Body::Inline(inline) } else { Body::Blocks(extents.clone()) };
        body.put_into(&mut inode, self.new);
        Ok((inode, extents))
    }

    /// Yields all blocks of the copy's file layer.
    pub fn produce(&self) -> impl Iterator<Item = Result<(BlockId, Vec<u8>)>> {
        let superblock = self.source.get(&superblock_id()).and_then(|stored| {
            let superblock = Superblock::decode(stored.as_deref())?;
            Ok((superblock_id(), Superblock { orphans: Vec::new(), ..superblock }.encode()))
        });
        let of_node = |&node| {
            self.blocks_of(node).unwrap_or_else(|error| Box::new(std::iter::once(Err(error))))
        };
        std::iter::once(superblock).chain(self.nodes.iter().flat_map(of_node))
    }

    fn blocks_of(&self, node: NodeId) -> Result<Blocks<'a>> {
        let inode = self.inode(node)?;
        let (inode, rest): (_, Blocks<'a>) = if inode.attributes.is_folder() {
            let (inode, pages) = self.folder(inode)?;
            (inode, Box::new((0..).zip(pages).map(move |(at, page)| Ok((node.block_id(at), page)))))
        } else {
            let mut content = Content::of(self.source, self.old, &inode)?;
            let (inode, extents) = self.file(&mut content, inode)?;
            let (size, block_size) = (inode.attributes.size, self.new.block_size);
            let block = move |number: u64| {
                let bytes =
                    content.read(number * block_size..size.min((number + 1) * block_size))?;
                Ok((node.block_id(number), bytes))
            };
            (inode, Box::new(Vec::from(extents.ranges()).into_iter().flatten().map(block)))
        };
        Ok(Box::new(std::iter::once(Ok((node.inode_id(), inode.encode()))).chain(rest)))
    }
}
