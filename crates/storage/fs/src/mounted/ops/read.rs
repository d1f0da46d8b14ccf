//! Opening, reading and closing files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::RwLockWriteGuard;
use veilram_vault::BlockId;

use crate::attempt::{Attempt, Fault, Outcome, Refusal};
use crate::format::{Blob, InodeNumber, Kind, filler_id, malformed};
use crate::model::{Body, Extents, Inode, Wanted, gather};
use crate::mounted::bursts::{Activity, next_batch};
use crate::mounted::known::{CachedPages, KnownNode};
use crate::mounted::read_ahead::ReadAhead;
use crate::mounted::state::MountedFiles;
use crate::mounted::unwritten::Unwritten;

type Fetched = BTreeMap<u64, Option<Vec<u8>>>;

impl MountedFiles {
    /// Opens a file as other machines last closed it, and returns whether the kernel's cached pages
    /// are still good. It fails as stale if a name that the file was looked up by has changed
    /// since.
    pub fn open(&self, id: InodeNumber) -> Outcome<bool> {
        let known = self.known_nodes.get(id)?;
        let _unwritten = known.unwritten.read();
        self.refresh()?;
        if !self.is_where_seen(known.node)? {
            return Err(Refusal::Stale.into());
        }
        let changes = self.retry(|| self.inode(known.node))?.changes;
        self.count_open(&known);
        let mut cached_pages = known.cached_pages.lock();
        let are_good = *cached_pages == CachedPages::exactly(changes);
        *cached_pages = Some(CachedPages { changes, is_sure: are_good });
        Ok(are_good)
    }

    /// Opens a file that was just made.
    pub fn open_new(&self, id: InodeNumber) -> Outcome<()> {
        let known = self.known_nodes.get(id)?;
        self.count_open(&known);
        *known.cached_pages.lock() = CachedPages::exactly(0);
        Ok(())
    }

    fn count_open(&self, known: &Arc<KnownNode>) {
        known.opens.fetch_add(1, Relaxed);
        self.known_nodes.open.lock().insert(known.node.inode_number(), known.clone());
        self.bursts.note_open();
    }

    /// Returns whether more than one open of the file is under way, so that one may cache what
    /// another writes.
    pub fn is_open_twice(&self, id: InodeNumber) -> bool {
        self.known_nodes.get(id).is_ok_and(|known| known.opens.load(Relaxed) > 1)
    }

    /// Ends one open. What cannot be written now is tried again later.
    pub fn release(&self, id: InodeNumber) -> Outcome<()> {
        let known = self.known_nodes.get(id)?;
        let mut unwritten = known.unwritten.write();
        if known.opens.fetch_sub(1, Relaxed) > 1 {
            self.bursts.note_close(None);
            return Ok(());
        }
        self.known_nodes.open.lock().remove(&id);
        let stream = std::mem::take(&mut *known.ahead.lock()).stream;
        self.read_budget.end_reservation(&known);
        known.cached_pages.lock().iter_mut().for_each(|cached| cached.is_sure = true);
        let outcome = if self.is_private_folder(known.place().parent) {
            self.discard(&known, &mut unwritten);
            self.free_unlinked(&known)
        } else {
            self.flush_or_give_up(&known, &mut unwritten)
        };
        unwritten.failure = None;
        unwritten.accesses = None;
        self.bursts.note_close(stream.and_then(|stream| Some((stream.burst, stream.accesses?))));
        outcome
    }

