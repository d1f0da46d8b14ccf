//! The handle for operations by path.

use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::Result;
use veilram_vault::Forecast;

use super::options::PutOptions;
use crate::attempt::{Attempt, Fault, Retry};
use crate::nodes::{Committed, Transaction, Volume, Walker};
use crate::padding::BatchSeries;
use crate::store::BlockStore;

/// The files in a block store, by their paths, for any number of threads.
#[derive(Clone)]
pub struct FileSystem {
    pub(crate) volume: Volume,
    /// Orders this instance's appends, since one of two at once would have to start over.
    pub(super) appending: Arc<Mutex<()>>,
}

impl FileSystem {
    /// A store without files is an empty file system. Its operations are padded.
    pub fn new(store: Arc<dyn BlockStore>) -> Self {
        Self { volume: Volume::new(store), appending: Arc::default() }
    }

    /// Returns another handle on the same files, whose operations are padded or not.
    pub fn with_pad(&self, is_padded: bool) -> Self {
        Self { volume: self.volume.with_pad(is_padded), appending: self.appending.clone() }
    }

    /// Returns the store that holds the blocks.
    pub fn store(&self) -> &dyn BlockStore {
        &*self.volume.store
    }

    /// Runs a padded reader until the tree holds still under it.
    pub(super) fn read<T>(&self, mut act: impl FnMut(&mut Walker<'_>) -> Attempt<T>) -> Result<T> {
        let limits = self.volume.limits()?;
        let accesses = self.volume.accesses()?;
        let outcome = Retry::READ.run(|| act(&mut Walker::new(&mut &accesses, limits)));
        accesses.finish_with(outcome.map_err(Fault::into_error))
    }

    /// Runs one padded transaction, and then frees what it has unlinked.
    pub(super) fn edit<T>(
        &self,
        series: BatchSeries,
        mut act: impl FnMut(&mut Transaction<'_>) -> Attempt<T>,
    ) -> Result<T> {
        let volume = &self.volume;
        let committed = volume.sweeping_if_full(|| Ok(volume.padded_change(series, &mut act)?));
        self.sweep_after(committed.map_err(Fault::into_error)?)
    }

    pub(super) fn sweep_after<T>(&self, committed: Committed<T>) -> Result<T> {
        if committed.needs_sweep {
            self.volume.sweep()?;
        }
        Ok(committed.value)
    }

    /// Returns the store's forecast of costs, if a bulk load is both wanted and possible.
    pub(super) fn bulk_forecast(&self, options: PutOptions) -> Result<Option<Forecast>> {
        let loader = self.store().bulk_loader().filter(|_| options.bulk);
        loader.map(|loader| loader.forecast()).transpose()
    }
}
