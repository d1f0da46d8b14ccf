//! Transactions that go by nodes, and the steps that they share.

use std::sync::atomic::Ordering::Relaxed;

use veilram_error::ErrorKind;

use super::{Fault, Live, Outcome, Refusal};
use crate::attributes::Kind;
use crate::body::Body;
use crate::extents::Extents;
use crate::format::{Entry, Inode, Node, Orphan, Page};
use crate::transaction::{Style, Transaction, Write};
use crate::{Attempt, Stop};

/// A file of up to this many blocks is freed by the transaction that unlinks it.
const SMALL_FILE: u64 = 16;

impl Live {
    /// Runs `act`, with the lineage of each of `nodes`, until it commits. It is refused if this
    /// mount has lost its locks.
    pub(super) fn change<T>(
        &self,
        nodes: &[Node],
        mut act: impl FnMut(&mut Transaction<'_>, &[Vec<Node>]) -> Attempt<T>,
    ) -> Outcome<T> {
        self.under_lease(|lease| {
            self.change_unfenced(nodes, |transaction, lineages| {
                lease.map(|lease| lease.check(transaction)).transpose()?;
                act(transaction, lineages)
            })
        })
    }

    /// Like [`Live::change`], for the mount's own affairs, which no lock guards.
    pub(super) fn change_unfenced<T>(
        &self,
        nodes: &[Node],
        mut act: impl FnMut(&mut Transaction<'_>, &[Vec<Node>]) -> Attempt<T>,
    ) -> Outcome<T> {
        let mut attempt = || {
            let superblock = self.superblock()?;
            let lineages = nodes.iter().map(|&node| self.lineage(node, &superblock));
            let lineages: Vec<_> = lineages.collect::<Attempt<_>>()?;
            let (value, has_garbage) = self.fs.try_change(Style::Mounted, |transaction| {
                if transaction.superblock.detachments != superblock.detachments {
                    return Err(Stop::Changed);
                }
                let orphans = transaction.superblock.orphans.len();
                Ok((act(transaction, &lineages)?, transaction.superblock.orphans.len() > orphans))
            })?;
            self.has_garbage.fetch_or(has_garbage, Relaxed);
            Ok(value)
        };
        match self.settle(&mut attempt) {
            Err(Fault::Failed(error)) if error.kind() == ErrorKind::Full => {
                self.fs.sweep()?;
                self.settle(attempt)
            }
            outcome => outcome,
        }
    }

    /// The inode of a node that the kernel knows, in the version that a mount changes.
    pub(super) fn editable(&self, transaction: &mut Transaction<'_>, node: Node) -> Attempt<Inode> {
        let mut inode = transaction.living(node)?;
        let parent = self.table.find(node).ok_or(Refusal::Stale)?.place().parent;
        transaction.upgrade(&mut inode, parent).map(|()| inode)
    }

    /// Writes the inode of a node that the kernel knows, and the entry that repeats it.
    pub(super) fn save(&self, transaction: &mut Transaction<'_>, inode: &mut Inode) -> Attempt<()> {
        inode.changes += 1;
        transaction.store(inode);
        let is_repeated = inode.node != Node::ROOT && !inode.attributes.is_linked();
        if is_repeated { self.save_entry(transaction, inode) } else { Ok(()) }
    }

    pub(super) fn save_entry(
        &self,
        transaction: &mut Transaction<'_>,
        inode: &Inode,
    ) -> Attempt<()> {
        let place = self.table.find(inode.node).ok_or(Refusal::Stale)?.place();
        let mut folder = transaction.inode(place.parent)?;
        let entry = transaction.find_entry(&folder, &place.name)?;
        entry.filter(|entry| entry.node == inode.node).ok_or(Stop::Changed)?;
        transaction.set_entry(&mut folder, &place.name, Some(inode.entry(&place.name)))
    }

    /// Makes a name of a folder that the kernel knows stand for this node, or for none.
    pub(super) fn bind(
        &self,
        transaction: &mut Transaction<'_>,
        folder: Node,
        name: &[u8],
        inode: Option<&Inode>,
    ) -> Attempt<()> {
        let mut folder = transaction.living(folder)?;
        transaction.bind_name(&mut folder, name, inode.map(|inode| inode.entry(name)))?;
        self.save(transaction, &mut folder)
    }
}

impl Transaction<'_> {
    pub(super) fn living(&mut self, node: Node) -> Attempt<Inode> {
        Ok(self
            .try_inode(node)?
            .filter(|inode| !inode.is_dying(self.layout))
            .ok_or(Refusal::Stale)?)
    }

    pub(super) fn entry_of(&mut self, folder: Node, name: &[u8]) -> Attempt<Option<Entry>> {
        let folder = self.living(folder)?;
        if folder.attributes.kind != Kind::Folder {
            return Err(Refusal::NotFolder.into());
        }
        self.find_entry(&folder, name)
    }

    /// Gives an inode of version 1 the other attributes, which take some of its inline room.
    pub(super) fn upgrade(&mut self, inode: &mut Inode, parent: Node) -> Attempt<()> {
        if inode.attributes.posix.is_some() {
            return Ok(());
        }
        let mut posix = inode.attributes.posix_or_default(0);
        inode.whereabouts.parent = parent;
        if inode.attributes.kind == Kind::Folder {
            let top = Page::decode(&inode.inline)?;
            if let Page::Leaf(entries) = &top {
                posix.links =
                    2 + entries.iter().filter(|e| e.attributes.kind == Kind::Folder).count() as u32;
            }
            inode.attributes.posix = Some(posix);
            inode.changes += 1;
            self.set_top(inode, top);
        } else {
            let body = Body::of(inode)?;
            (inode.attributes.posix, inode.blocks) = (Some(posix), 0);
            self.set_body(inode, body);
        }
        Ok(())
    }

    pub(super) fn set_body(&mut self, inode: &mut Inode, body: Body) {
        let body = match body {
            Body::Inline(bytes) if bytes.len() > self.layout.inline_room(&inode.attributes) => {
                Body::Blocks(self.spill(inode.node, &bytes))
            }
            body => body,
        };
        body.put_into(inode, self.layout);
    }

    /// Moves content out of its inode.
    pub(super) fn spill(&mut self, node: Node, bytes: &[u8]) -> Extents {
        for (block, part) in (0..).zip(bytes.chunks(self.layout.block_size as usize)) {
            self.write_content(node.block_id(block), Write::Set(Some(part.to_vec())));
        }
        Extents::first((bytes.len() as u64).div_ceil(self.layout.block_size))
    }

    /// Frees a file that has lost its last name, or leaves that to a sweep.
    pub(super) fn free(&mut self, inode: &Inode) -> Attempt<()> {
        let mut extents = Body::of(inode)?.into_extents();
        if extents.count() > SMALL_FILE {
            return Ok(self.add_orphan(Orphan::Tree(inode.node))?);
        }
        for block in extents.take_last(SMALL_FILE, 0) {
            self.write_content(inode.node.block_id(block), Write::Set(None));
        }
        self.write(inode.node.inode_id(), None);
        Ok(())
    }
}
