//! Storing the bytes that wait in memory, one transaction at a time.

use std::sync::atomic::Ordering::Relaxed;

use veilram_error::Result;

use super::burst::Activity;
use super::table::{Known, id_of};
use super::unwritten::Unwritten;
use super::{Change, Fault, Live, Outcome, Refusal};
use crate::Attempt;
use crate::attributes::Kind;
use crate::format::{Inode, filler_id};
use crate::padding::padded_count;
use crate::transaction::{Transaction, Write};

/// What a transaction on a file may touch beside its content.
const METADATA_BLOCKS: u64 = 16;
/// The extents of a file may take in holes up to so many times the capacity.
const COARSE_CAPACITIES: u64 = 2;

/// The blocks that the next transaction may touch. They follow from public numbers alone.
#[derive(Clone, Copy)]
pub(super) struct Room {
    pub batch: u64,
    /// Those of `batch` that may be content.
    pub content: u64,
    /// The content of the largest transaction, which costs more.
    pub most_content: u64,
}

/// What one transaction of a flush has done.
enum Step {
    /// It freed blocks past the file's end, which has to come first.
    Trimmed,
    Wrote {
        patches: usize,
        is_changed: bool,
        needs_trimming: bool,
    },
}

impl Live {
    pub(super) fn room(&self) -> Result<Room> {
        let (most, free) = self.fs.vault.room()?;
        let most = most.min((self.layout.batch() as u64).max(2 * METADATA_BLOCKS));
        let batch = if free > 4 * METADATA_BLOCKS { free.min(most) } else { most };
        Ok(Room { batch, content: batch - METADATA_BLOCKS, most_content: most - METADATA_BLOCKS })
    }

    /// Changes what waits for a file, and keeps the mount's totals and its list of such files.
    pub(super) fn edit_unwritten(
        &self,
        known: &Known,
        unwritten: &mut Unwritten,
        edit: impl FnOnce(&mut Unwritten),
    ) {
        let (memory, blocks) = (unwritten.memory(), unwritten.blocks(self.layout));
        edit(unwritten);
        self.unwritten_memory.fetch_add(unwritten.memory().wrapping_sub(memory), Relaxed);
        self.unwritten_blocks
            .fetch_add(unwritten.blocks(self.layout).wrapping_sub(blocks), Relaxed);
        known.unwritten_memory.store(unwritten.memory(), Relaxed);
        if unwritten.is_empty() && unwritten.written.take().is_some() {
            unwritten.deferred = None;
            self.table.dirty.lock().remove(&id_of(known.node));
        }
    }

    /// Forgets the bytes that wait.
    pub(super) fn discard(&self, known: &Known, unwritten: &mut Unwritten) {
        *known.cached_at.lock() = None;
        if let Some(submission) = unwritten.appended.submission {
            self.tickets.lock().open.remove(&submission.ticket);
        }
        self.edit_unwritten(known, unwritten, |unwritten| {
            unwritten.patches = Default::default();
            unwritten.appended = Default::default();
        });
    }

    /// Forgets bytes that can never be stored. Their writer hears why from its next call.
    pub(super) fn drop_unwritten(&self, known: &Known, unwritten: &mut Unwritten, why: Fault) {
        if !unwritten.is_empty() {
            self.discard(known, unwritten);
            unwritten.failure = (known.opens.load(Relaxed) > 0).then_some(why);
        }
    }

    /// Forgets all that was written under locks that are lost.
    pub(super) fn drop_all_unwritten(&self) {
        for known in self.table.dirty_files() {
            self.drop_unwritten(&known, &mut known.unwritten.write(), Refusal::LockLost.into());
        }
    }

