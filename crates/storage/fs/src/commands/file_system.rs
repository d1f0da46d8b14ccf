//! The handle for operations by path.

use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::{Error, Result};
use veilram_vault::Forecast;

use super::options::PutOptions;
use super::put_size::PutSize;
use crate::attempt::{Attempt, Fault, Retry};
use crate::nodes::{Committed, Transaction, View, Volume, Walker};
use crate::padding::{BatchSeries, PaddedAccesses};
use crate::store::BlockStore;
use crate::totals::Progress;

/// A scan stops this instance's other threads and starts its engine anew, so it is not for small reads.
const FEWEST_FOR_A_SCAN: u64 = 1024;

/// The files in a block store, by their paths, for any number of threads.
#[derive(Clone)]
pub struct FileSystem {
    pub(crate) volume: Volume,
    /// Orders this instance's appends, since one of two at once would have to start over.
    pub(super) appending: Arc<Mutex<()>>,
    may_scan: bool,
}

impl FileSystem {
    /// A store without files is an empty file system. Its operations are padded.
    pub fn new(store: Arc<dyn BlockStore>) -> Self {
        Self { volume: Volume::new(store), appending: Arc::default(), may_scan: true }
    }

    /// Returns another handle on the same files, whose operations are padded or not.
    pub fn with_pad(&self, is_padded: bool) -> Self {
        Self { volume: self.volume.with_pad(is_padded), ..self.clone() }
    }

    /// Returns another handle on the same files, whose large reads may scan the whole store or not.
    pub fn with_scans(&self, may_scan: bool) -> Self {
        Self { may_scan, ..self.clone() }
    }

    /// Returns the store that holds the blocks.
    pub fn store(&self) -> &dyn BlockStore {
        &*self.volume.store
    }

    /// Runs a padded reader until the tree holds still under it.
    pub(crate) fn read<T>(&self, mut act: impl FnMut(&mut Walker<'_>) -> Attempt<T>) -> Result<T> {
        let accesses = self.volume.accesses()?;
        let outcome = Retry::READ.run(|| act(&mut self.volume.walker(&mut &accesses)?));
        accesses.finish_with(outcome.map_err(Fault::into_error))
    }

    /// Like [`Self::read`], for a reader of content. If that is much, it runs on a scan of the whole store.
    pub(crate) fn read_content<T>(
        &self,
        progress: Progress<'_>,
        mut act: impl FnMut(&mut Walker<'_>, Progress<'_>) -> Attempt<T>,
    ) -> Result<T> {
        let accesses = self.accesses_or_scan()?;
        let outcome = Retry::READ.run(|| act(&mut self.volume.walker(&mut &accesses)?, progress));
        let (true, Some(scanner)) = (accesses.finish_for_scan()?, self.store().scanner()) else {
            return accesses.finish_with(outcome.map_err(Fault::into_error));
        };
        match scanner.scan(progress)? {
            Some(scanned) => Retry::ONCE
                .run(|| act(&mut self.volume.walker(&mut &scanned)?, progress))
                .map_err(Fault::into_error),
            None => self.read(|walker| act(walker, progress)),
        }
    }

    /// Starts the accesses of an operation that gives way to a scan where that is cheaper.
    pub(super) fn accesses_or_scan(&self) -> Result<PaddedAccesses<'_>> {
        let accesses = self.volume.accesses()?;
        if let Some(scanner) = self.store().scanner().filter(|_| self.may_scan)
            && let Some(break_even) = scanner.break_even()?
        {
            accesses.scan_from(break_even.max(FEWEST_FOR_A_SCAN));
        }
        Ok(accesses)
    }

    /// Runs one padded transaction, and then frees what it has unlinked.
    pub(crate) fn edit<T>(
        &self,
        series: BatchSeries,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<T> {
        self.check_writable()?;
        let volume = &self.volume;
        let committed = volume.sweeping_if_full(|| Ok(volume.padded_change(series, &mut act)?));
        self.sweep_after(committed.map_err(Fault::into_error)?)
    }

    pub(crate) fn check_writable(&self) -> Result<()> {
        match self.volume.view {
            Some(_) => Err(Error::invalid("a snapshot cannot be changed")),
            None => Ok(()),
        }
    }

    /// Returns a handle that reads `view` in place of the tree.
    pub(crate) fn with_view(&self, view: View) -> Self {
        let mut files = self.clone();
        files.volume.view = Some(Arc::new(view));
        files
    }

    /// Returns a handle that reaches the same blocks through `store`.
    pub(crate) fn through(&self, store: Arc<dyn BlockStore>) -> Self {
        let mut files = self.clone();
        files.volume.store = store;
        files
    }

    pub(crate) fn sweep_after<T>(&self, committed: Committed<T>) -> Result<T> {
        if committed.needs_sweep {
            self.volume.sweep()?;
        }
        Ok(committed.value)
    }

    /// Makes the first put into a store a bulk load, since its accesses could be nothing but writes.
    pub(super) fn first_in_bulk(&self, options: PutOptions) -> Result<PutOptions> {
        let is_first = self.store().bulk_loader().map(|loader| loader.is_unused()).transpose()?;
        Ok(PutOptions { bulk: options.bulk || is_first == Some(true), ..options })
    }

    /// Returns the store's forecast of costs, if a bulk load is both wanted and possible.
    pub(super) fn bulk_forecast(
        &self,
        options: PutOptions,
        size: PutSize,
    ) -> Result<Option<Forecast>> {
        let loader = self.store().bulk_loader().filter(|_| options.bulk && !size.is_small());
        loader.map(|loader| loader.forecast()).transpose()
    }
}
