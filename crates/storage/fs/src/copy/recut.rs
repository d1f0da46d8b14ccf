//! Cutting the files and folders of a scanned vault into blocks of another size.

use std::collections::HashMap;
use std::iter::once;

use veilram_error::{Error, Result};
use veilram_vault::{BlockId, Scanned};

use super::content::{Content, missing_block};
use super::nodes::Nodes;
use super::streams::RecutRun;
use crate::format::{Blob, NodeId, superblock_id};
use crate::model::{
    Attributes, BlockLimits, Body, Entry, Extents, Inode, PackPlacer, PackWriter, Superblock,
};
use crate::nodes::{Walker, build_folder};

type Blocks<'a> = Box<dyn Iterator<Item = Result<(BlockId, Vec<u8>)>> + 'a>;

/// The file layer in blocks of another size.
pub(super) struct Recut<'a> {
    source: &'a Scanned,
    old: BlockLimits,
    pub new: BlockLimits,
    /// Each folder with its entries, all with the attributes that they have in the copy.
    folders: Vec<(Entry, Vec<Entry>)>,
    /// Each other node that has an inode, once, with its attributes in the source.
    files: Vec<(NodeId, Attributes)>,
    /// The new attributes and the parent of every node.
    placed: HashMap<NodeId, (Attributes, NodeId)>,
    /// Each blob in packs, with its place in the copy's one stream of packs.
    packed: Vec<(Blob, Blob)>,
    placer: PackPlacer,
    runs: Vec<RecutRun<'a>>,
    pub blocks: u64,
}

impl<'a> Recut<'a> {
    pub fn plan(
        source: &'a Scanned,
        nodes: Nodes,
        old: BlockLimits,
        new: BlockLimits,
    ) -> Result<Self> {
        let runs: Vec<_> =
            nodes.runs.iter().map(|run| RecutRun::new(source, run, old, new)).collect();
        let blocks = 1 + runs.iter().map(RecutRun::count).sum::<u64>();
        let (folders, files, placed, packed) = Default::default();
        let placer = PackPlacer::new(new);
        let mut recut =
            Self { source, old, new, folders, files, placed, packed, placer, runs, blocks };
        // The source may count other names, which were waiting to be freed.
        let mut names: HashMap<NodeId, u32> = HashMap::new();
        for entry in nodes
            .folders
            .iter()
            .flat_map(|(_, entries)| entries)
            .filter(|it| it.attributes.is_linked())
        {
            *names.entry(entry.node).or_default() += 1;
        }
        for (mut folder, mut entries) in nodes.folders {
            for entry in &mut entries {
                entry.attributes =
                    recut.place(entry, folder.node, names.get(&entry.node).copied())?;
            }
            folder.attributes = recut.place(&folder, NodeId::ROOT, None)?;
            recut.blocks += 1 + build_folder(entries.clone(), new.inline_room(&folder.attributes))
                .1
                .len() as u64;
            recut.folders.push((folder, entries));
        }
        recut.blocks += recut.placer.blocks();
        Ok(recut)
    }

    /// Returns the attributes that a node has in the copy. The first call for it counts its blocks.
    fn place(&mut self, entry: &Entry, parent: NodeId, names: Option<u32>) -> Result<Attributes> {
        if let Some((attributes, _)) = self.placed.get(&entry.node) {
            return Ok(*attributes);
        }
        let mut attributes = entry.attributes;
        for blob in
            [&mut attributes.extra.xattrs, &mut attributes.extra.content].into_iter().flatten()
        {
            if !blob.is_shared {
                let stream = NodeId::ROOT.derive(b"packs of a copy");
                let new = Blob { stream, offset: self.placer.place(blob.length), ..*blob };
                self.packed.push((std::mem::replace(blob, new), new));
            }
        }
        if let Some((posix, names)) = attributes.posix.as_mut().zip(names) {
            posix.links = names;
        }
        if !attributes.is_folder() && !attributes.extra.has_no_inode {
            // Without extents, the size alone says whether content is inline, and that takes a short header.
            if attributes.has_extra()
                && attributes.extra.content.is_none()
                && self.new.content_blocks(attributes.size) == 0
            {
                attributes.posix = Some(attributes.posix_or_default(0));
            }
            let mut content = self.content(entry.node, entry.attributes)?;
            let (inode, extents) = self.file(&mut content, entry.node, attributes, parent)?;
            attributes = inode.attributes;
            self.blocks += 1 + extents.count();
            self.files.push((entry.node, entry.attributes));
        }
        if !attributes.extra.has_no_inode {
            self.placed.insert(entry.node, (attributes, parent));
        }
        Ok(attributes)
    }