    /// Stores all that waits, and then makes `change`. After a failure it can be called again,
    /// even if the outcome is unknown.
    pub(super) fn flush(
        &self,
        known: &Known,
        unwritten: &mut Unwritten,
        mut change: Option<Change>,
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
    pub(super) fn store_some(&self, known: &Known, unwritten: &mut Unwritten) -> Outcome<()> {
        match unwritten.patches.count() {
            0 => self.store_appended(known, unwritten),
            _ => self.store_patches(known, unwritten, None).map(drop),
        }
    }

    fn store_patches(
        &self,
        known: &Known,
        unwritten: &mut Unwritten,
        change: Option<Change>,
    ) -> Outcome<Step> {
        let room = self.room()?;
        let step = self.change_file(known, unwritten, room, |transaction, inode, unwritten| {
            let step = self.step(transaction, inode, unwritten, change, room.content)?;
            let left = match step {
                Step::Wrote { patches: patches @ 1.., .. } => {
                    Some(unwritten.blocks(self.layout) - patches as u64)
                }
                _ => None,
            };
            Ok((step, left))
        })?;
        if let Step::Wrote { patches, .. } = step {
            self.edit_unwritten(known, unwritten, |all| all.patches.remove_first(patches));
        }
        Ok(step)
    }

    /// Changes a file's inode and content in one transaction. If `act` stores written bytes, it
    /// also returns how many blocks still wait then, and the transaction is padded.
    pub(super) fn change_file<T>(
        &self,
        known: &Known,
        unwritten: &mut Unwritten,
        room: Room,
        mut act: impl FnMut(&mut Transaction<'_>, &mut Inode, &Unwritten) -> Attempt<(T, Option<u64>)>,
    ) -> Outcome<T> {
        let (_, capacity) = self.fs.vault.usage()?;
        if !unwritten.is_empty() {
            self.pad_path(known.node)?;
        }
        let made = unwritten.accesses.unwrap_or_else(|| self.accesses_before_file());
        let (value, before, batch) = self.change(&[known.node], |transaction, _| {
            let mut inode = self.editable(transaction, known.node)?;
            let before = inode.changes;
            let (value, left) = act(transaction, &mut inode, unwritten)?;
            // Freeing a file takes an access for each block of its extents, holes and all.
            let stored = inode.attributes.posix.map_or(0, |posix| posix.stored);
            if inode.whereabouts.is_coarse && u64::from(stored) > capacity * COARSE_CAPACITIES {
                return Err(Refusal::TooLarge.into());
            }
            self.save(transaction, &mut inode)?;
            let left = left.filter(|_| self.settings.is_padded);
            Ok((value, before, left.map(|left| pad(transaction, made, left, room))))
        })?;
        let mut cached_at = known.cached_at.lock();
        let current = cached_at.filter(|&(at, _)| at == before);
        *cached_at = current.map(|(_, is_sure)| (before + 1, is_sure));
        if let Some(batch) = batch {
            unwritten.accesses = Some(made + batch);
            self.note_batch(Activity::Writing, made + batch);
        }
        Ok(value)
    }

    fn step(
        &self,
        transaction: &mut Transaction<'_>,
        inode: &mut Inode,
        unwritten: &Unwritten,
        change: Option<Change>,
        room: u64,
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
        if inode.attributes.kind == Kind::File && transaction.trim(inode, room)?.0 {
            return Ok(Step::Trimmed);
        }
        let patches = unwritten.patches.count().min(room as usize);
        if patches > 0 {
            transaction.patch(inode, unwritten.patches.first(patches))?;
            inode.attributes = self.with_unwritten(inode.attributes, unwritten);
        }
        let is_due = patches == if new_size.is_some() { 0 } else { unwritten.patches.count() };
        let (change, mut needs_trimming) = (change.filter(|_| is_due), false);
        if let Some(size) = change.and(new_size) {
            transaction.resize(inode, size)?;
            needs_trimming = transaction.trim(inode, room)?.1;
        }
        inode.attributes =
            change.map_or(inode.attributes, |change| self.apply(change, inode.attributes));
        Ok(Step::Wrote { patches, is_changed: is_due, needs_trimming })
    }
}

/// Fills a transaction up to the class of the whole write, as far as there is room, and returns
/// its size. `made` accesses came before it, and `left` blocks come after it.
fn pad(transaction: &mut Transaction<'_>, made: u64, left: u64, room: Room) -> u64 {
    let touched = transaction.touched_blocks();
    let size = (padded_count(made + touched + left) - made).min(room.batch).max(touched);
    fill_up(transaction, size);
    size
}

/// Makes a transaction touch at least so many blocks.
pub(super) fn fill_up(transaction: &mut Transaction<'_>, blocks: u64) {
    for number in 0..blocks.saturating_sub(transaction.touched_blocks()) {
        transaction.write_content(filler_id(number), Write::Set(None));
    }
}
