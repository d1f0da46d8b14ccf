//! Writing new nodes before they are linked.
//!
//! They go on the orphan list under a lease first, so that a crash leaks no room. Every batch
//! checks that the lease still stands, so nothing is ever written after a sweep has freed these
//! nodes.

use std::borrow::Cow;

use veilram_error::Result;
use veilram_vault::BlockId;

use super::file_system::FileSystem;
use crate::attempt::Attempt;
use crate::format::{NodePrefix, superblock_id};
use crate::model::{BlockLimits, NodeRange, Orphan, Superblock};
use crate::nodes::{Transaction, Volume};
use crate::padding::BatchSeries;

pub(super) struct StagingWriter<'a> {
    volume: &'a Volume,
    limits: BlockLimits,
    pub prefix: NodePrefix,
    /// The superblock's id, and then those of the waiting blocks.
    ids: Vec<BlockId>,
    /// The values of the waiting blocks. A filler has `None`.
    values: Vec<Option<Vec<u8>>>,
    /// The blocks that were pushed so far, fillers included.
    pub count: u64,
}

impl FileSystem {
    /// Takes a lease on `nodes` new nodes, if `check` agrees, and lets `write` write and link them.
    /// If `write` fails, all that it left unlinked is freed.
    pub(super) fn stage<T>(
        &self,
        nodes: usize,
        series: BatchSeries,
        mut check: impl FnMut(&mut Transaction<'_>) -> Attempt<()>,
        write: impl FnOnce(&mut StagingWriter<'_>) -> Result<T>,
    ) -> Result<T> {
        let prefix = self.volume.new_prefix();
        let limits = self.volume.limits()?;
        let ids = vec![superblock_id()];
        let values = Vec::new();
        let mut stage =
            StagingWriter { volume: &self.volume, limits, prefix, ids, values, count: 0 };
        self.volume.own_leases.lock().insert(prefix);
        self.edit(series, |transaction| {
            check(transaction)?;
            Ok(transaction.add_orphan(Orphan::Staged(NodeRange::new(prefix, nodes as u32)))?)
        })?;
        // The first error is the one to report. If this fails too, a later sweep does the work.
        write(&mut stage).inspect_err(|_| drop(stage.abandon()))
    }
}

impl StagingWriter<'_> {
    pub fn push(&mut self, id: BlockId, value: Vec<u8>) -> Result<()> {
        self.add(id, Some(value))
    }

    /// How many of the pushed blocks are in the store.
    pub fn written(&self) -> u64 {
        self.count - self.values.len() as u64
    }

    /// Adds fillers until so many blocks were pushed in all.
    pub fn fill_to(&mut self, count: u64) -> Result<()> {
        while self.count < count {
            self.add(self.volume.store.entropy().bytes(), None)?;
        }
        Ok(())
    }

    fn add(&mut self, id: BlockId, value: Option<Vec<u8>>) -> Result<()> {
        self.count += 1;
        self.ids.push(id);
        self.values.push(value);
        if self.ids.len() >= self.limits.batch() { self.write_some() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        while !self.values.is_empty() {
            self.write_some()?;
        }
        Ok(())
    }

    /// Writes as many of the waiting blocks as one access takes, and renews the lease in the same
    /// access.
    fn write_some(&mut self) -> Result<()> {
        let written = self.volume.store.update_some(&self.ids, 2, |batch| {
            let mut superblock = Superblock::decode(batch.get(0))?;
            if superblock.staged(self.prefix)?.renew() {
                superblock.changes += 1;
                batch.set(0, Some(superblock.encode().into()));
            }
            for (position, value) in (1..batch.count()).zip(&self.values) {
                if let Some(value) = value {
                    batch.set(position, Some(Cow::Borrowed(value)));
                }
            }
            Ok(batch.count() - 1)
        })?;
        self.ids.drain(1..=written);
        self.values.drain(..written);
        Ok(())
    }

    /// Takes the nodes below number `end` out of the lease, in the transaction that links them. The
    /// last hand-over ends the lease.
    pub fn hand_over(
        &self,
        transaction: &mut Transaction<'_>,
        end: usize,
        is_last: bool,
    ) -> Result<()> {
        let numbers = transaction.superblock.staged(self.prefix)?;
        numbers.from = end as u32;
        let entry = Orphan::Staged(*numbers);
        transaction.superblock.orphans.retain(|&orphan| !(is_last && orphan == entry));
        Ok(())
    }

    /// Gives the lease up, and frees what was written under it.
    fn abandon(&self) -> Result<()> {
        self.volume.change(|transaction| {
            let numbers = *transaction.superblock.staged(self.prefix)?;
            for orphan in &mut transaction.superblock.orphans {
                if *orphan == Orphan::Staged(numbers) {
                    *orphan = numbers.abandoned();
                }
            }
            Ok(())
        })?;
        self.volume.sweep()
    }
}

impl Drop for StagingWriter<'_> {
    fn drop(&mut self) {
        self.volume.own_leases.lock().remove(&self.prefix);
    }
}
