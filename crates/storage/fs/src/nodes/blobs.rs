//! Changing nodes that lie in their entries alone, or whose content lies in blobs.
//!
//! A blob never changes. So such a node first gets an inode, and its content is copied into blocks of its
//! own before that is changed. A snapshot that shares the blob sees none of this.

use super::transaction::{BlockWrite, Transaction};
use crate::attempt::{Attempt, Fault};
use crate::format::{Blob, Extra, NodeId, filler_id};
use crate::model::{
    Attributes, BlobContent, Body, Entry, Inode, Orphan, PACKED_BLOCKS, PackPlacer, PackWriter,
    Page, Wanted, gather,
};

impl Transaction<'_> {
    /// Returns a node's inode, or the one that it would get. Only the caller stores that.
    pub fn inode_of(&mut self, entry: &Entry) -> Attempt<Inode> {
        if !entry.attributes.extra.has_no_inode {
            return self.living(entry.node);
        }
        let top = entry.attributes.top_page().map(|page| self.read_blob(page)).transpose()?;
        let mut inode = Inode::in_place_of(entry.node, entry.attributes, top);
        inode.attributes.extra.has_no_inode = false;
        if inode.attributes.is_folder() {
            inode.attributes.extra.content = None;
        }
        Ok(inode)
    }

    /// Like [`Self::inode_of`], for a caller that is going to store it.
    pub fn inode_to_store(&mut self, entry: &Entry) -> Attempt<Inode> {
        let mut inode = self.inode_of(entry)?;
        if entry.attributes.top_page().is_some() {
            let top = Page::decode(&inode.inline, inode.node)?;
            self.set_top(&mut inode, top);
        }
        Ok(inode)
    }

    /// Gives the node of an entry an inode, unless it has one. The folder has one already.
    pub fn add_inode(&mut self, folder: NodeId, entry: &Entry) -> Attempt<()> {
        if !entry.attributes.extra.has_no_inode {
            return Ok(());
        }
        let inode = self.inode_to_store(entry)?;
        self.store(&inode);
        let mut folder = self.inode(folder)?;
        self.set_entry(&mut folder, &entry.name, Some(inode.entry(&entry.name)))
    }

    /// Reads a small blob like any other blocks, so that the transaction can be worked out again.
    pub fn read_blob(&mut self, blob: Blob) -> Attempt<Vec<u8>> {
        let limits = self.limits;
        let read = |ids: &[_]| ids.iter().map(|&id| self.read(id).map(Some)).collect();
        gather([Wanted::Blob(blob)].into_iter(), limits, read)?.remove(0).ok_or(Fault::Changed)
    }

    /// Reads blobs in one batch, which is filled up to so many `accesses`.
    fn read_blobs(&self, blobs: &[Blob], accesses: u64) -> Attempt<Vec<Option<Vec<u8>>>> {
        gather(blobs.iter().copied().map(Wanted::Blob), self.limits, |ids| {
            let fillers = (ids.len() as u64..accesses).map(filler_id);
            self.read_unchecked(&ids.iter().copied().chain(fillers).collect::<Vec<_>>())
        })
    }

    /// Stores bytes for one node, in packs of their own.
    pub fn add_blob(&mut self, bytes: &[u8]) -> Blob {
        let length = bytes.len() as u64;
        let offset = PackPlacer::new(self.limits).place(length);
        let blob = Blob { stream: self.new_node(), offset, length, is_shared: false };
        let mut writer = PackWriter::new(self.limits);
        writer.write(blob, bytes);
        writer.finish();
        writer.finished.into_iter().for_each(|(id, pack)| self.write(id, Some(pack)));
        blob
    }

    /// Frees a blob that is one node's own, or leaves that to a sweep.
    pub fn free_blob(&mut self, blob: Blob) -> Attempt<()> {
        if blob.is_shared {
            return Ok(());
        }
        let blocks = blob.block_count(self.limits);
        if blocks > PACKED_BLOCKS + 1 || !self.can_free(blocks) {
            return Ok(self.add_orphan(Orphan::Blob(blob))?);
        }
        for part in blob.parts(self.limits) {
            self.write_content(part.id, BlockWrite::Release(vec![part]));
        }
        Ok(())
    }

    /// Copies up to `room` more blocks of a file out of its blob, of which only the first `kept` bytes
    /// are needed. Readers use the blob until the last is copied.
    ///
    /// If it `is_padded`, its reads follow from `room` alone, even for a file that has no blob.
    pub fn copy_up(
        &mut self,
        inode: &mut Inode,
        kept: u64,
        room: u64,
        is_padded: bool,
    ) -> Attempt<()> {
        let [map_reads, reads] = [2, room + 1].map(|count| count * u64::from(is_padded));
        let map = Vec::from_iter(inode.attributes.map_blob());
        let map = self
            .read_blobs(&map, map_reads)?
            .pop()
            .map(|map| map.ok_or(Fault::Changed))
            .transpose()?;
        let Some(blob) = inode.attributes.extra.content else {
            return self.read_blobs(&[], reads).map(drop);
        };
        let content = BlobContent::new(blob, map.as_deref())?;
        let size = inode.attributes.size.min(kept);
        let block_size = self.limits.block_size;
        let mut own = Body::of(inode)?.into_extents();
        let mut wanted = content.extents(self.limits);
        wanted.cut(size.div_ceil(block_size));
        let numbers: Vec<_> = wanted.blocks_from(own.end()).take(room as usize).collect();
        let ranges = numbers.iter().map(|at| at * block_size..size.min((at + 1) * block_size));
        let blocks =
            content.read(ranges, |blobs| self.read_blobs(blobs, reads))?.ok_or(Fault::Changed)?;
        let is_done = numbers.last().map_or(own.end(), |last| last + 1) >= wanted.end();
        if is_done {
            let extra = Extra { content: None, map_length: 0, ..inode.attributes.extra };
            inode.attributes = Attributes { extra, ..inode.attributes };
        }
        let body = if is_done && own.count() == 0 && size <= block_size {
            Body::Inline(blocks.concat())
        } else {
            for (number, block) in numbers.into_iter().zip(blocks) {
                own.insert(number);
                self.write_content(inode.node.block_id(number), BlockWrite::Set(Some(block)));
            }
            Body::Blocks(own)
        };
        self.set_body(inode, body);
        if is_done && size < inode.attributes.size {
            self.resize(inode, size)?;
        }
        if is_done {
            self.free_blob(blob)?;
        }
        Ok(())
    }
}
