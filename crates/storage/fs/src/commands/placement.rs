//! Deciding in which blocks each item of a put goes. That follows from sizes alone, before any is read.

use veilram_crypto::checksum;

use super::plan::{PutPlan, node_of};
use crate::format::{Blob, Kind, NodeId, NodePrefix, encode};
use crate::local::Source;
use crate::model::{
    Attributes, BlockLimits, Body, Entry, Extents, Inode, PACKED_BLOCKS, PackPlacer,
};
use crate::nodes::build_folder;

pub(super) struct Placement<'a> {
    pub plan: &'a PutPlan,
    pub source: &'a Source<'a>,
    pub prefix: NodePrefix,
    pub limits: BlockLimits,
    /// For each item, the offsets in the packs of its extended attributes and of its content.
    offsets: Vec<[u64; 2]>,
    /// For each unit, the offset in the packs after its last blob.
    unit_ends: Vec<u64>,
    packs: u64,
}

impl<'a> Placement<'a> {
    pub fn new(
        plan: &'a PutPlan,
        source: &'a Source<'a>,
        prefix: NodePrefix,
        limits: BlockLimits,
    ) -> Self {
        let offsets = vec![[0; 2]; source.items.len()];
        let mut placement =
            Self { plan, source, prefix, limits, offsets, unit_ends: Vec::new(), packs: 0 };
        let mut placer = PackPlacer::new(limits);
        for unit in &plan.units {
            for at in unit.item..source.items[unit.item].end {
                let item = &source.items[at];
                let content = if placement.is_packed(at) { item.attributes.size } else { 0 };
                placement.offsets[at] =
                    [item.xattrs().len() as u64, content].map(|size| placer.place(size));
            }
            placement.unit_ends.push(placer.end);
        }
        Self { packs: placer.blocks(), ..placement }
    }

    /// A lone file has nothing to share a block with, so it is packed only if its inode would lack the
    /// room for it.
    pub fn is_packed(&self, at: usize) -> bool {
        let item = &self.source.items[at];
        let Attributes { kind, size, .. } = item.attributes;
        let has_extra = item.attributes.has_extra() || !item.xattrs().is_empty();
        kind != Kind::Folder
            && size <= PACKED_BLOCKS * self.limits.block_size
            && (at > 0 || has_extra)
    }

    /// The stream of packs has the number after the last item's.
    pub fn stream(&self) -> NodeId {
        node_of(self.prefix, self.source.items.len())
    }

    /// Returns how many numbers the put's nodes take.
    pub fn nodes(&self) -> usize {
        self.source.items.len() + usize::from(self.packs > 0)
    }

    fn blob(&self, offset: u64, length: u64) -> Blob {
        Blob { stream: self.stream(), offset, length, is_shared: false }
    }

    /// Returns a file's blocks, if it has holes and is too large for a pack.
    fn sparse_extents(&self, at: usize) -> Option<Extents> {
        let spans = self.source.items[at].data_spans().filter(|_| !self.is_packed(at))?;
        let mut extents = Extents::covering(spans.iter().cloned(), self.limits.block_size);
        // The holes that no longer fit the list are stored as zeros.
        extents.coarsen(self.limits.least_inline_room());
        u32::try_from(extents.end()).is_ok().then_some(extents)
    }

    /// Returns the attributes as they are stored.
    pub fn attributes(&self, at: usize) -> Attributes {
        let item = &self.source.items[at];
        let [xattrs, content] = self.offsets[at];
        let mut attributes = item.attributes;
        if let Some(extents) = self.sparse_extents(at) {
            attributes.posix = Some(attributes.posix_or_default(extents.count()));
        }
        let extra = &mut attributes.extra;
        extra.xattrs =
            Some(self.blob(xattrs, item.xattrs().len() as u64)).filter(|blob| blob.length > 0);
        extra.has_no_inode = self.is_packed(at);
        extra.content = extra.has_no_inode.then(|| self.blob(content, item.attributes.size));
        // Two puts of one tree are two copies, which no `get` may link to each other.
        if let Some(link) = &mut extra.link {
            link.id = checksum(&encode(&(self.prefix, link.id))).as_chunks().0[0];
        }
        attributes
    }

    /// Returns a folder's inode and its pages by number.
    pub fn folder(&self, at: usize) -> (Inode, Vec<Vec<u8>>) {
        let entry = |child: usize| {
            Entry::new(
                &self.source.items[child].name,
                node_of(self.prefix, child),
                self.attributes(child),
            )
        };
        let attributes = self.attributes(at);
        let entries = self.source.children(at).map(entry).collect();
        let (top, pages) = build_folder(entries, self.limits.inline_room(&attributes));
        (Inode::new(node_of(self.prefix, at), attributes, pages.len() as u64, top), pages)
    }

    /// Returns the inode of a file that is not packed, without any inline content, and its blocks.
    pub fn file(&self, at: usize) -> (Inode, Extents) {
        let mut inode = Inode::new(node_of(self.prefix, at), self.attributes(at), 0, Vec::new());
        let Some(extents) = self.sparse_extents(at) else {
            inode.blocks = self.limits.content_blocks(inode.attributes.size);
            let extents = Extents::first(inode.blocks);
            return (inode, extents);
        };
        inode.extension.parent = node_of(self.prefix, self.source.parent(at));
        Body::Blocks(extents.clone()).put_into(&mut inode, self.limits);
        (inode, extents)
    }

    /// Returns the inode by which a sweep finds the blobs of all units after the first `linked`, if there
    /// are such blobs.
    pub fn stream_inode(&self, linked: usize) -> Option<Inode> {
        let start = linked.checked_sub(1).map_or(0, |last| self.unit_ends[last]);
        let mut attributes = Attributes::new(Kind::File, 0);
        attributes.extra.content = Some(self.blob(start, self.unit_ends.last()? - start));
        attributes.blobs().next().map(|_| Inode::in_place_of(self.stream(), attributes, None))
    }

    /// Returns how many blocks the put writes.
    pub fn blocks(&self) -> u64 {
        let of_item = |at: usize| match self.source.items[at].attributes.kind {
            Kind::Folder => 1 + self.folder(at).1.len() as u64,
            _ if self.is_packed(at) => 0,
            _ => 1 + self.file(at).1.count(),
        };
        let stream = if self.packs > 0 { 1 + self.packs } else { 0 };
        self.plan.items(self.source).map(of_item).sum::<u64>() + stream
    }
}
