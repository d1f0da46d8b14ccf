//! What a mount tells the other mounts, and itself after an outage: the locks that it holds, that
//! it still lives, and which of its appends were stored.
//!
//! The record is a file in the mount's folder of unlinked files, so it is freed with that folder.
//! Its inode holds the header and the first claims, and its blocks hold any further claims.

use postcard::fixint::le;
use serde::{Deserialize, Serialize};
use veilram_error::{Error, Result};

use super::lock_table::Claim;
use crate::attributes::{Attributes, Kind};
use crate::format::{Inode, Layout, Node, Stem, decode, encode, malformed};
use crate::transaction::Transaction;
use crate::{Attempt, Stop};

const VERSION: u8 = 1;
const NAME: &[u8] = b"record";
/// The blocks that a record may have beside its inode.
const PAGES: u64 = 15;
/// More than the appends that the threads of a mount can have under way.
pub(super) const MAX_RECEIPTS: usize = 40;
/// The most bytes that the header and its receipts take.
const HEADER_SIZE: usize = 64 + MAX_RECEIPTS * 13;
/// The most bytes that a stored claim takes.
const CLAIM_SIZE: usize = 29;
/// The most bytes that the length of a page's list takes.
const COUNT_SIZE: usize = 4;

/// Says that the append with this ticket was stored, and where in its file.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Receipt {
    pub ticket: u64,
    pub offset: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// The stem of the mount's folder.
    #[serde(skip)]
    pub stem: Stem,
    /// How often another mount has taken this one's locks away.
    pub revocations: u64,
    /// Grows whenever the mount shows that it lives.
    #[serde(with = "le")]
    pub heartbeats: u64,
    /// How long the others have to wait for a heartbeat.
    pub timeout_millis: u64,
    pub receipts: Vec<Receipt>,
    pages: u8,
    first_claims: Vec<Claim>,
}

fn node_of(stem: Stem) -> Node {
    Node { stem, number: 1 }
}

/// The most locks on one mount. Its record has room for so many claims.
pub(super) fn max_locks(layout: Layout) -> usize {
    (layout.block_size as usize / 2).min(2048)
}

impl Record {
    fn decode(stem: Stem, bytes: &[u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&VERSION, rest)) => Ok(Self { stem, ..decode(rest)?.0 }),
            Some((other, _)) => Err(Error::other(format!(
                "another mount keeps its locks in format version {other}, and this release reads \
                 version {VERSION}; upgrade Veilram"
            ))),
            None => Err(malformed("an empty record of a mount")),
        }
    }

    fn inode(&self, layout: Layout) -> Inode {
        let attributes = Attributes::new(Kind::File, PAGES * layout.block_size);
        Inode::new(node_of(self.stem), attributes, PAGES, encode(&(VERSION, self)))
    }
}

impl Transaction<'_> {
    /// Puts an empty record into a mount's new folder, and writes that folder.
    pub(super) fn create_record(&mut self, folder: &mut Inode) -> Attempt<()> {
        let inode = Record { stem: folder.node.stem, ..Record::default() }.inode(self.layout);
        self.store(&inode);
        self.set_entry(folder, NAME, Some(inode.entry(NAME)))
    }

    /// `None` if the mount's folder is being freed, or if its release kept no record.
    pub(super) fn record(&mut self, stem: Stem) -> Attempt<Option<Record>> {
        if self.superblock.lease(stem).is_none() {
            return Ok(None);
        }
        let inode = self.try_inode(node_of(stem))?;
        Ok(inode.map(|inode| Record::decode(stem, &inode.inline)).transpose()?)
    }

    pub(super) fn store_record(&mut self, record: &Record) {
        self.store(&record.inode(self.layout));
    }

    pub(super) fn claims(&mut self, record: &Record) -> Attempt<Vec<Claim>> {
        let mut claims = record.first_claims.clone();
        for page in 0..record.pages {
            let bytes = self.read(node_of(record.stem).block_id(page.into()))?;
            claims.extend(decode::<Vec<Claim>>(&bytes)?.0);
        }
        Ok(claims)
    }

    /// Writes the record with these claims in place of its old ones.
    pub(super) fn store_claims(&mut self, record: &mut Record, claims: &[Claim]) -> Attempt<()> {
        let first_room = (self.layout.inline_size() - HEADER_SIZE) / CLAIM_SIZE;
        let (first, rest) = claims.split_at(claims.len().min(first_room));
        let mut pages = rest.chunks((self.layout.block_size as usize - COUNT_SIZE) / CLAIM_SIZE);
        let count = pages.len() as u64;
        if count > PAGES {
            return Err(Stop::Refused(super::Refusal::TooManyLocks));
        }
        for page in 0..count.max(record.pages.into()) {
            let bytes = pages.next().map(|claims| encode(&claims));
            self.write(node_of(record.stem).block_id(page), bytes);
        }
        record.pages = count as u8;
        record.first_claims = first.to_vec();
        self.store_record(record);
        // Every transaction checks the superblock, even one too large to check all that it read.
        // So none commits on claims that have changed since it read them.
        self.superblock.changes += 1;
        Ok(())
    }
}
