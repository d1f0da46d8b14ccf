//! Appends that are atomic across machines.
//!
//! Appended bytes wait in memory without an offset. The transaction that stores them puts them at
//! the end that the file has then, so it cannot simply be repeated when its outcome is unknown. It
//! therefore leaves a receipt in the mount's record, which a repetition looks for first.

use super::flush::Filling;
use crate::attempt::{Attempt, Fault, Outcome, Refusal};
use crate::format::{Kind, Receipt};
use crate::model::Inode;
use crate::mounted::appended::{Appended, Submission};
use crate::mounted::known::KnownNode;
use crate::mounted::record::{MAX_RECEIPTS, MountRecord};
use crate::mounted::state::MountedFiles;
use crate::mounted::unwritten::{Patches, Unwritten};
use crate::mounted::write_room::WriteRoom;
use crate::nodes::{Transaction, Trimmed};

impl MountedFiles {
    /// Takes one step towards storing the appended bytes. All earlier patches have to be stored
    /// already.
    pub(super) fn store_appended(
        &self,
        known: &KnownNode,
        unwritten: &mut Unwritten,
    ) -> Outcome<()> {
        let room = WriteRoom::of_next(&*self.volume.store, self.limits)?;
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
                unwritten.patches.write(offset + submission.stored as u64, rest, self.limits);
                unwritten.appended.remove_first(submission.length);
            });
        }
        Ok(())
    }

    fn new_submission(&self, appended: &Appended, room: WriteRoom) -> Submission {
        // The bytes may begin in the middle of a block.
        let bytes_in = |blocks: u64| ((blocks - 1) * self.limits.block_size) as usize;
        let length = appended.whole_writes(bytes_in(room.content));
        let ticket = self.tickets.lock().issue();
        Submission { ticket, length, stored: length.min(bytes_in(room.most_content)), tried: None }
    }

    /// Returns the offset that the bytes have got, or `None` if something else had to come first.
    fn submit(
        &self,
        known: &KnownNode,
        unwritten: &mut Unwritten,
        submission: &mut Submission,
        room: WriteRoom,
    ) -> Outcome<Option<u64>> {
        let prefix = self.private_folder()?.prefix;
        if let Some((_, offset)) = submission.tried.filter(|&(tried_in, _)| tried_in != prefix) {
            // The others took this mount for dead and freed its receipts, so only the file can tell
            // whether the last attempt committed.
            let bytes = &unwritten.appended.bytes[..submission.stored];
            let file = self.known_nodes.find(known.node).ok_or(Refusal::Stale)?;
            if self.read_with(&file, &Unwritten::default(), offset, bytes.len() as u64)? == bytes {
                return Ok(Some(offset));
            }
        }
        let left = (unwritten.appended.length() - submission.stored) as u64;
        let left = left.div_ceil(self.limits.block_size);
        let tried_before = submission.tried;
        let mut copied = None;
        let offset =
            self.change_file(known, unwritten, room, |transaction, inode, unwritten| {
                // A transaction is run again only if it did not commit, so its earlier run does not
                // count as an attempt.
                submission.tried = tried_before;
                let Some(mut record) = transaction.record(prefix)? else {
                    return Ok((None, Filling::To(0)));
                };
                let receipt =
                    record.receipts.iter().find(|r| r.ticket == submission.ticket).copied();
                if let Some(receipt) = receipt {
                    return Ok((Some(receipt.offset), Filling::To(0)));
                }
                copied = self.copy_up(transaction, inode, unwritten, u64::MAX, room)?;
                if copied.is_some() || transaction.trim(inode, room.content)? != Trimmed::Nothing {
                    return Ok((None, Filling::To(copied.unwrap_or_default().batch)));
                }
                let offset = inode.attributes.size;
                self.append_to(transaction, inode, unwritten, submission)?;
                self.add_receipt(&mut record, Receipt { ticket: submission.ticket, offset })?;
                transaction.store_record(&record);
                submission.tried = Some((prefix, offset));
                Ok((Some(offset), Filling::Write { left }))
            })?;
        unwritten.copy_left = copied.unwrap_or_default().left;
        Ok(offset)
    }

    fn append_to(
        &self,
        transaction: &mut Transaction<'_>,
        inode: &mut Inode,
        unwritten: &Unwritten,
        submission: &Submission,
    ) -> Attempt<()> {
        if inode.attributes.kind != Kind::File {
            return Err(Refusal::Invalid.into());
        }
        let offset = inode.attributes.size;
        self.check_size(offset.checked_add(submission.length as u64))?;
        let mut patches = Patches::default();
        patches.write(offset, &unwritten.appended.bytes[..submission.stored], self.limits);
        transaction.patch(inode, patches.first(usize::MAX))?;
        inode.attributes = self.with_unwritten(inode.attributes, unwritten);
        inode.attributes.size = offset + submission.length as u64;
        Ok(())
    }

    fn add_receipt(&self, record: &mut MountRecord, receipt: Receipt) -> Attempt<()> {
        let tickets = self.tickets.lock();
        record.receipts.retain(|receipt| tickets.open.contains(&receipt.ticket));
        if record.receipts.len() >= MAX_RECEIPTS {
            return Err(Fault::Changed);
        }
        record.receipts.push(receipt);
        Ok(())
    }
}
