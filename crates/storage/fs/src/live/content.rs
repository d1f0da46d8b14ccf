//! Changing a file's content inside a transaction.

use std::sync::Arc;

use crate::Attempt;
use crate::body::Body;
use crate::format::Inode;
use crate::patch::Patch;
use crate::transaction::{Transaction, Write};

impl Transaction<'_> {
    pub(super) fn patch<'p>(
        &mut self,
        inode: &mut Inode,
        patches: impl Iterator<Item = (&'p u64, &'p Arc<Patch>)>,
    ) -> Attempt<()> {
        let (mut body, room) = (Body::of(inode)?, self.layout.inline_room(&inode.attributes));
        for (&block, patch) in patches {
            let end = block * self.layout.block_size + patch.end() as u64;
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
                self.write_content(inode.node.block_id(block), Write::Patch(patch.clone()));
            }
        }
        self.set_body(inode, body);
        Ok(())
    }

    pub(super) fn resize(&mut self, inode: &mut Inode, size: u64) -> Attempt<()> {
        let (last, rest) = (size / self.layout.block_size, size % self.layout.block_size);
        match Body::of(inode)? {
            Body::Inline(_) => inode.inline.truncate(size.min(self.layout.block_size) as usize),
            Body::Blocks(extents)
                if size < inode.attributes.size && rest > 0 && extents.contains(last) =>
            {
                self.write_content(inode.node.block_id(last), Write::Cut(rest as usize));
            }
            Body::Blocks(_) => {}
        }
        inode.attributes = crate::Attributes { size, ..inode.attributes }.touched();
        Ok(())
    }

    /// Frees up to `most` blocks past the end. Says whether there were any, and whether any are left.
    pub(super) fn trim(&mut self, inode: &mut Inode, most: u64) -> Attempt<(bool, bool)> {
        let needed = inode.attributes.size.div_ceil(self.layout.block_size);
        let mut extents = Body::of(inode)?.into_extents();
        if extents.end() <= needed {
            return Ok((false, false));
        }
        for block in extents.take_last(most, needed) {
            self.write_content(inode.node.block_id(block), Write::Set(None));
        }
        let has_more = extents.end() > needed;
        self.set_body(inode, Body::Blocks(extents));
        Ok((true, has_more))
    }
}