    fn content(&self, node: NodeId, attributes: Attributes) -> Result<Content<'a>> {
        let inode = match attributes.posix {
            // A salvage may have lost an inode that says nothing which its entry does not.
            _ if attributes.extra.content.is_some() || attributes.kind.is_special() => {
                Inode::in_place_of(node, attributes.plain(), None)
            }
            None if let blocks @ 1.. = self.old.content_blocks(attributes.size) => {
                Inode::new(node, attributes, blocks, Vec::new())
            }
            _ => Walker::new(&mut { self.source }, self.old).inode(node).map_err(missing_block)?,
        };
        Content::of(self.source, self.old, &inode)
    }

    /// Returns a file's new inode, and the numbers of its new blocks. Holes stay holes.
    fn file(
        &self,
        content: &mut Content<'_>,
        node: NodeId,
        attributes: Attributes,
        parent: NodeId,
    ) -> Result<(Inode, Extents)> {
        let size = attributes.size;
        if u32::try_from(size.div_ceil(self.new.block_size)).is_err() {
            return Err(Error::invalid(format!("a file of {size} bytes needs larger blocks")));
        }
        let spans = content.spans(size);
        let end = spans.last().map_or(0, |span| span.end);
        let mut inode = Inode::new(node, attributes, 0, Vec::new());
        inode.extension.parent = parent;
        let mut extents = Extents::default();
        if end <= self.new.inline_room(&attributes) as u64 {
            inode.inline = content.read(0..end)?;
            Body::Inline(inode.inline.clone()).put_into(&mut inode, self.new);
        } else {
            extents = Extents::covering(spans.into_iter(), self.new.block_size);
            inode.blocks = extents.end();
            Body::Blocks(extents.clone()).put_into(&mut inode, self.new);
        }
        Ok((inode, extents))
    }

    /// Yields all blocks of the copy's file layer.
    pub fn produce(&self) -> impl Iterator<Item = Result<(BlockId, Vec<u8>)>> {
        let superblock = self.source.get(&superblock_id()).and_then(|stored| {
            let superblock = Superblock::decode(stored.as_deref())?;
            Ok((superblock_id(), Superblock { orphans: Vec::new(), ..superblock }.encode()))
        });
        let of_file = |&(node, attributes): &(_, _)| {
            self.blocks_of_file(node, attributes).unwrap_or_else(|error| Box::new(once(Err(error))))
        };
        once(superblock)
            .chain(
                self.folders
                    .iter()
                    .flat_map(|(folder, entries)| self.blocks_of_folder(folder, entries))
                    .map(Ok),
            )
            .chain(self.files.iter().flat_map(of_file))
            .chain(self.packs())
            .chain(self.runs.iter().flat_map(RecutRun::blocks))
    }

    fn blocks_of_folder(
        &self,
        folder: &Entry,
        entries: &[Entry],
    ) -> impl Iterator<Item = (BlockId, Vec<u8>)> + use<> {
        let Entry { node, attributes, .. } = *folder;
        let (top, pages) = build_folder(entries.to_vec(), self.new.inline_room(&attributes));
        let mut inode = Inode::new(node, attributes, pages.len() as u64, top);
        inode.extension.parent = self.placed[&node].1;
        once((node.inode_id(), inode.encode()))
            .chain((0..).map(move |at| node.block_id(at)).zip(pages))
    }

    fn blocks_of_file(&self, node: NodeId, old: Attributes) -> Result<Blocks<'a>> {
        let (attributes, parent) = self.placed[&node];
        let mut content = self.content(node, old)?;
        let (inode, extents) = self.file(&mut content, node, attributes, parent)?;
        let block_size = self.new.block_size;
        let block = move |number: u64| {
            let range = number * block_size..attributes.size.min((number + 1) * block_size);
            Ok((node.block_id(number), content.read(range)?))
        };
        Ok(Box::new(
            once(Ok((node.inode_id(), inode.encode()))).chain(extents.into_blocks().map(block)),
        ))
    }

    fn packs(&self) -> impl Iterator<Item = Result<(BlockId, Vec<u8>)>> {
        let mut writer = PackWriter::new(self.new);
        let mut packed = self.packed.iter();
        std::iter::from_fn(move || {
            while writer.finished.is_empty() {
                let Some(&(old, new)) = packed.next() else {
                    writer.finish();
                    break;
                };
                match Walker::new(&mut { self.source }, self.old).blob(old) {
                    Ok(bytes) => writer.write(new, &bytes),
                    Err(fault) => return Some(Err(missing_block(fault))),
                }
            }
            writer.finished.pop_front().map(Ok)
        })
    }
}
