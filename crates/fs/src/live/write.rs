//! Writing and truncating files, and setting attributes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use veilram_base::ErrorKind;

use super::table::{Id, Known, id_of};
use super::{Change, Fault, Live, Outcome, Refusal, Stat};
use crate::Attempt;
use crate::attributes::{Kind, Time};
use crate::body::Body;
use crate::format::{Inode, Layout};
use crate::patch::Patch;
use crate::transaction::{Transaction, Write};

/// What a transaction on a file may rewrite beside its content.
const METADATA_BLOCKS: u64 = 16;
/// The extents of a file may take in holes up to so many times the capacity.
const COARSE_CAPACITIES: u64 = 2;

/// What was written to a file and is not in the vault yet.
#[derive(Default)]
pub(super) struct Unwritten {
    pub patches: BTreeMap<u64, Arc<Patch>>,
    /// Since when there has been any, and the time of the last write.
    pub written: Option<(Instant, Time)>,
    /// Attributes that were set meanwhile, and when. They go with the first of the bytes.
    pub deferred: Option<(Change, Time)>,
}

impl Unwritten {
    pub fn end(&self, layout: Layout) -> u64 {
        let last = self.patches.last_key_value();
        last.map_or(0, |(block, patch)| block * layout.block_size + patch.end() as u64)
    }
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

fn does_not_fit(fault: &Fault) -> bool {
    match fault {
        Fault::Failed(error) => error.kind() == ErrorKind::Full,
        Fault::Refused(refusal) => *refusal == Refusal::TooLarge,
    }
}

impl Live {
    fn check_size(&self, size: Option<u64>) -> Result<(), Refusal> {
        let fits = size.is_some_and(|size| size <= u64::from(u32::MAX) * self.layout.block_size);
        if fits { Ok(()) } else { Err(Refusal::TooLarge) }
    }

    /// Writes to an open file. The bytes are durable once [`Live::sync`] or [`Live::finish`] says so.
    /// If it `appends`, the offset is only where the kernel believes that the file ends.
    pub fn write(&self, id: Id, mut offset: u64, mut bytes: &[u8], appends: bool) -> Outcome<()> {
        let (known, size) = (self.table.get(id)?, self.layout.block_size);
        let mut unwritten = known.unwritten.write();
        if appends {
            self.refresh_if_old()?;
            let stored = self.settle(|| self.inode(known.node))?.attributes.size;
            if std::mem::replace(&mut offset, stored.max(unwritten.end(self.layout))) != offset {
                *known.cached_at.lock() = None;
            }
        }
        self.check_size(offset.checked_add(bytes.len() as u64))?;
        if unwritten.patches.len() >= self.layout.batch()
            || self.unwritten_blocks.load(Relaxed) * size > self.buffer_budget
        {
            self.flush(&known, &mut unwritten, None)?;
        }
        let (before, mut at) = (unwritten.patches.len(), offset);
        while let Some(part) = bytes
            .split_off(..bytes.len().min((size - at % size) as usize))
            .filter(|p| !p.is_empty())
        {
            Arc::make_mut(unwritten.patches.entry(at / size).or_default())
                .write((at % size) as usize, part);
            at += part.len() as u64;
        }
        if at > offset {
            let since = unwritten.written.map_or_else(Instant::now, |(since, _)| since);
            unwritten.written = Some((since, Time::now()));
            if let Some((change, at)) = &mut unwritten.deferred {
                (change.modified, *at) = (None, Time::now());
            }
            self.unwritten_blocks.fetch_add((unwritten.patches.len() - before) as u64, Relaxed);
            self.table.dirty.lock().insert(id, known.clone());
        }
        Ok(())
    }

    /// Makes all that was written to a file durable.
    pub fn sync(&self, id: Id) -> Outcome<()> {
        let known = self.table.get(id)?;
        if known.unwritten.read().patches.is_empty() {
            return Ok(());
        }
        self.flush(&known, &mut known.unwritten.write(), None)
    }

    /// For a `close`: a sync, unless nobody can ever open the file again.
    pub fn finish(&self, id: Id) -> Outcome<()> {
        if self.is_limbo(self.table.get(id)?.place().parent) { Ok(()) } else { self.sync(id) }
    }

    /// Sets attributes. While written bytes wait, all but the size wait with them.
    pub fn set(&self, id: Id, change: Change) -> Outcome<Stat> {
        self.check_size(change.size.or(Some(0)))?;
        let known = self.table.get(id)?;
        let mut unwritten = known.unwritten.write();
        let both = change.after(unwritten.deferred.map(|(earlier, _)| earlier).unwrap_or_default());
        if change.size.is_none() && unwritten.written.is_some() && known.opens.load(Relaxed) > 0 {
            unwritten.deferred = Some((both, Time::now()));
        } else {
            match self.flush(&known, &mut unwritten, Some(change)) {
                // What does not fit must not keep the file from being emptied.
                Err(fault) if does_not_fit(&fault) && change.size == Some(0) => {
                    self.discard(&known, &mut unwritten);
                    self.flush(
                        &known,
                        &mut unwritten,
                        Some(Change { modified: change.modified, ..both }),
                    )
                }
                outcome => outcome,
            }?;
        }
        drop(unwritten);
        self.stat_of(&known)
    }

