//! Appends that are atomic across machines.
//!
//! Appended bytes wait in memory without an offset. The transaction that stores them puts them at
//! the end that the file has then, so it cannot simply be repeated when its outcome is unknown. It
//! therefore leaves a receipt in the mount's record, which a repetition looks for first.

use std::collections::HashSet;

use super::flush::Room;
use super::record::{MAX_RECEIPTS, Receipt, Record};
use super::table::Known;
use super::unwritten::{Patches, Unwritten};
use super::{Live, Outcome, Refusal};
use crate::format::{Inode, Stem};
use crate::transaction::Transaction;
use crate::{Attempt, Stop};

/// Writes that begin less than so many bytes after the last cut are stored with it.
const CUT_DISTANCE: usize = 512;

/// Where a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    /// At this offset.
    At(u64),
    /// At the file's end.
    End,
    /// At the file's end, and the next write may be a further part of the same call.
    EndUnfinished,
}

#[derive(Default)]
pub(super) struct Appended {
    bytes: Vec<u8>,
    /// Offsets in `bytes` at which a write begins, so that other machines' bytes may come between.
    cuts: Vec<usize>,
    pub is_unfinished: bool,
    /// The try at storing the first of the bytes, until its outcome is known.
    pub submission: Option<Submission>,
}

#[derive(Clone, Copy)]
pub(super) struct Submission {
    pub ticket: u64,
    /// The bytes by which the file grows.
    length: usize,
    /// How many of them the same transaction stores. That is all, unless one write is larger than
    /// an atomic update.
    stored: usize,
    /// The record and the offset of the last transaction that may have committed.
    tried: Option<(Stem, u64)>,
}

#[derive(Default)]
pub(super) struct Tickets {
    last: u64,
    /// Those whose receipts have to stay.
    pub open: HashSet<u64>,
}

impl Appended {
    pub fn push(&mut self, bytes: &[u8], is_unfinished: bool) {
        let last_cut = self.cuts.last().copied().unwrap_or(0);
        if !self.is_unfinished && self.bytes.len() >= last_cut + CUT_DISTANCE {
            self.cuts.push(self.bytes.len());
        }
        if self.bytes.capacity() - self.bytes.len() < bytes.len() {
            // Doubling could take twice the budget for buffers.
            self.bytes.reserve_exact(bytes.len() + self.bytes.len() / 8);
        }
        self.bytes.extend_from_slice(bytes);
        self.is_unfinished = is_unfinished;
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    pub fn length(&self) -> usize {
        self.bytes.len()
    }

    pub fn memory(&self) -> u64 {
        (self.bytes.capacity() + self.cuts.capacity() * size_of::<usize>()) as u64
    }

    /// The length of the whole writes that fit in `room` bytes, or else of the first.
    fn whole_writes(&self, room: usize) -> usize {
        let ends = || self.cuts.iter().copied().chain([self.bytes.len()]);
        ends().take_while(|&end| end <= room).last().or_else(|| ends().next()).unwrap_or(0)
    }

    fn remove_first(&mut self, length: usize) {
        self.bytes = self.bytes.split_off(length);
        self.cuts = self.cuts.iter().filter(|&&cut| cut > length).map(|cut| cut - length).collect();
        self.is_unfinished &= !self.bytes.is_empty();
        self.submission = None;
    }
}

impl Live {
    /// Takes one step towards storing the appended bytes. There are no patches before them.
    pub(super) fn store_appended(&self, known: &Known, unwritten: &mut Unwritten) -> Outcome<()> {
        let room = self.room()?;
        let mut submission = match unwritten.appended.submission {
            Some(submission) => submission,
            None => self.new_submission(&unwritten.appended, room),
        };
        let outcome = self.submit(known, unwritten, &mut submission, room);
        unwritten.appended.submission = Some(submission);
        if let Some(offset) = outcome? {
            self.tickets.lock().open.remove(&submission.ticket);
            self.edit_unwritten(known, unwritten, |unwritten| {
                let rest = &unwritten.appended.bytes[submission.stored..submission.length];
                unwritten.patches.write(offset + submission.stored as u64, rest, self.layout);
                unwritten.appended.remove_first(submission.length);
            });
        }
        Ok(())
    }

    fn new_submission(&self, appended: &Appended, room: Room) -> Submission {
        // The bytes may begin in the middle of a block.
        let bytes_in = |blocks: u64| ((blocks - 1) * self.layout.block_size) as usize;
        let length = appended.whole_writes(bytes_in(room.content));
        let mut tickets = self.tickets.lock();
        tickets.last += 1;
        let ticket = tickets.last;
        tickets.open.insert(ticket);
        Submission { ticket, length, stored: length.min(bytes_in(room.most_content)), tried: None }
    }

    /// Returns the offset that the bytes have got, or `None` if something else had to come first.
    fn submit(
        &self,
        known: &Known,
        unwritten: &mut Unwritten,
        submission: &mut Submission,
        room: Room,
    ) -> Outcome<Option<u64>> {
        let stem = self.limbo()?.stem;
        if let Some((_, offset)) = submission.tried.filter(|&(tried_in, _)| tried_in != stem) {
            // The others took this mount for dead and freed its receipts, so only the file can tell.
            let bytes = &unwritten.appended.bytes[..submission.stored];
            let file = self.table.find(known.node).ok_or(Refusal::Stale)?;
            if self.read_with(&file, &Unwritten::default(), offset, bytes.len() as u64)? == bytes {
                return Ok(Some(offset));
            }
        }
        let left = (unwritten.appended.length() - submission.stored) as u64;
        let left = left.div_ceil(self.layout.block_size);
        let tried_before = submission.tried;
        self.change_file(known, unwritten, room, |transaction, inode, unwritten| {
            // A transaction is run again only if it did not commit.
            submission.tried = tried_before;
            let Some(mut record) = transaction.record(stem)? else { return Ok((None, None)) };
            let receipt = record.receipts.iter().find(|r| r.ticket == submission.ticket).copied();
            if let Some(receipt) = receipt {
                return Ok((Some(receipt.offset), None));
            }
            if transaction.trim(inode, room.content)?.0 {
                return Ok((None, None));
            }
            let offset = inode.attributes.size;
            self.append_to(transaction, inode, unwritten, submission)?;
            self.add_receipt(&mut record, Receipt { ticket: submission.ticket, offset })?;
            transaction.store_record(&record);
            submission.tried = Some((stem, offset));
            Ok((Some(offset), Some(left)))
        })
    }

    fn append_to(
        &self,
        transaction: &mut Transaction<'_>,
        inode: &mut Inode,
        unwritten: &Unwritten,
        submission: &Submission,
    ) -> Attempt<()> {
        if inode.attributes.kind != crate::Kind::File {
            return Err(Refusal::Invalid.into());
        }
        let offset = inode.attributes.size;
        self.check_size(offset.checked_add(submission.length as u64))?;
        let mut patches = Patches::default();
        patches.write(offset, &unwritten.appended.bytes[..submission.stored], self.layout);
        transaction.patch(inode, patches.first(usize::MAX))?;
        inode.attributes = self.with_unwritten(inode.attributes, unwritten);
        inode.attributes.size = offset + submission.length as u64;
        Ok(())
    }

    fn add_receipt(&self, record: &mut Record, receipt: Receipt) -> Attempt<()> {
        let tickets = self.tickets.lock();
        record.receipts.retain(|receipt| tickets.open.contains(&receipt.ticket));
        if record.receipts.len() >= MAX_RECEIPTS {
            return Err(Stop::Changed);
        }
        record.receipts.push(receipt);
        Ok(())
    }
}
