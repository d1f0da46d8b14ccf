//! Storing the bytes that wait in memory, one transaction at a time.

use std::sync::atomic::Ordering::Relaxed;

use super::copy_up::CopyStep;
use crate::attempt::{Attempt, Fault, Outcome, Refusal};
use crate::format::{Kind, filler_id};
use crate::model::Inode;
use crate::mounted::bursts::Activity;
use crate::mounted::interface::AttributeChange;
use crate::mounted::known::{CachedPages, KnownNode};
use crate::mounted::state::MountedFiles;
use crate::mounted::unwritten::Unwritten;
use crate::mounted::write_room::WriteRoom;
use crate::nodes::{BlockWrite, Transaction, Trimmed};
use crate::padding::padded_count;

/// A file's extents, with the holes that they include, may cover up to so many times the capacity.
const COARSE_CAPACITIES: u64 = 2;

/// What one transaction of a flush has done.
enum Step {
    /// It freed blocks past the file's end, or copied some out of its blob. Those have to come first.
    Prepared(CopyStep),
    Wrote {
        patches: usize,
        is_changed: bool,
        needs_trimming: bool,
    },
}

/// How a transaction on a file is filled up, once its inode and its entry are written.
pub(super) enum Filling {
    /// It touches at least so many blocks.
    To(u64),
    /// It stores written bytes, of which so many blocks still wait then.
    Write { left: u64 },
}

impl MountedFiles {
    /// Changes the bytes that wait for a file, and keeps the mount's totals and its list of dirty
    /// files in step.
    pub(super) fn edit_unwritten(
        &self,
        known: &KnownNode,
        unwritten: &mut Unwritten,
        edit: impl FnOnce(&mut Unwritten),
    ) {
        let memory = unwritten.memory();
        let blocks = unwritten.blocks(self.limits);
        edit(unwritten);
        self.unwritten_memory.fetch_add(unwritten.memory().wrapping_sub(memory), Relaxed);
        self.unwritten_blocks
            .fetch_add(unwritten.blocks(self.limits).wrapping_sub(blocks), Relaxed);
        known.unwritten_memory.store(unwritten.memory(), Relaxed);
        if unwritten.is_empty() && unwritten.written.take().is_some() {
            unwritten.deferred = None;
            self.known_nodes.dirty.lock().remove(&known.node.inode_number());
        }
    }

    /// Forgets the bytes that wait.
    pub(super) fn discard(&self, known: &KnownNode, unwritten: &mut Unwritten) {
        *known.cached_pages.lock() = None;
        if let Some(submission) = unwritten.appended.submission {
            self.tickets.lock().open.remove(&submission.ticket);
        }
        self.edit_unwritten(known, unwritten, |unwritten| {
            unwritten.patches = Default::default();
            unwritten.appended = Default::default();
        });
    }

    /// Forgets bytes that can never be stored. Their writer hears why from its next call.
    pub(super) fn drop_unwritten(&self, known: &KnownNode, unwritten: &mut Unwritten, why: Fault) {
        if !unwritten.is_empty() {
            self.discard(known, unwritten);
            unwritten.failure = (known.opens.load(Relaxed) > 0).then_some(why);
        }
    }

    /// Forgets all that was written under locks that are lost.
    pub(super) fn drop_all_unwritten(&self) {
        for known in self.known_nodes.dirty_files() {
            self.drop_unwritten(&known, &mut known.unwritten.write(), Refusal::LockLost.into());
        }
    }

    /// Stores all that waits, and then makes `change`. After a failure it can be called again,
    /// even if the outcome is unknown.
    pub(super) fn flush(
        &self,
        known: &KnownNode,
        unwritten: &mut Unwritten,
        mut change: Option<AttributeChange>,
    ) -> Outcome<()> {
        while !unwritten.appended.is_empty() {
            self.store_some(known, unwritten)?;
        }
        let mut is_trimming = false;
        while !unwritten.is_empty() || change.is_some() || is_trimming {
            if let Step::Wrote { is_changed, needs_trimming, .. } =
                self.store_patches(known, unwritten, change)?
            {
                change = change.filter(|_| !is_changed);
                is_trimming = needs_trimming;
            }
        }
        if !std::mem::take(&mut unwritten.is_streaming) {
            unwritten.accesses = None;
        }
        Ok(())
    }

    /// Makes one transaction towards storing what waits.
    pub(super) fn store_some(&self, known: &KnownNode, unwritten: &mut Unwritten) -> Outcome<()> {
        match unwritten.patches.count() {
            0 => self.store_appended(known, unwritten),
            _ => self.store_patches(known, unwritten, None).map(drop),
        }
    }

    fn store_patches(
        &self,
        known: &KnownNode,
        unwritten: &mut Unwritten,
        change: Option<AttributeChange>,
    ) -> Outcome<Step> {
        let room = WriteRoom::of_next(&*self.volume.store, self.limits)?;
        let step = self.change_file(known, unwritten, room, |transaction, inode, unwritten| {
            let step = self.step(transaction, inode, unwritten, change, room)?;
            let filling = match step {
                Step::Wrote { patches: 0, .. } => Filling::To(0),
                Step::Wrote { patches, .. } => {
                    Filling::Write { left: unwritten.blocks(self.limits) - patches as u64 }
                }
                Step::Prepared(copied) => Filling::To(copied.batch),
            };
            Ok((step, filling))
        })?;
        match step {
            Step::Prepared(copied) => unwritten.copy_left = copied.left,
            Step::Wrote { patches, .. } => {
                self.edit_unwritten(known, unwritten, |all| all.patches.remove_first(patches))
            }
        }
        Ok(step)
    }