    /// Syncs the files whose bytes have waited so long. All get their try.
    pub fn flush_older_than(&self, age: Duration) -> Outcome<()> {
        let dirty: Vec<_> = self.table.dirty.lock().values().cloned().collect();
        let flush = |known: &Arc<Known>| {
            let mut unwritten = known.unwritten.write();
            match unwritten.written.is_some_and(|(since, _)| since.elapsed() >= age) {
                true => self.flush_or_give_up(known, &mut unwritten),
                false => Ok(()),
            }
        };
        dirty.iter().map(flush).fold(Ok(()), Result::and)
    }

    /// Bytes are kept while their writer can still be told, or the vault may yet take them.
    pub(super) fn flush_or_give_up(&self, known: &Known, unwritten: &mut Unwritten) -> Outcome<()> {
        self.flush(known, unwritten, None).inspect_err(|fault| {
            let may_pass = matches!(fault, Fault::Failed(_)) && !does_not_fit(fault);
            if !may_pass && known.opens.load(Relaxed) == 0 {
                // Whoever set these was told that it worked.
                let deferred =
                    unwritten.deferred.map(|(change, _)| Change { modified: None, ..change });
                self.discard(known, unwritten);
                let _ = self.flush(known, unwritten, deferred);
            }
        })
    }

    pub(super) fn discard(&self, known: &Known, unwritten: &mut Unwritten) {
        *known.cached_at.lock() = None;
        self.take_patches(known, unwritten, usize::MAX);
    }

    fn take_patches(&self, known: &Known, unwritten: &mut Unwritten, count: usize) {
        let taken = std::iter::from_fn(|| unwritten.patches.pop_first()).take(count).count();
        self.unwritten_blocks.fetch_sub(taken as u64, Relaxed);
        if unwritten.patches.is_empty() && unwritten.written.take().is_some() {
            unwritten.deferred = None;
            self.table.dirty.lock().remove(&id_of(known.node));
        }
    }

    /// Each step can be repeated, so one whose outcome is unknown does no harm.
    pub(super) fn flush(
        &self,
        known: &Known,
        unwritten: &mut Unwritten,
        mut change: Option<Change>,
    ) -> Outcome<()> {
        let mut is_trimming = false;
        while !unwritten.patches.is_empty() || change.is_some() || is_trimming {
            let ((most, free), (_, capacity)) = (self.fs.vault.room()?, self.fs.vault.usage()?);
            let room = if free > 4 * METADATA_BLOCKS { free } else { most } - METADATA_BLOCKS;
            let room = room.min(self.layout.batch() as u64);
            let (step, before, after) = self.change(&[known.node], |transaction, _| {
                let mut inode = self.editable(transaction, known.node)?;
                let before = inode.changes;
                let step = self.step(transaction, &mut inode, unwritten, change, room)?;
                // Freeing a file takes an access for each block of its extents, holes and all.
                let stored = inode.attributes.posix.map_or(0, |posix| posix.stored);
                if inode.whereabouts.is_coarse && u64::from(stored) > capacity * COARSE_CAPACITIES {
                    return Err(Refusal::TooLarge.into());
                }
                self.save(transaction, &mut inode).map(|()| (step, before, inode.changes))
            })?;
            let mut cached_at = known.cached_at.lock();
            *cached_at =
                cached_at.filter(|&(at, _)| at == before).map(|(_, is_sure)| (after, is_sure));
            drop(cached_at);
            if let Step::Wrote { patches, is_changed, needs_trimming } = step {
                self.take_patches(known, unwritten, patches);
                (change, is_trimming) = (change.filter(|_| !is_changed), needs_trimming);
            }
        }
        Ok(())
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
        let patches = unwritten.patches.len().min(room as usize);
        if patches > 0 {
            transaction.patch(inode, unwritten.patches.iter().take(patches))?;
            inode.attributes = self.with_unwritten(inode.attributes, unwritten);
        }
        let is_due = patches == if new_size.is_some() { 0 } else { unwritten.patches.len() };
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

impl Transaction<'_> {
    fn patch<'p>(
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

    fn resize(&mut self, inode: &mut Inode, size: u64) -> Attempt<()> {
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
    fn trim(&mut self, inode: &mut Inode, most: u64) -> Attempt<(bool, bool)> {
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
