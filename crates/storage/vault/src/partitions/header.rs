//! A run's header: which records it holds, and what had become of those in the older runs of its
//! partition at its cut. So the newest header of a partition tells which of its records are alive.
//!
//! It is a count, a key and a version for each rank that the run has room for, and one byte for each
//! such rank of the older runs.

use veilram_error::Result;

use super::run::{COUNT_SIZE, ENTRY_SIZE, Run, overflow};
use crate::format::altered;
use crate::numbers::QueryNumber;
use crate::record::{BlockKey, Record, word};

/// What has become of a record in a run.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum Fate {
    Alive = 0,
    /// It was replaced during the run's lag. Its slot was never probed, so only we know that.
    Stale = 1,
    /// It was replaced by a query that probed its slot.
    Probed = 2,
}

pub(super) struct Header {
    /// The key and the version of each record, by rank.
    pub entries: Vec<(BlockKey, QueryNumber)>,
    /// The fates in the older runs, oldest first, each padded to that run's room.
    older_fates: Vec<Fate>,
}

impl Header {
    /// Returns the sealed header of a run. `records` come by rank, and may end in dummies.
    pub fn seal(run: &Run, records: &[&[u8]], older_fates: &[Fate]) -> Result<Vec<u8>> {
        if records.len() as u64 > run.size.room {
            return Err(overflow());
        }
        let count = records.iter().filter(|bytes| Record::parse(bytes).is_some()).count();
        let mut bytes = Vec::with_capacity(run.size.header_size as usize);
        bytes.extend((count as u64).to_le_bytes());
        // A record starts with its key and its version.
        records.iter().for_each(|record| bytes.extend(&record[..ENTRY_SIZE as usize]));
        bytes.resize(fates_offset(run), 0);
        bytes.extend(older_fates.iter().map(|&fate| fate as u8));
        bytes.resize(run.size.header_size as usize, 0);
        run.seal_header(&mut bytes);
        Ok(bytes)
    }

    pub fn open(run: &Run, sealed: &mut [u8]) -> Result<Self> {
        let text = run.open_header(sealed)?;
        let (entries, fates) = text.split_at(fates_offset(run));
        let entries = entries[COUNT_SIZE as usize..].as_chunks::<{ ENTRY_SIZE as usize }>().0;
        let entries = entries.get(..word(text, 0) as usize);
        let entry = |bytes: &[u8; ENTRY_SIZE as usize]| {
            (BlockKey::from_le_bytes(bytes.as_chunks().0[0]), QueryNumber(word(bytes, 2)))
        };
        let fate =
            |&byte: &u8| [Fate::Alive, Fate::Stale, Fate::Probed].get(byte as usize).copied();
        match (entries, fates.iter().map(fate).collect()) {
            (Some(entries), Some(older_fates)) => {
                Ok(Self { entries: entries.iter().map(entry).collect(), older_fates })
            }
            _ => Err(altered(run.segment(0))),
        }
    }

    /// Returns the fates by rank in an older run of the partition.
    pub fn fates_of(&self, older: &Run) -> Option<&[Fate]> {
        self.older_fates.get(older.shape.older_room as usize..)?.get(..older.size.room as usize)
    }
}

fn fates_offset(run: &Run) -> usize {
    (COUNT_SIZE + run.size.room * ENTRY_SIZE) as usize
}
