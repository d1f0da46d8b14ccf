//! Writing new nodes before they are linked.
//!
//! They are announced on the orphan list first, so that a crash leaks no room. Every batch checks
//! that the announcement stands, so nothing is ever written behind a sweep's back.

use veilram_error::Result;
use veilram_vault::BlockId;

use crate::format::{Layout, Numbers, Orphan, Stem, Superblock, superblock_id};
use crate::padding::Series;
use crate::transaction::Transaction;
use crate::{Attempt, FileSystem};

pub(crate) struct Stage<'a> {
    fs: &'a FileSystem,
    layout: Layout,
    pub stem: Stem,
    /// The superblock's id, and then those of the waiting blocks.
    ids: Vec<BlockId>,
    /// `None` for a filler.
    values: Vec<Option<Vec<u8>>>,
    /// The blocks that were pushed so far, fillers included.
    pub count: u64,
}

impl FileSystem {
    /// Announces `nodes` new nodes, if `check` agrees, and lets `write` write and link them.
    /// Whatever it leaves unlinked is freed.
    pub(crate) fn stage<T>(
        &self,
        nodes: usize,
        series: Series,
        mut check: impl FnMut(&mut Transaction<'_>) -> Attempt<()>,
        write: impl FnOnce(&mut Stage<'_>) -> Result<T>,
    ) -> Result<T> {
        let (stem, layout) = (self.vault.entropy().bytes(), self.layout()?);
        let (ids, values) = (vec![superblock_id()], Vec::new());
        let mut stage = Stage { fs: self, layout, stem, ids, values, count: 0 };
        self.staging.lock().insert(stem);
        self.edit(series, |transaction| {
            check(transaction)?;
            Ok(transaction.add_orphan(Orphan::Staged(Numbers::new(stem, nodes as u32)))?)
        })?;
        // The first error is the one to report. If this fails too, a later sweep does the work.
        write(&mut stage).inspect_err(|_| drop(stage.abandon()))
    }
}

impl Stage<'_> {
    pub fn push(&mut self, id: BlockId, value: Vec<u8>) -> Result<()> {
        self.add(id, Some(value))
    }

    /// Adds fillers until so many blocks were pushed in all.
    pub fn fill_to(&mut self, count: u64) -> Result<()> {
        while self.count < count {
            self.add(self.fs.vault.entropy().bytes(), None)?;
        }
        Ok(())
    }

    fn add(&mut self, id: BlockId, value: Option<Vec<u8>>) -> Result<()> {
        self.count += 1;
        self.ids.push(id);
        self.values.push(value);
        if self.ids.len() >= self.layout.batch() { self.write_some() } else { Ok(()) }
    }

    pub fn flush(&mut self) -> Result<()> {
        while !self.values.is_empty() {
            self.write_some()?;
        }
        Ok(())
    }

    fn write_some(&mut self) -> Result<()> {
        let written = self.fs.vault.access_unconfirmed(&self.ids, 2, |batch| {
            let mut superblock = Superblock::decode(batch.get(0))?;
            if superblock.staged(self.stem)?.renew() {
                superblock.changes += 1;
                batch.set(0, superblock.encode());
            }
            for (position, value) in (1..batch.count()).zip(&self.values) {
                value.iter().for_each(|value| batch.set(position, &value[..]));
            }
            Ok(batch.count() - 1)
        })?;
        self.ids.drain(1..=written);
        self.values.drain(..written);
        Ok(())
    }

    /// Takes the nodes below number `end` off the announcement, as `transaction` links them.
    pub fn hand_over(
        &self,
        transaction: &mut Transaction<'_>,
        end: usize,
        is_last: bool,
    ) -> Result<()> {
        let numbers = transaction.superblock.staged(self.stem)?;
        numbers.from = end as u32;
        let entry = Orphan::Staged(*numbers);
        transaction.superblock.orphans.retain(|&orphan| !(is_last && orphan == entry));
        Ok(())
    }

    fn abandon(&self) -> Result<()> {
        self.fs.change(|transaction| {
            let numbers = *transaction.superblock.staged(self.stem)?;
            for orphan in &mut transaction.superblock.orphans {
                if *orphan == Orphan::Staged(numbers) {
                    *orphan = numbers.abandoned();
                }
            }
            Ok(())
        })?;
        self.fs.sweep()
    }
}

impl Drop for Stage<'_> {
    fn drop(&mut self) {
        self.fs.staging.lock().remove(&self.stem);
    }
}
