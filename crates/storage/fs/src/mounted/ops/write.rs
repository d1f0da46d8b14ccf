//! Writing and truncating files, and setting attributes.

use std::cmp::Reverse;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use veilram_error::Result;

use crate::attempt::{Fault, Outcome, Refusal};
use crate::format::{InodeNumber, Time};
use crate::mounted::interface::{AttributeChange, Position, Stat};
use crate::mounted::known::KnownNode;
use crate::mounted::state::MountedFiles;
use crate::mounted::unwritten::Unwritten;

/// A time of change that is so recent need not be renewed.
const JUST_NOW: Duration = Duration::from_millis(500);

impl MountedFiles {
    pub(super) fn check_size(&self, size: Option<u64>) -> Result<(), Refusal> {
        let fits = size.is_some_and(|size| size <= u64::from(u32::MAX) * self.limits.block_size);
        if fits { Ok(()) } else { Err(Refusal::TooLarge) }
    }

    /// Writes to an open file. The bytes are durable once [`MountedFiles::sync`] or
    /// [`MountedFiles::finish`] says so.
    pub fn write(&self, id: InodeNumber, position: Position, bytes: &[u8]) -> Outcome<()> {
        let known = self.known_nodes.get(id)?;
        self.make_room()?;
        let mut unwritten = known.unwritten.write();
        unwritten.failure.take().map_or(Ok(()), Err)?;
        if self.lease.is_lost() {
            return Err(Refusal::LockLost.into());
        }
        if let Position::At(offset) = position {
            self.check_size(offset.checked_add(bytes.len() as u64))?;
            while !unwritten.appended.is_empty() {
                self.store_some(&known, &mut unwritten)?;
            }
        }
        // Only whole batches are stored here, so that none of them has to be padded.
        while unwritten.blocks(self.limits) >= self.limits.batch() as u64
            && !unwritten.appended.is_unfinished
        {
            self.store_some(&known, &mut unwritten)?;
            unwritten.is_streaming = true;
        }
        if bytes.is_empty() {
            return Ok(());
        }
        self.edit_unwritten(&known, &mut unwritten, |unwritten| match position {
            Position::At(offset) => unwritten.patches.write(offset, bytes, self.limits),
            _ => unwritten.appended.push(bytes, position == Position::EndUnfinished),
        });
        unwritten.note_write();
        if !unwritten.appended.is_empty() {
            // The kernel has only guessed the offset, so its cached pages may be wrong.
            *known.cached_pages.lock() = None;
        }
        self.known_nodes.dirty.lock().insert(id, known.clone());
        Ok(())
    }

    /// Stores the files with the most bytes waiting, until all that wait fit the budget.
    fn make_room(&self) -> Outcome<()> {
        let is_over = || self.unwritten_memory.load(Relaxed) > self.write_budget;
        if !is_over() {
            return Ok(());
        }
        let mut files = self.known_nodes.dirty_files();
        files.sort_by_cached_key(|known| Reverse(known.unwritten_memory.load(Relaxed)));
        let mut outcome = Ok(());
        for known in files.iter().take_while(|_| is_over()) {
            let mut unwritten = known.unwritten.write();
            match self.flush(known, &mut unwritten, None) {
                Ok(()) => {}
                Err(fault) if fault.is_transient() => return Err(fault),
                Err(fault @ Fault::Refused(_)) => self.drop_unwritten(known, &mut unwritten, fault),
                Err(fault) => outcome = Err(fault),
            }
        }
        if is_over() { outcome } else { Ok(()) }
    }

    /// Makes all that was written to a file durable.
    pub fn sync(&self, id: InodeNumber) -> Outcome<()> {
        let known = self.known_nodes.get(id)?;
        if known.unwritten.read().is_settled() {
            return Ok(());
        }
        let mut unwritten = known.unwritten.write();
        let flushed = self.flush_or_give_up(&known, &mut unwritten);
        unwritten.failure.take().map_or(flushed, Err)
    }

    /// Syncs a file for a `close`, unless nobody can ever open it again. Every `close` reports
    /// bytes that were dropped, since the first may come from a child process that never wrote.
    pub fn finish(&self, id: InodeNumber) -> Outcome<()> {
        let known = self.known_nodes.get(id)?;
        if self.is_private_folder(known.place().parent) || known.unwritten.read().is_settled() {
            return Ok(());
        }
        let mut unwritten = known.unwritten.write();
        let flushed = self.flush_or_give_up(&known, &mut unwritten);
        unwritten.failure.clone().map_or(flushed, Err)
    }

    /// Sets attributes. While written bytes wait, all but the size wait with them.
    pub fn set(&self, id: InodeNumber, change: AttributeChange) -> Outcome<Stat> {
        self.check_size(change.size.or(Some(0)))?;
        let known = self.known_nodes.get(id)?;
        // `rsync` gives each file that it has just made the mode that it has. That is worth no transaction.
        if let Some(mode) = change.mode
            && change == (AttributeChange { mode: change.mode, ..Default::default() })
            && known.opens.load(Relaxed) > 0
        {
            let stat = self.stat_of(&known)?;
            if stat.mode == mode & 0o7777 && stat.changed.elapsed().is_ok_and(|age| age < JUST_NOW)
            {
                return Ok(stat);
            }
        }
        let mut unwritten = known.unwritten.write();
        let both = change.after(unwritten.deferred.map(|(earlier, _)| earlier).unwrap_or_default());
        if change.size.is_none() && unwritten.written.is_some() && known.opens.load(Relaxed) > 0 {
            unwritten.deferred = Some((both, Time::now()));
        } else {
            match self.flush(&known, &mut unwritten, Some(change)) {
                // Bytes that do not fit must not keep the file from being emptied.
                Err(fault) if fault.is_lack_of_room() && change.size == Some(0) => {
                    self.discard(&known, &mut unwritten);
                    self.flush(
                        &known,
                        &mut unwritten,
                        Some(AttributeChange { modified: change.modified, ..both }),
                    )
                }
                outcome => outcome,
            }?;
        }
        drop(unwritten);
        self.stat_of(&known)
    }

    /// Syncs the files whose bytes have waited so long. One file's failure does not stop the
    /// others.
    pub fn flush_older_than(&self, age: Duration) -> Outcome<()> {
        let mut outcome = Ok(());
        for known in self.known_nodes.dirty_files() {
            let mut unwritten = known.unwritten.write();
            // The rest of the call may be on its way, so such a file waits for one more round.
            let age = if unwritten.appended.is_unfinished { age + age / 4 } else { age };
            if unwritten.written.is_some_and(|(since, _)| since.elapsed() >= age) {
                outcome = outcome.and(self.flush_or_give_up(&known, &mut unwritten));
            }
        }
        outcome
    }

    /// Flushes a file. After a failure, its bytes are kept only while their writer can still be
    /// told, or the vault may yet take them.
    pub(super) fn flush_or_give_up(
        &self,
        known: &KnownNode,
        unwritten: &mut Unwritten,
    ) -> Outcome<()> {
        self.flush(known, unwritten, None).inspect_err(|fault| {
            if matches!(fault, Fault::Refused(Refusal::LockLost)) {
                self.drop_unwritten(known, unwritten, fault.clone());
            } else if !fault.is_transient() && known.opens.load(Relaxed) == 0 {
                // Whoever set these attributes was told that it worked, so they are stored without
                // the bytes.
                let deferred = unwritten
                    .deferred
                    .map(|(change, _)| AttributeChange { modified: None, ..change });
                self.discard(known, unwritten);
                let _ = self.flush(known, unwritten, deferred);
            }
        })
    }
}