    /// Changes a file's inode and content in one transaction.
    pub(super) fn change_file<T>(
        &self,
        known: &KnownNode,
        unwritten: &mut Unwritten,
        room: WriteRoom,
        mut act: impl FnMut(&mut Transaction<'_>, &mut Inode, &Unwritten) -> Attempt<(T, Filling)>,
    ) -> Outcome<T> {
        let capacity = self.volume.store.usage()?.nominal;
        if !unwritten.is_empty() {
            self.pad_path(known.node)?;
        }
        let made = unwritten.accesses.unwrap_or_else(|| self.bursts.accesses_before_file());
        let (value, before, batch) = self.change(&[known.node], |transaction, _| {
            let placed = self.known_nodes.placed(known.node);
            let mut inode = transaction.upgraded(&placed)?;
            let before = inode.changes;
            let (value, filling) = act(transaction, &mut inode, unwritten)?;
            // Freeing a file takes an access for each block of its extents, holes and all.
            let stored = inode.attributes.posix.map_or(0, |posix| posix.stored);
            if inode.extension.is_coarse && u64::from(stored) > capacity * COARSE_CAPACITIES {
                return Err(Refusal::TooLarge.into());
            }
            inode.changes += 1;
            transaction.save(&placed, &inode)?;
            let batch = match filling {
                _ if !self.settings.is_padded => None,
                Filling::Write { left } => Some(pad(transaction, made, left, room)),
                Filling::To(blocks) => {
                    fill_up(transaction, blocks);
                    None
                }
            };
            Ok((value, before, batch))
        })?;
        let mut cached_pages = known.cached_pages.lock();
        // The kernel's pages hold this change already, so they stay good if they were.
        let current = cached_pages.filter(|cached| cached.changes == before);
        *cached_pages = current.map(|cached| CachedPages { changes: before + 1, ..cached });
        if let Some(batch) = batch {
            unwritten.accesses = Some(made + batch);
            self.bursts.note_batch(Activity::Writing, made + batch);
        }
        Ok(value)
    }

    /// Does the next part of a flush: it trims the file, or writes up to `room` patches and makes
    /// `change` if that is due.
    fn step(
        &self,
        transaction: &mut Transaction<'_>,
        inode: &mut Inode,
        unwritten: &Unwritten,
        change: Option<AttributeChange>,
        room: WriteRoom,
    ) -> Attempt<Step> {
        let new_size = change.and_then(|change| change.size);
        match inode.attributes.kind {
            Kind::File => {}
            Kind::Folder if new_size.is_some() => return Err(Refusal::IsFolder.into()),
            _ if new_size.is_some() || unwritten.written.is_some() => {
                return Err(Refusal::Invalid.into());
            }
            _ => {}
        }
        let kept = if unwritten.is_empty() { new_size } else { Some(u64::MAX) };
        if let Some(kept) = kept
            && let Some(copied) = self.copy_up(transaction, inode, unwritten, kept, room)?
        {
            return Ok(Step::Prepared(copied));
        }
        let room = room.content;
        if inode.attributes.kind == Kind::File && transaction.trim(inode, room)? != Trimmed::Nothing
        {
            return Ok(Step::Prepared(CopyStep::default()));
        }
        let patches = unwritten.patches.count().min(room as usize);
        if patches > 0 {
            transaction.patch(inode, unwritten.patches.first(patches))?;
            inode.attributes = self.with_unwritten(inode.attributes, unwritten);
        }
        // A new size waits until a transaction has no patches left to write. Other attributes go
        // with the last of the patches.
        let is_due = patches == if new_size.is_some() { 0 } else { unwritten.patches.count() };
        let change = change.filter(|_| is_due);
        let mut needs_trimming = false;
        if let Some(size) = change.and(new_size) {
            transaction.resize(inode, size)?;
            needs_trimming = transaction.trim(inode, room)? == Trimmed::Part;
        }
        inode.attributes =
            change.map_or(inode.attributes, |change| self.apply(change, inode.attributes));
        Ok(Step::Wrote { patches, is_changed: is_due, needs_trimming })
    }
}

/// Fills a transaction up to the class of the whole write, as far as there is room, and returns
/// its size. `made` accesses came before it, and `left` blocks come after it.
fn pad(transaction: &mut Transaction<'_>, made: u64, left: u64, room: WriteRoom) -> u64 {
    let touched = transaction.touched_blocks();
    let size = (padded_count(made + touched + left) - made).min(room.batch).max(touched);
    fill_up(transaction, size);
    size
}

/// Makes a transaction touch at least so many blocks.
pub(super) fn fill_up(transaction: &mut Transaction<'_>, blocks: u64) {
    for number in 0..blocks.saturating_sub(transaction.touched_blocks()) {
        transaction.write_content(filler_id(number), BlockWrite::Set(None));
    }
}
