//! Changing a file's content inside a transaction.

use std::sync::Arc;

use super::patch::Patch;
use super::transaction::{BlockWrite, Transaction};
use crate::attempt::Attempt;
use crate::format::{Kind, NodeId, StoredXattrs, encode};
use crate::model::{Attributes, Body, Extents, Inode, Orphan, Page};

/// A file of up to this many blocks is freed by the transaction that unlinks it, if that has room.
const SMALL_FILE: u64 = 16;

/// How many of the blocks past a file's end were freed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Trimmed {
    /// There were none.
    Nothing,
    Part,
    All,
}

impl Transaction<'_> {
    /// Turns an inode of version 1 into one of version 2. That has less inline room, so its content
    /// may have to move into blocks.
    pub fn upgrade(&mut self, inode: &mut Inode, parent: NodeId) -> Attempt<()> {
        if inode.attributes.posix.is_some() {
            return Ok(());
        }
        let mut posix = inode.attributes.posix_or_default(0);
        inode.extension.parent = parent;
        if inode.attributes.kind == Kind::Folder {
            let top = Page::decode(&inode.inline, inode.node)?;
            if let Page::Leaf(entries) = &top {
                posix.links =
                    2 + entries.iter().filter(|e| e.attributes.kind == Kind::Folder).count() as u32;
            }
            inode.attributes.posix = Some(posix);
            inode.changes += 1;
            self.set_top(inode, top);
        } else {
            let body = Body::of(inode)?;
            inode.attributes.posix = Some(posix);
            inode.blocks = 0;
            self.set_body(inode, body);
        }
        Ok(())
    }

    /// Changes the extended attributes of an inode of version 2, which may leave it less inline room.
    pub fn set_xattrs(&mut self, inode: &mut Inode, xattrs: &StoredXattrs) -> Attempt<()> {
        let new = (!xattrs.is_empty()).then(|| self.add_blob(&encode(xattrs)));
        let old = std::mem::replace(&mut inode.attributes.extra.xattrs, new);
        if inode.attributes.is_folder() {
            inode.changes += 1;
            self.set_top(inode, Page::decode(&inode.inline, inode.node)?);
        } else {
            self.set_body(inode, Body::of(inode)?);
        }
        old.map_or(Ok(()), |old| self.free_blob(old))
    }

    pub fn set_body(&mut self, inode: &mut Inode, body: Body) {
        let body = match body {
            Body::Inline(bytes) if bytes.len() > self.limits.inline_room(&inode.attributes) => {
                Body::Blocks(self.spill(inode.node, &bytes))
            }
            body => body,
        };
        body.put_into(inode, self.limits);
    }

    /// Moves content out of its inode.
    pub fn spill(&mut self, node: NodeId, bytes: &[u8]) -> Extents {
        for (block, part) in (0..).zip(bytes.chunks(self.limits.block_size as usize)) {
            self.write_content(node.block_id(block), BlockWrite::Set(Some(part.to_vec())));
        }
        Extents::first((bytes.len() as u64).div_ceil(self.limits.block_size))
    }

    /// Frees a file that has lost its last name, or leaves that to a sweep.
    pub fn free(&mut self, inode: &Inode) -> Attempt<()> {
        let mut extents = Body::of(inode)?.into_extents();
        if extents.count() > SMALL_FILE || !self.can_free(extents.count()) {
            return Ok(self.add_orphan(Orphan::Tree(inode.node))?);
        }
        for block in extents.take_last(SMALL_FILE, 0) {
            self.write_content(inode.node.block_id(block), BlockWrite::Set(None));
        }
        self.write(inode.node.inode_id(), None);
        inode.attributes.own_blobs().try_for_each(|blob| self.free_blob(blob))
    }

    pub fn patch<'p>(
        &mut self,
        inode: &mut Inode,
        patches: impl Iterator<Item = (&'p u64, &'p Arc<Patch>)>,
    ) -> Attempt<()> {
        let mut body = Body::of(inode)?;
        let room = self.limits.inline_room(&inode.attributes);
        for (&block, patch) in patches {
            let end = block * self.limits.block_size + patch.end() as u64;
            inode.attributes.size = inode.attributes.size.max(end);
            if let Body::Inline(bytes) = &mut body {
                if end <= room as u64 {
                    patch.apply(bytes);
                    continue;
                }
                body = Body::Blocks(self.spill(inode.node, bytes));
            }
            if let Body::Blocks(extents) = &mut body {
                extents.insert(block);
                self.write_content(inode.node.block_id(block), BlockWrite::Patch(patch.clone()));
            }
        }
        self.set_body(inode, body);
        Ok(())
    }

    pub fn resize(&mut self, inode: &mut Inode, size: u64) -> Attempt<()> {
        let last = size / self.limits.block_size;
        let rest = size % self.limits.block_size;
        match Body::of(inode)? {
            Body::Inline(_) => inode.inline.truncate(size.min(self.limits.block_size) as usize),
            Body::Blocks(extents)
                if size < inode.attributes.size && rest > 0 && extents.contains(last) =>
            {
                self.write_content(inode.node.block_id(last), BlockWrite::Cut(rest as usize));
            }
            Body::Blocks(_) => {}
        }
        inode.attributes = Attributes { size, ..inode.attributes }.touched();
        Ok(())
    }

    /// Frees up to `most` blocks past the file's end.
    pub fn trim(&mut self, inode: &mut Inode, most: u64) -> Attempt<Trimmed> {
        let needed = inode.attributes.size.div_ceil(self.limits.block_size);
        let mut extents = Body::of(inode)?.into_extents();
        if extents.end() <= needed {
            return Ok(Trimmed::Nothing);
        }
        for block in extents.take_last(most, needed) {
            self.write_content(inode.node.block_id(block), BlockWrite::Set(None));
        }
        let has_more = extents.end() > needed;
        self.set_body(inode, Body::Blocks(extents));
        Ok(if has_more { Trimmed::Part } else { Trimmed::All })
    }
}