    /// Reads `length` bytes of a file or of a link's target, or fewer at its end.
    pub fn read(&self, id: InodeNumber, offset: u64, length: u64) -> Outcome<Vec<u8>> {
        let known = self.known_nodes.get(id)?;
        let mut unwritten = known.unwritten.read();
        if !unwritten.appended.is_empty()
            && offset.saturating_add(length)
                > self.retry(|| self.inode(known.node))?.attributes.size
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

    /// Returns the stored bytes, with the patches of `unwritten` over them.
    pub(super) fn read_with(
        &self,
        known: &Arc<KnownNode>,
        unwritten: &Unwritten,
        offset: u64,
        length: u64,
    ) -> Outcome<Vec<u8>> {
        let size = self.limits.block_size;
        self.retry(|| {
            let inode = self.inode(known.node)?;
            let file_size = inode.attributes.size.max(unwritten.patches.end(self.limits));
            let end = offset.saturating_add(length).min(file_size);
            if end <= offset {
                return Ok(Vec::new());
            }
            let wanted = offset / size..end.div_ceil(size);
            let mut stored = match self.body(&inode)? {
                Body::Inline(bytes) => {
                    if inode.attributes.kind == Kind::File {
                        // Inline content needs no block, but reading it has to look like reading
                        // the other files of its class.
                        self.fetch(known, &inode, Extents::default(), &wanted, unwritten)?;
                    }
                    Fetched::from([(0, Some(bytes))])
                }
                // A link's target is read like the names on a path, and not like a file.
                Body::Blocks(_)
                    if let (Kind::Symlink, Some(blob)) =
                        (inode.attributes.kind, inode.attributes.extra.content) =>
                {
                    let target = self.walk(|walker| walker.blob(blob))?;
                    (0..)
                        .zip(target.chunks(size as usize).map(|part| Some(part.to_vec())))
                        .collect()
                }
                Body::Blocks(extents) => self.fetch(known, &inode, extents, &wanted, unwritten)?,
            };
            let mut bytes = Vec::with_capacity((end - offset) as usize);
            for number in wanted {
                let mut block = stored.remove(&number).flatten().unwrap_or_default();
                let start = number * size;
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

    /// Returns where a file's data lies. For one in a blob, these are the blocks that it would have.
    fn body(&self, inode: &Inode) -> Attempt<Body> {
        match self.walk(|walker| walker.blob_content(&inode.attributes))? {
            Some(content) => Ok(Body::Blocks(content.extents(self.limits))),
            None => Ok(Body::of(inode)?),
        }
    }

    /// Returns the `wanted` blocks, from what was read ahead as far as possible.
    fn fetch(
        &self,
        known: &Arc<KnownNode>,
        inode: &Inode,
        mut extents: Extents,
        wanted: &Range<u64>,
        unwritten: &Unwritten,
    ) -> Attempt<Fetched> {
        let size = self.limits.block_size;
        extents.cut(inode.attributes.size.div_ceil(size));
        let is_covered =
            |number| unwritten.patches.get(number).is_some_and(|patch| patch.covers(size as usize));
        let needed_from = |first| extents.blocks_from(first).filter(|&number| !is_covered(number));
        let needed: Vec<_> = needed_from(wanted.start).take_while(|&n| n < wanted.end).collect();
        let mut ahead = known.ahead.lock();
        let had_blocks = !ahead.blocks.is_empty();
        ahead.note_read(wanted, inode.changes, self.limits, &self.bursts);
        while let Some(stream) = ahead.stream
            && (stream.accesses.is_none() || needed.last().is_some_and(|&n| n >= stream.next))
        {
            let missing = needed.iter().filter(|&&number| number >= stream.next).count() as u64;
            self.fetch_ahead(known, inode, &mut ahead, needed_from(stream.next), missing)?;
        }
        let mut fetched: Fetched = ahead.blocks.extract_if(wanted.clone(), |_, _| true).collect();
        if ahead.blocks.is_empty() && (had_blocks || ahead.stream.is_some()) {
            self.read_budget.end_reservation(known);
        }
        drop(ahead);
        let missing = needed.into_iter().filter(|number| !fetched.contains_key(number)).collect();
        fetched.extend(self.read_blocks(inode, missing, 0)?);
        Ok(fetched)
    }

    /// Fetches a stream's next batch of `numbers`. The reader waits for `missing` of them.
    fn fetch_ahead(
        &self,
        known: &Arc<KnownNode>,
        inode: &Inode,
        ahead: &mut ReadAhead,
        numbers: impl Iterator<Item = u64>,
        missing: u64,
    ) -> Attempt<()> {
        let Some(stream) = &mut ahead.stream else { return Ok(()) };
        self.pad_path(known.node)?;
        let made = stream.accesses.unwrap_or_else(|| self.bursts.accesses_before_file());
        let planned = next_batch(made, self.read_budget.longest_read);
        let granted = self.read_budget.reserve(known, ahead.blocks.len() as u64, planned);
        let size = granted.max(missing).clamp(1, planned);
        // A blob's blocks lie across those of its file, and hold a little less if they are packs.
        let spare =
            inode.attributes.extra.content.map_or(0, |blob| if blob.is_shared { 1 } else { 2 });
        let numbers: Vec<_> = numbers.take(size.saturating_sub(spare).max(1) as usize).collect();
        let next = numbers.last().map_or(stream.next, |last| last + 1);
        let batch = if self.settings.is_padded { size } else { 0 };
        ahead.blocks.extend(self.read_blocks(inode, numbers, batch)?);
        stream.next = next;
        stream.accesses = Some(made + size);
        self.bursts.note_batch(Activity::Reading, made + size);
        Ok(())
    }

    /// Reads the blocks in one batch, which is filled up to `at_least` accesses.
    fn read_blocks(&self, inode: &Inode, numbers: Vec<u64>, at_least: u64) -> Attempt<Fetched> {
        let read = |ids: &[BlockId]| {
            let filler = (ids.len() as u64..at_least).map(filler_id);
            let mut values = self
                .volume
                .store
                .read_blocks(&ids.iter().copied().chain(filler).collect::<Vec<_>>())?;
            values.truncate(ids.len());
            Attempt::Ok(values)
        };
        if let Some(content) = self.walk(|walker| walker.blob_content(&inode.attributes))? {
            let size = self.limits.block_size;
            let ranges = numbers.iter().map(|number| number * size..(number + 1) * size);
            let gather =
                |blobs: &[Blob]| gather(blobs.iter().copied().map(Wanted::Blob), self.limits, read);
            return match content.read(ranges, gather)? {
                Some(blocks) => Ok(numbers.into_iter().zip(blocks.into_iter().map(Some)).collect()),
                None if self.inode(inode.node)? == *inode => Err(Refusal::Stale.into()),
                None => Err(Fault::Changed),
            };
        }
        let values =
            read(&numbers.iter().map(|&number| inode.node.block_id(number)).collect::<Vec<_>>())?;
        if values.contains(&None) {
            // The missing block is a hole, or else another machine has cut or removed the file.
            let now = self.inode(inode.node)?;
            match (now.attributes.posix, inode.extension.is_coarse) {
                _ if now.changes != inode.changes => return Err(Fault::Changed),
                (None, _) => return Err(Refusal::Stale.into()),
                (_, false) => return Err(malformed("a file lacks a block").into()),
                (_, true) => {}
            }
        }
        Ok(numbers.into_iter().zip(values).collect())
    }

    /// Returns where the next data, or the next hole, starts from `offset` on. The end counts as a
    /// hole.
    pub fn seek(&self, id: InodeNumber, offset: u64, to_data: bool) -> Outcome<Option<u64>> {
        self.sync(id)?;
        let node = self.known_nodes.get(id)?.node;
        let block_size = self.limits.block_size;
        let inode = self.retry(|| self.inode(node))?;
        let extents = match self.retry(|| self.body(&inode))? {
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
