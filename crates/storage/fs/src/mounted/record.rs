//! What a mount tells the other mounts, and itself after an outage: the locks that it holds, that
//! it still lives, and which of its appends were stored.
//!
//! The record is a file in the mount's private folder, so it is freed with that folder. Its inode
//! holds the header and the first claims, and its blocks hold any further claims.

use std::time::Duration;

use veilram_error::{Error, Result};

use crate::attempt::{Attempt, Refusal};
use crate::format::{
    Claim, Kind, NodeId, NodePrefix, RECORD_NAME, RECORD_NODE_NUMBER, RECORD_PAGES, RECORD_VERSION,
    Receipt, StoredRecord, decode, encode, malformed,
};
use crate::model::{Attributes, BlockLimits, Inode};
use crate::nodes::Transaction;

/// The most receipts in a record, which is more than the threads of a mount can have under way.
pub(super) const MAX_RECEIPTS: usize = 40;
/// The most bytes that a record takes without its claims.
const HEADER_SIZE: usize = 64 + MAX_RECEIPTS * 13;
/// The most bytes that a stored claim takes.
const CLAIM_SIZE: usize = 29;
/// The most bytes that the length of a page's list takes.
const COUNT_SIZE: usize = 4;

#[derive(Default)]
pub(super) struct MountRecord {
    /// Names the mount, by the prefix of its private folder.
    pub prefix: NodePrefix,
    /// How often another mount has taken this one's locks away.
    pub revocations: u64,
    /// Grows whenever the mount shows that it lives.
    pub heartbeats: u64,
    /// How long the other mounts have to wait for a heartbeat.
    pub timeout: Duration,
    pub receipts: Vec<Receipt>,
    /// How many blocks hold the claims beyond `first_claims`.
    pages: u8,
    first_claims: Vec<Claim>,
}

fn record_node(prefix: NodePrefix) -> NodeId {
    NodeId { prefix, number: RECORD_NODE_NUMBER }
}

/// Returns the most locks on one mount. Its record has room for so many claims.
pub(super) fn max_locks(limits: BlockLimits) -> usize {
    (limits.block_size as usize / 2).min(2048)
}

impl MountRecord {
    fn decode(prefix: NodePrefix, bytes: &[u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&RECORD_VERSION, rest)) => {
                let (
                    StoredRecord {
                        revocations,
                        heartbeats,
                        timeout_millis,
                        receipts,
                        pages,
                        first_claims,
                    },
                    _,
                ) = decode(rest)?;
                let timeout = Duration::from_millis(timeout_millis);
                Ok(Self { prefix, revocations, heartbeats, timeout, receipts, pages, first_claims })
            }
            Some((other, _)) => Err(Error::other(format!(
                "another mount keeps its locks in format version {other}, and this release reads \
                 version {RECORD_VERSION}; upgrade Veilram"
            ))),
            None => Err(malformed("an empty record of a mount")),
        }
    }

    fn inode(&self, limits: BlockLimits) -> Inode {
        let attributes = Attributes::new(Kind::File, RECORD_PAGES * limits.block_size);
        let stored = StoredRecord {
            revocations: self.revocations,
            heartbeats: self.heartbeats,
            timeout_millis: self.timeout.as_millis() as u64,
            receipts: self.receipts.clone(),
            pages: self.pages,
            first_claims: self.first_claims.clone(),
        };
        Inode::new(
            record_node(self.prefix),
            attributes,
            RECORD_PAGES,
            encode(&(RECORD_VERSION, stored)),
        )
    }
}

impl Transaction<'_> {
    /// Puts an empty record into a mount's new folder, and writes that folder.
    pub(super) fn create_record(&mut self, folder: &mut Inode) -> Attempt<()> {
        let inode =
            MountRecord { prefix: folder.node.prefix, ..MountRecord::default() }.inode(self.limits);
        self.store(&inode);
        self.set_entry(folder, RECORD_NAME, Some(inode.entry(RECORD_NAME)))
    }

    /// Returns a mount's record. There is none if the folder is being freed, or if it is the trash
    /// of an update.
    pub(super) fn record(&mut self, prefix: NodePrefix) -> Attempt<Option<MountRecord>> {
        if self.superblock.lease(prefix).is_none() {
            return Ok(None);
        }
        let inode = self.try_inode(record_node(prefix))?;
        Ok(inode.map(|inode| MountRecord::decode(prefix, &inode.inline)).transpose()?)
    }

    pub(super) fn store_record(&mut self, record: &MountRecord) {
        self.store(&record.inode(self.limits));
    }

    pub(super) fn claims(&mut self, record: &MountRecord) -> Attempt<Vec<Claim>> {
        let mut claims = record.first_claims.clone();
        for page in 0..record.pages {
            let bytes = self.read(record_node(record.prefix).block_id(page.into()))?;
            claims.extend(decode::<Vec<Claim>>(&bytes)?.0);
        }
        Ok(claims)
    }

    /// Writes the record with these claims in place of its old ones.
    pub(super) fn store_claims(
        &mut self,
        record: &mut MountRecord,
        claims: &[Claim],
    ) -> Attempt<()> {
        let first_room = (self.limits.inline_size() - HEADER_SIZE) / CLAIM_SIZE;
        let (first, rest) = claims.split_at(claims.len().min(first_room));
        let mut pages = rest.chunks((self.limits.block_size as usize - COUNT_SIZE) / CLAIM_SIZE);
        let count = pages.len() as u64;
        if count > RECORD_PAGES {
            return Err(Refusal::TooManyLocks.into());
        }
        for page in 0..count.max(record.pages.into()) {
            let bytes = pages.next().map(|claims| encode(&claims));
            self.write(record_node(record.prefix).block_id(page), bytes);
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
