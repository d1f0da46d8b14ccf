//! Writing new nodes before they are linked.
//!
//! They go on the orphan list under a lease first, so that a crash leaks no room. Every batch
//! checks that the lease still stands, so nothing is ever written after a sweep has freed these
//! nodes.

use std::borrow::Cow;

use veilram_error::Result;
use veilram_vault::{BlockId, Load};

use super::file_system::FileSystem;
use crate::attempt::Attempt;
use crate::format::{NodePrefix, superblock_id};
use crate::model::{BlockLimits, Orphan, Superblock};
use crate::nodes::{Transaction, Volume};
use crate::padding::BatchSeries;

pub(crate) struct StagingWriter<'a> {
    volume: &'a Volume,
    limits: BlockLimits,
    pub prefix: NodePrefix,
    /// The superblock's id, and then those of the waiting blocks.
    ids: Vec<BlockId>,
    /// The values of the waiting blocks. A filler has `None`.
    values: Vec<Option<Vec<u8>>>,
    /// The blocks that were pushed so far, fillers included.
    pub count: u64,
    /// A backup's bounds on the blocks of its streams. They go into its lease with the next access.
    pub claim: Option<[u32; 2]>,
}

impl FileSystem {
    /// Takes a lease on new nodes, if `check` agrees, and lets `write` write and link them.
    /// If `write` fails, all that it left unlinked is freed.
    pub(crate) fn stage<T>(
        &self,
        lease: Orphan,
        series: BatchSeries,
        check: impl FnMut(&mut Transaction<'_>) -> Attempt<()>,
        write: impl FnOnce(&mut StagingWriter<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut stage = self.take_lease(lease, series, check)?;
        // The first error is the one to report. If this fails too, a later sweep does the work.
        write(&mut stage).inspect_err(|_| drop(stage.abandon()))
    }

    /// Puts `lease` on the orphan list, if `check` agrees.
    pub(crate) fn take_lease(
        &self,
        mut lease: Orphan,
        series: BatchSeries,
        mut check: impl FnMut(&mut Transaction<'_>) -> Attempt<()>,
    ) -> Result<StagingWriter<'_>> {
        let prefix = lease.lease().expect("the caller gives an orphan with a lease").prefix;
        let limits = self.volume.limits()?;
        let (ids, values) = (vec![superblock_id()], Vec::new());
        let stage = StagingWriter {
            volume: &self.volume,
            limits,
            prefix,
            ids,
            values,
            count: 0,
            claim: None,
        };
        self.volume.own_leases.lock().insert(prefix);
        self.edit(series, |transaction| {
            check(transaction)?;
            Ok(transaction.add_orphan(lease)?)
        })?;
        Ok(stage)
    }
}

impl StagingWriter<'_> {
    pub fn push(&mut self, id: BlockId, value: Vec<u8>) -> Result<()> {
        self.add(id, Some(value))
    }

    /// Writes the blocks of `load`, with fillers spread among them up to `padded`.
    pub fn write(&mut self, load: Load<'_>, padded: u64, bulk: bool) -> Result<()> {
        if bulk && let Some(loader) = self.volume.store.bulk_loader() {
            if self.claim.is_some() {
                self.fill_to(self.count + 1)?;
                self.flush()?;
            }
            return loader.load(load, padded);
        }
        let before = self.count;
        for done in 1..=load.count {
            let mut value = Vec::new();
            self.push((load.next)(&mut value)?, value)?;
            self.fill_to(before + done * padded / load.count)?;
        }
        self.fill_to(before + padded)?;
        self.flush()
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
            let mut has_changed = superblock.staged(self.prefix)?.renew();
            if let (Some(claim), Some(Orphan::Backup(_, bounds))) =
                (self.claim, superblock.leased(self.prefix))
            {
                has_changed |= std::mem::replace(bounds, claim) != claim;
            }
            if has_changed {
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

    /// Takes the nodes below number `end` out of the lease, in the transaction that links them.
    pub fn hand_over(&self, transaction: &mut Transaction<'_>, end: usize) -> Result<()> {
        transaction.superblock.staged(self.prefix).map(|numbers| numbers.from = end as u32)
    }

    /// Ends the lease, in the transaction that links the last of its nodes.
    pub fn end_lease(&self, transaction: &mut Transaction<'_>) -> Result<()> {
        transaction.superblock.staged(self.prefix)?;
        transaction.superblock.end_lease(self.prefix);
        Ok(())
    }

    /// Gives the lease up, and frees what was written under it.
    pub fn abandon(&self) -> Result<()> {
        self.volume.change(|transaction| {
            transaction.superblock.abandon(self.prefix);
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
