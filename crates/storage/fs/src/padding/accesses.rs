//! The accesses of one operation, in batches that are filled up to the sizes of its series.
//!
//! Where the number of real accesses is known beforehand, the fillers are spread over all batches.
//! Local work then slows every batch alike, and no change of pace shows where a file ends.

use std::cell::Cell;

use veilram_crypto::Entropy;
use veilram_error::{ErrorKind, Result};
use veilram_vault::{BlockId, Work};

use super::block_source::{BlockSource, NextReads};
use super::classes::{BatchSeries, file_class, path_reads, read_class, tree_class};
use crate::model::BlockLimits;
use crate::store::{Batch, BlockStore};

/// Every vault can update so many blocks at once.
const LARGEST_COMMIT: u64 = 64;
/// The walk before a scan is padded to this part of the scan's cost.
const WALKS_IN_A_SCAN: u64 = 16;

pub(crate) struct PaddedAccesses<'a> {
    store: &'a (dyn BlockStore + 'static),
    limits: BlockLimits,
    is_padded: bool,
    phase: Cell<Option<Phase>>,
    /// All accesses that were made so far.
    work: Cell<Work>,
    scan: Cell<Scan>,
}

/// Whether the operation gives way to a scan.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scan {
    Never,
    /// It does if its class is so many accesses or more.
    From(u64),
    /// It has, at this threshold.
    Chosen(u64),
}

/// A stretch of an operation whose batches follow one series.
#[derive(Clone, Copy)]
struct Phase {
    series: BatchSeries,
    made: u64,
    /// The accesses that the phase is known to take at least, fillers included.
    planned: u64,
    /// The real accesses that are known to be still to come.
    expected: u64,
}

/// Returns ids of absent blocks. They differ, since a repeated id would be less work than a real
/// one.
fn fillers(entropy: &Entropy) -> impl Iterator<Item = BlockId> + use<> {
    let mut id: BlockId = entropy.bytes();
    (0u64..).map(move |number| {
        id[..8].copy_from_slice(&number.to_le_bytes());
        id
    })
}

