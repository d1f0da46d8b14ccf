//! Opening, reading and closing files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLockWriteGuard;

use super::ahead::Ahead;
use super::burst::{Activity, next_batch};
use super::table::{Id, Known, id_of};
use super::unwritten::Unwritten;
use super::{Live, Outcome, Refusal};
use crate::body::Body;
use crate::extents::Extents;
use crate::format::{Inode, filler_id, malformed};
use crate::{Attempt, Kind, Stop};

type Fetched = BTreeMap<u64, Option<Vec<u8>>>;

impl Live {
    /// Sees all that other machines have closed, and says whether pages that were cached of the
    /// file are still good. It is stale if a name that it was looked up by has changed since.
    pub fn open(&self, id: Id) -> Outcome<bool> {
        let known = self.table.get(id)?;
        let _unwritten = known.unwritten.read();
        self.refresh()?;
        if !self.is_where_seen(known.node)? {
            return Err(Refusal::Stale.into());
        }
        let changes = self.settle(|| self.inode(known.node))?.changes;
        self.count_open(&known);
        let mut cached_at = known.cached_at.lock();
        let are_good = *cached_at == Some((changes, true));
        *cached_at = Some((changes, are_good));
        Ok(are_good)
    }

    /// Opens a file that was just made.
    pub fn open_new(&self, id: Id) -> Outcome<()> {
        let known = self.table.get(id)?;
        self.count_open(&known);
        *known.cached_at.lock() = Some((0, true));
        Ok(())
    }

    fn count_open(&self, known: &Arc<Known>) {
        known.opens.fetch_add(1, Relaxed);
        self.table.open.lock().insert(id_of(known.node), known.clone());
        self.note_open();
    }

    /// Whether more than one open of the file is under way, so that one may cache what another writes.
    pub fn is_open_twice(&self, id: Id) -> bool {
        self.table.get(id).is_ok_and(|known| known.opens.load(Relaxed) > 1)
    }

    /// Ends one open. What cannot be written now is tried again later.
    pub fn release(&self, id: Id) -> Outcome<()> {
        let known = self.table.get(id)?;
        let mut unwritten = known.unwritten.write();
        if known.opens.fetch_sub(1, Relaxed) > 1 {
            self.note_close(None);
            return Ok(());
        }
        self.table.open.lock().remove(&id);
        let stream = std::mem::take(&mut *known.ahead.lock()).stream;
        self.end_reservation(&known);
        known.cached_at.lock().iter_mut().for_each(|(_, is_sure)| *is_sure = true);
        let outcome = if self.is_limbo(known.place().parent) {
            self.discard(&known, &mut unwritten);
            self.leave_limbo(&known)
        } else {
            self.flush_or_give_up(&known, &mut unwritten)
        };
        unwritten.failure = None;
        unwritten.accesses = None;
        self.note_close(stream);
        outcome
    }

    /// Up to `length` bytes of a file, or of a link's target. Fewer only at its end.
    pub fn read(&self, id: Id, offset: u64, length: u64) -> Outcome<Vec<u8>> {
        let known = self.table.get(id)?;
        let mut unwritten = known.unwritten.read();
        if !unwritten.appended.is_empty()
            && offset.saturating_add(length)
                > self.settle(|| self.inode(known.node))?.attributes.size
        {
            // Appended bytes have no offset until they are stored.
            drop(unwritten);
            let mut exclusive = known.unwritten.write();
            self.flush(&known, &mut exclusive, None)?;
            unwritten = RwLockWriteGuard::downgrade(exclusive);
        }
        let bytes = self.read_with(&known, &unwritten, offset, length)?;
        if known.was_locked.load(Relaxed) {
            // Under a lost lock, these bytes may be half of the next holder's change.
            self.check_lease()?;
        }
        Ok(bytes)
    }

    /// The stored bytes, with the patches of `unwritten` over them.
    pub(super) fn read_with(
        &self,
        known: &Arc<Known>,
        unwritten: &Unwritten,
        offset: u64,
        length: u64,
    ) -> Outcome<Vec<u8>> {
        let size = self.layout.block_size;
        self.settle(|| {
            let inode = self.inode(known.node)?;
            let file_size = inode.attributes.size.max(unwritten.patches.end(self.layout));
            let end = offset.saturating_add(length).min(file_size);
            if end <= offset {
                return Ok(Vec::new());
            }
            let wanted = offset / size..end.div_ceil(size);
            let mut stored = match Body::of(&inode)? {
                Body::Inline(bytes) => {
                    if inode.attributes.kind == Kind::File {
                        // It needs no block, but has to look like the other files of its class.
                        self.fetch(known, &inode, Extents::default(), &wanted, unwritten)?;
                    }
                    Fetched::from([(0, Some(bytes))])
                }
                Body::Blocks(extents) => self.fetch(known, &inode, extents, &wanted, unwritten)?,
            };
            let mut bytes = Vec::with_capacity((end - offset) as usize);
            for number in wanted {
                let (mut block, start) =
                    (stored.remove(&number).flatten().unwrap_or_default(), number * size);
                if let Some(patch) = unwritten.patches.get(number) {
                    patch.apply(&mut block);
                }
                block.resize(size as usize, 0);
                bytes.extend(
                    &block[(offset.max(start) - start) as usize..size.min(end - start) as usize],
                );
            }
            Ok(bytes)
        })
    }

