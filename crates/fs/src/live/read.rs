//! Opening, reading and closing files.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use veilram_vault::Op;

use super::table::{Id, Known};
use super::write::Unwritten;
use super::{Live, Outcome, Refusal};
use crate::body::Body;
use crate::extents::Extents;
use crate::format::{Inode, malformed};
use crate::{Attempt, Stop};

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

    fn count_open(&self, known: &Known) {
        known.opens.fetch_add(1, Relaxed);
        self.open_files.fetch_add(1, Relaxed);
    }

    /// Ends one open. What cannot be written now is tried again later.
    pub fn release(&self, id: Id) -> Outcome<()> {
        self.open_files.fetch_sub(1, Relaxed);
        let known = self.table.get(id)?;
        let mut unwritten = known.unwritten.write();
        if known.opens.fetch_sub(1, Relaxed) > 1 {
            return Ok(());
        }
        std::mem::take(&mut *known.ahead.lock());
        known.cached_at.lock().iter_mut().for_each(|(_, is_sure)| *is_sure = true);
        if self.is_limbo(known.place().parent) {
            self.discard(&known, &mut unwritten);
            return self.leave_limbo(&known);
        }
        self.flush_or_give_up(&known, &mut unwritten)
    }

    /// Up to `length` bytes of a file, or of a link's target. Fewer only at its end.
    pub fn read(&self, id: Id, offset: u64, length: u64) -> Outcome<Vec<u8>> {
        let (known, size) = (self.table.get(id)?, self.layout.block_size);
        let unwritten = known.unwritten.read();
        self.settle(|| {
            let inode = self.inode(known.node)?;
            let end = offset
                .saturating_add(length)
                .min(inode.attributes.size.max(unwritten.end(self.layout)));
            if end <= offset {
                return Ok(Vec::new());
            }
            let wanted = offset / size..end.div_ceil(size);
            let mut stored = match Body::of(&inode)? {
                Body::Inline(bytes) => Fetched::from([(0, Some(bytes))]),
                Body::Blocks(extents) => {
                    self.fetch(&known, &inode, extents, &wanted, &unwritten)?
                }
            };
            let mut bytes = Vec::with_capacity((end - offset) as usize);
            for number in wanted {
                let (mut block, start) =
                    (stored.remove(&number).flatten().unwrap_or_default(), number * size);
                unwritten
                    .patches
                    .get(&number)
                    .into_iter()
                    .for_each(|patch| patch.apply(&mut block));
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
        known: &Known,
        inode: &Inode,
        mut extents: Extents,
        wanted: &Range<u64>,
        unwritten: &Unwritten,
    ) -> Attempt<Fetched> {
        let size = self.layout.block_size;
        extents.cut(inode.attributes.size.div_ceil(size));
        let is_covered = |number| {
            unwritten.patches.get(&number).is_some_and(|patch| patch.covers(size as usize))
        };
        let is_needed = |&number: &u64| extents.contains(number) && !is_covered(number);
        let mut ahead = known.ahead.lock();
        let share = self.buffer_budget / size / self.open_files.load(Relaxed).clamp(1, 64);
        let more =
            ahead.note(wanted, inode.changes, size).min(share).min(self.layout.batch() as u64);
        if more == 0 {
            drop(ahead);
            return self.read_blocks(inode, wanted.clone().filter(is_needed).collect());
        }
        let mut missing = (wanted.start..wanted.end + more)
            .filter(|n| is_needed(n) && !ahead.blocks.contains_key(n))
            .peekable();
        if missing.peek().is_some_and(|first| wanted.contains(first)) {
            let fetched = self.read_blocks(inode, missing.collect())?;
            ahead.blocks.extend(fetched);
        }
        Ok(ahead.blocks.extract_if(wanted.clone(), |_, _| true).collect())
    }

    fn read_blocks(&self, inode: &Inode, numbers: Vec<u64>) -> Attempt<Fetched> {
        let reads: Vec<_> =
            numbers.iter().map(|&number| Op::Read(inode.node.block_id(number))).collect();
        let values = self.fs.vault.batch(&reads)?;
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