impl<'a> PaddedAccesses<'a> {
    /// Batches are as large as the caller asks until a phase begins, and always unless `is_padded`
    /// is set.
    pub fn new(
        store: &'a (dyn BlockStore + 'static),
        limits: BlockLimits,
        is_padded: bool,
    ) -> Self {
        Self {
            store,
            limits,
            is_padded,
            phase: Cell::default(),
            work: Cell::default(),
            scan: Cell::new(Scan::Never),
        }
    }

    pub fn work(&self) -> Work {
        self.work.get()
    }

    /// Has a walk stop as soon as it is known to be in a class of `accesses` or more.
    pub fn scan_from(&self, accesses: u64) {
        self.scan.set(Scan::From(accesses));
    }

    /// If the walk has stopped for a scan, pads it and returns true. All walks that do so look alike,
    /// whatever their class, unless they have met unusually many folders.
    pub fn finish_for_scan(&self) -> Result<bool> {
        let Scan::Chosen(threshold) = self.scan.get() else { return Ok(false) };
        self.phase.update(|phase| {
            phase.map(|phase| {
                let planned = match phase.series {
                    BatchSeries::Tree => threshold / WALKS_IN_A_SCAN,
                    _ => path_reads(0, threshold, self.limits),
                };
                Phase { planned, ..phase }
            })
        });
        self.finish().map(|()| true)
    }

    /// Ends the present phase, and starts one that follows `series`.
    pub fn begin(&self, series: BatchSeries) -> Result<()> {
        self.finish()?;
        self.phase.set(self.is_padded.then_some(Phase {
            series,
            made: 0,
            planned: 0,
            expected: 0,
        }));
        Ok(())
    }

    /// Fills the present phase up to its class.
    pub fn finish(&self) -> Result<()> {
        while let Some(Phase { series, made, planned, .. }) = self.phase.get()
            && made < series.total(made.max(planned))
        {
            self.make_batch(&[], |_, _, _| Ok(()))?;
        }
        self.phase.set(None);
        Ok(())
    }

    /// Finishes an operation. A refusal is padded too, or it would tell what the vault holds. After
    /// any other failure, more accesses would fail as well or keep the user waiting in vain.
    pub fn finish_with<T>(&self, outcome: Result<T>) -> Result<T> {
        use ErrorKind::{AlreadyExists, InvalidInput, NotFound};
        match &outcome {
            Err(error) if !matches!(error.kind(), AlreadyExists | InvalidInput | NotFound) => {}
            _ => self.finish()?,
        }
        outcome
    }

    /// Says how many real accesses the phase has left, so that they can be spread over it.
    pub fn expect(&self, count: u64) {
        self.phase.update(|phase| {
            phase.map(|phase| Phase { planned: phase.made + count, expected: count, ..phase })
        });
    }

    /// Returns how many real accesses the next batch should carry.
    pub fn room(&self) -> usize {
        let Some(Phase { series, made, planned, expected }) = self.phase.get() else {
            return self.limits.batch();
        };
        let size = series.batch_after(made, self.limits);
        // A folder's last batches are kept free, since reading an inode may cut one short.
        let spare = if matches!(series, BatchSeries::Tree) { 2 * size } else { 0 };
        // The expected accesses are spread evenly over what is left of the phase.
        match series.total(planned).saturating_sub(made + spare) {
            left if expected == 0 || left <= expected => size as usize,
            left => (expected * size).div_ceil(left) as usize,
        }
    }

    /// Accesses `ids` in order, in as many batches as that takes. `act` gets each one's index in
    /// `ids` and its position in the batch, and may get them again if the batch is repeated.
    pub fn visit(
        &self,
        ids: &[BlockId],
        mut act: impl FnMut(usize, &mut dyn Batch<'static>, usize) -> Result<()>,
    ) -> Result<()> {
        let mut first = 0;
        while first < ids.len() {
            let room = if self.phase.get().is_some() { self.room() } else { ids.len() };
            let end = ids.len().min(first + room);
            self.make_batch(&ids[first..end], |at, batch, position| {
                act(first + at, batch, position)
            })?;
            first = end;
        }
        Ok(())
    }

    /// Reads `ids` in order.
    pub fn read(&self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        let mut values = vec![None; ids.len()];
        self.visit(ids, |at, batch, position| {
            values[at] = batch.get(position).map(<[u8]>::to_vec);
            Ok(())
        })?;
        Ok(values)
    }

    /// Makes one atomic and durable update of `ids`, in the next batch that is meant for a commit.
    pub fn commit<'v, T>(
        &self,
        ids: &[BlockId],
        act: impl FnMut(&mut dyn Batch<'v>) -> Result<T>,
    ) -> Result<T> {
        let real = ids.len() as u64;
        let mut size = real;
        while let Some(Phase {
            series: series @ BatchSeries::Transactions { commit, .. },
            made,
            ..
        }) = self.phase.get()
        {
            if series.batch_after(made, self.limits) == commit {
                // A commit that outgrows its class is rounded up to a power of two, so that it
                // shows only roughly by how much.
                let oversize = real.next_power_of_two().min(LARGEST_COMMIT).max(real);
                size = if real <= commit { commit } else { oversize };
                self.advance(commit, real);
                break;
            }
            self.make_batch(&[], |_, _, _| Ok(()))?;
        }
        self.count(size);
        self.store.update(&self.filled(ids, size), act)
    }

    fn make_batch(
        &self,
        real: &[BlockId],
        mut act: impl FnMut(usize, &mut dyn Batch<'static>, usize) -> Result<()>,
    ) -> Result<()> {
        let phase = self.phase.get();
        let size =
            phase.map_or(real.len() as u64, |at| at.series.batch_after(at.made, self.limits));
        let ids = self.filled(real, size);
        self.advance(size, real.len() as u64);
        self.count(size);
        // The vault cuts other batches where a tick ends, but never a commit. So a filler in the
        // place of a commit has to be one atomic update too.
        if size > 1 && phase.is_some_and(|at| matches!(at.series, BatchSeries::Transactions { .. }))
        {
            return self
                .store
                .update(&ids, |batch| (0..real.len()).try_for_each(|at| act(at, batch, at)));
        }
        let mut done = 0;
        while done < ids.len() {
            done += self.store.update_some(&ids[done..], 1, |batch| {
                let end = real.len().min(done + batch.count());
                (done..end).try_for_each(|at| act(at, batch, at - done))?;
                Ok(batch.count())
            })?;
        }
        Ok(())
    }

    fn filled(&self, real: &[BlockId], size: u64) -> Vec<BlockId> {
        real.iter().copied().chain(fillers(self.store.entropy())).take(size as usize).collect()
    }

    fn advance(&self, size: u64, real: u64) {
        self.phase.update(|phase| {
            phase.map(|Phase { series, made, planned, expected }| Phase {
                series,
                made: made + size,
                planned,
                expected: expected.saturating_sub(real),
            })
        });
    }

    fn count(&self, size: u64) {
        self.work.update(|work| work + Work::batch(size));
    }

    /// Ends a path at a file whose content takes `blocks` accesses with padding.
    fn end_path(&self, blocks: u64) -> Result<()> {
        self.phase.update(|phase| {
            phase.map(|phase| Phase { planned: path_reads(0, blocks, self.limits), ..phase })
        });
        self.begin(BatchSeries::File { blocks })
    }

    /// Returns the work of this operation if it went on to read so many blocks of content.
    pub fn work_with_content(&self, blocks: u64) -> Work {
        let work = self.work();
        let limits = self.limits;
        let Some(Phase { series, made, .. }) = self.phase.get() else {
            let batches = blocks.div_ceil(limits.batch() as u64);
            return work + Work::batches(blocks, batches);
        };
        match series {
            BatchSeries::Tree => {
                let path = work.accesses - made;
                let whole = series.work(made + blocks, limits);
                whole + Work::batches(path, path)
            }
            _ => {
                let blocks = read_class(blocks);
                series.work(made.max(path_reads(0, blocks, limits)), limits)
                    + BatchSeries::File { blocks }.work(blocks, limits)
            }
        }
    }
}

impl BlockSource for &PaddedAccesses<'_> {
    fn fetch(&mut self, ids: &[BlockId]) -> Result<Vec<Option<Vec<u8>>>> {
        self.read(ids)
    }

    fn prepare_for(&mut self, next: NextReads) -> Result<()> {
        let is_in_tree = self.phase.get().is_some_and(|at| matches!(at.series, BatchSeries::Tree));
        match next {
            NextReads::Path { depth } => {
                self.begin(BatchSeries::Path { reads: path_reads(depth, 1, self.limits) })
            }
            NextReads::Tree if is_in_tree => Ok(()),
            NextReads::Tree => self.begin(BatchSeries::Tree),
            NextReads::Content { blocks, padded } => {
                if !is_in_tree {
                    self.end_path(padded)?;
                }
                self.expect(blocks);
                Ok(())
            }
        }
    }

    fn lengthen_path(&mut self, depth: usize) {
        let series = BatchSeries::Path { reads: path_reads(depth, 1, self.limits) };
        self.phase.update(|phase| match phase {
            Some(phase @ Phase { series: BatchSeries::Path { .. }, .. }) => {
                Some(Phase { series, ..phase })
            }
            other => other,
        });
    }

    fn stops_for_scan(&mut self, content: u64) -> bool {
        let Scan::From(threshold) = self.scan.get() else { return false };
        let class = match self.phase.get() {
            Some(Phase { series: BatchSeries::Tree, made, .. }) => tree_class(made + content),
            Some(_) => file_class(content),
            None => content,
        };
        if class >= threshold {
            self.scan.set(Scan::Chosen(threshold));
        }
        class >= threshold
    }

    fn batch_room(&self) -> Option<usize> {
        Some(self.room())
    }
}