    fn fetch(
        &self,
        known: &Arc<Known>,
        inode: &Inode,
        mut extents: Extents,
        wanted: &Range<u64>,
        unwritten: &Unwritten,
    ) -> Attempt<Fetched> {
        let size = self.layout.block_size;
        extents.cut(inode.attributes.size.div_ceil(size));
        let is_covered =
            |number| unwritten.patches.get(number).is_some_and(|patch| patch.covers(size as usize));
        let needed_from = |first| extents.blocks_from(first).filter(|&number| !is_covered(number));
        let needed: Vec<_> = needed_from(wanted.start).take_while(|&n| n < wanted.end).collect();
        let mut ahead = known.ahead.lock();
        let had_blocks = !ahead.blocks.is_empty();
        self.note_read(&mut ahead, wanted, inode.changes);
        while let Some(stream) = ahead.stream
            && (stream.accesses.is_none() || needed.last().is_some_and(|&n| n >= stream.next))
        {
            let missing = needed.iter().filter(|&&number| number >= stream.next).count() as u64;
            self.fetch_ahead(known, inode, &mut ahead, needed_from(stream.next), missing)?;
        }
        let mut fetched: Fetched = ahead.blocks.extract_if(wanted.clone(), |_, _| true).collect();
        if ahead.blocks.is_empty() && (had_blocks || ahead.stream.is_some()) {
            self.end_reservation(known);
        }
        drop(ahead);
        let missing = needed.into_iter().filter(|number| !fetched.contains_key(number)).collect();
        fetched.extend(self.read_blocks(inode, missing, 0)?);
        Ok(fetched)
    }

    /// Fetches a stream's next batch of `numbers`. The reader waits for `missing` of them.
    fn fetch_ahead(
        &self,
        known: &Arc<Known>,
        inode: &Inode,
        ahead: &mut Ahead,
        numbers: impl Iterator<Item = u64>,
        missing: u64,
    ) -> Attempt<()> {
        let Some(stream) = &mut ahead.stream else { return Ok(()) };
        self.pad_path(known.node)?;
        let made = stream.accesses.unwrap_or_else(|| self.accesses_before_file());
        let planned = next_batch(made, self.longest_read());
        let granted = self.reserve(known, ahead.blocks.len() as u64, planned);
        let size = granted.max(missing).clamp(1, planned);
        let numbers: Vec<_> = numbers.take(size as usize).collect();
        let next = numbers.last().map_or(stream.next, |last| last + 1);
        let batch = if self.settings.is_padded { size } else { 0 };
        ahead.blocks.extend(self.read_blocks(inode, numbers, batch)?);
        stream.next = next;
        stream.accesses = Some(made + size);
        self.note_batch(Activity::Reading, made + size);
        Ok(())
    }

    /// Reads the blocks in one batch, which is filled up to `at_least` accesses.
    fn read_blocks(&self, inode: &Inode, numbers: Vec<u64>, at_least: u64) -> Attempt<Fetched> {
        let ids = numbers.iter().map(|&number| inode.node.block_id(number));
        let filler = (numbers.len() as u64..at_least).map(filler_id);
        let mut values = self.fs.vault.read_many(&ids.chain(filler).collect::<Vec<_>>())?;
        values.truncate(numbers.len());
        if values.contains(&None) {
            // A hole, or else another machine has cut or removed the file.
            let now = self.inode(inode.node)?;
            match (now.attributes.posix, inode.whereabouts.is_coarse) {
                _ if now.changes != inode.changes => return Err(Stop::Changed),
                (None, _) => return Err(Refusal::Stale.into()),
                (_, false) => return Err(malformed("a file lacks a block").into()),
                (_, true) => {}
            }
        }
        Ok(numbers.into_iter().zip(values).collect())
    }

    /// Where the next data, or the next hole, starts from `offset` on. The end counts as a hole.
    pub fn seek(&self, id: Id, offset: u64, to_data: bool) -> Outcome<Option<u64>> {
        self.sync(id)?;
        let (node, block_size) = (self.table.get(id)?.node, self.layout.block_size);
        let inode = self.settle(|| self.inode(node))?;
        let extents = match Body::of(&inode)? {
            Body::Inline(bytes) => Extents::first((!bytes.is_empty()).into()),
            Body::Blocks(extents) => extents,
        };
        let data = extents
            .from(offset / block_size)
            .map(|range| range.start * block_size..range.end * block_size);
        let size = inode.attributes.size;
        Ok(match data.filter(|data| to_data || data.start <= offset) {
            _ if offset >= size => None,
            data if to_data => {
                data.map(|data| data.start.max(offset)).filter(|&start| start < size)
            }
            data => Some(data.map_or(offset, |data| data.end.min(size))),
        })
    }
}
