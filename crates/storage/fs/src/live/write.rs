//! Writing and truncating files, and setting attributes.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::append::Position;
use super::table::{Id, Known};
use super::unwritten::Unwritten;
use super::{Change, Fault, Live, Outcome, Refusal, Stat};
use crate::attributes::Time;

impl Live {
    pub(super) fn check_size(&self, size: Option<u64>) -> Result<(), Refusal> {
        let fits = size.is_some_and(|size| size <= u64::from(u32::MAX) * self.layout.block_size);
        if fits { Ok(()) } else { Err(Refusal::TooLarge) }
    }

    /// Writes to an open file. The bytes are durable once [`Live::sync`] or [`Live::finish`] says so.
    pub fn write(&self, id: Id, position: Position, bytes: &[u8]) -> Outcome<()> {
        let known = self.table.get(id)?;
        self.make_room()?;
        let mut unwritten = known.unwritten.write();
        unwritten.failure.take().map_or(Ok(()), Err)?;
        if self.has_lost_locks() {
            return Err(Refusal::LockLost.into());
        }
        if let Position::At(offset) = position {
            self.check_size(offset.checked_add(bytes.len() as u64))?;
            while !unwritten.appended.is_empty() {
                self.store_some(&known, &mut unwritten)?;
            }
        }
        // Only whole batches, so that none of them has to be padded.
        while unwritten.blocks(self.layout) >= self.layout.batch() as u64
            && !unwritten.appended.is_unfinished
        {
            self.store_some(&known, &mut unwritten)?;
            unwritten.is_streaming = true;
        }
        if bytes.is_empty() {
            return Ok(());
        }
        self.edit_unwritten(&known, &mut unwritten, |unwritten| match position {
            Position::At(offset) => unwritten.patches.write(offset, bytes, self.layout),
            _ => unwritten.appended.push(bytes, position == Position::EndUnfinished),
        });
        unwritten.note_write();
        if !unwritten.appended.is_empty() {
            // The kernel has only guessed the offset.
            *known.cached_at.lock() = None;
        }
        self.table.dirty.lock().insert(id, known.clone());
        Ok(())
    }

    /// Stores the files with the most bytes waiting, until all that wait fit the budget.
    fn make_room(&self) -> Outcome<()> {
        let is_over = || self.unwritten_memory.load(Relaxed) > self.buffer_budget;
        if !is_over() {
            return Ok(());
        }
        let mut files = self.table.dirty_files();
        files.sort_by_cached_key(|known| Reverse(known.unwritten_memory.load(Relaxed)));
        let mut outcome = Ok(());
        for known in files.iter().take_while(|_| is_over()) {
            let mut unwritten = known.unwritten.write();
            match self.flush(known, &mut unwritten, None) {
                Ok(()) => {}
                Err(fault) if fault.may_pass() => return Err(fault),
                Err(fault @ Fault::Refused(_)) => self.drop_unwritten(known, &mut unwritten, fault),
                Err(fault) => outcome = Err(fault),
            }
        }
        if is_over() { outcome } else { Ok(()) }
    }

    /// Makes all that was written to a file durable.
    pub fn sync(&self, id: Id) -> Outcome<()> {
        let known = self.table.get(id)?;
        if known.unwritten.read().is_settled() {
            return Ok(());
        }
        let mut unwritten = known.unwritten.write();
        let flushed = self.flush_or_give_up(&known, &mut unwritten);
        unwritten.failure.take().map_or(flushed, Err)
    }

    /// For a `close`: a sync, unless nobody can ever open the file again. Every `close` reports
    /// bytes that were dropped, since the first may be that of a child which never wrote.
    pub fn finish(&self, id: Id) -> Outcome<()> {
        let known = self.table.get(id)?;
        if self.is_limbo(known.place().parent) || known.unwritten.read().is_settled() {
            return Ok(());
        }
        let mut unwritten = known.unwritten.write();
        let flushed = self.flush_or_give_up(&known, &mut unwritten);
        unwritten.failure.clone().map_or(flushed, Err)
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
                Err(fault) if fault.is_lack_of_room() && change.size == Some(0) => {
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
        let mut outcome = Ok(());
        for known in self.table.dirty_files() {
            let mut unwritten = known.unwritten.write();
            // The rest of the call may be on its way, so such a file waits for one more round.
            let age = if unwritten.appended.is_unfinished { age + age / 4 } else { age };
            if unwritten.written.is_some_and(|(since, _)| since.elapsed() >= age) {
                outcome = outcome.and(self.flush_or_give_up(&known, &mut unwritten));
            }
        }
        outcome
    }

    /// Bytes are kept while their writer can still be told, or the vault may yet take them.
    pub(super) fn flush_or_give_up(&self, known: &Known, unwritten: &mut Unwritten) -> Outcome<()> {
        self.flush(known, unwritten, None).inspect_err(|fault| {
            if matches!(fault, Fault::Refused(Refusal::LockLost)) {
                self.drop_unwritten(known, unwritten, fault.clone());
            } else if !fault.may_pass() && known.opens.load(Relaxed) == 0 {
                // Whoever set these was told that it worked.
                let deferred =
                    unwritten.deferred.map(|(change, _)| Change { modified: None, ..change });
                self.discard(known, unwritten);
                let _ = self.flush(known, unwritten, deferred);
            }
        })
    }
}
