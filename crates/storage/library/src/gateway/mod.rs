//! The trusted part: the paper's two enclaves. It knows who reads what, and reaches the storage
//! only through [`BlobStore`].

mod array;
pub mod audit;
mod budget;
mod fetch;
mod refresh;
mod rounds;
mod served;
mod shuffle;
#[cfg(test)]
mod tests;
mod tiling;
mod workers;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use parking_lot::Mutex;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::BlobStore;

use self::budget::MemoryBudget;
pub(crate) use self::fetch::FetchPart;
use self::served::ServedEdition;
use self::shuffle::Progress;
use crate::edition::Edition;
use crate::folder::PrivateFolder;
use crate::format::{FolderId, WORK};

/// How often the gateway looks for a new edition or a lost array.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(LOOK_EVERY)
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();

/// Pauses longer after each failure to build the arrays of one edition.
struct BuildBackoff {
    edition: Option<FolderId>,
    pauses: ExponentialBackoff,
    next_try: Option<Instant>,
}

impl BuildBackoff {
    fn new(edition: Option<FolderId>) -> Self {
        Self { edition, pauses: BACKOFF.build(), next_try: None }
    }

    fn is_due(&mut self, edition: &Edition) -> bool {
        if self.edition != Some(edition.id()) {
            *self = Self::new(Some(edition.id()));
        }
        self.next_try.is_none_or(|next| next < Instant::now())
    }

    /// Schedules the next try, and returns the error if there is one.
    fn note(&mut self, outcome: Result<()>) -> Option<Error> {
        match outcome {
            Ok(()) => *self = Self::new(self.edition),
            Err(_) => self.next_try = self.pauses.next().map(|pause| Instant::now() + pause),
        }
        outcome.err()
    }
}

/// Serves one library.
pub struct Gateway {
    folder: PrivateFolder,
    store: Arc<dyn BlobStore>,
    ram: u64,
    served: Mutex<Arc<ServedEdition>>,
    is_stopped: AtomicBool,
    _lock: File,
}

impl Gateway {
    /// Shuffles the master into new arrays, in `ram` bytes. No earlier array is ever read, since
    /// which of its slots were touched is lost. An error from `progress` ends this.
    pub fn open(
        folder: &PrivateFolder,
        store: Arc<dyn BlobStore>,
        ram: u64,
        progress: Progress,
    ) -> Result<Self> {
        let _lock = folder.lock_to_serve()?;
        let edition = folder.edition()?;
        folder.identity()?;
        folder.owned(WORK).delete_all_but(&*store, None)?;
        let served = ServedEdition::build(folder, &store, edition, ram, 0, progress)?;
        folder.acknowledge(&served.edition, None).inspect_err(|_| served.rounds.close())?;
        let served = Mutex::new(Arc::new(served));
        let is_stopped = AtomicBool::new(false);
        Ok(Self { folder: folder.clone(), store, ram, served, is_stopped, _lock })
    }

    fn served(&self) -> Arc<ServedEdition> {
        self.served.lock().clone()
    }

    fn check_running(&self) -> Result<()> {
        match self.is_stopped.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Unreachable, "the gateway has stopped")),
            false => Ok(()),
        }
    }

    pub(crate) fn listing(&self) -> Arc<Vec<u8>> {
        self.served().listing.clone()
    }

    /// Takes up new editions and replaces lost arrays, while reads go on, until [`Self::stop`].
    /// `report` is told what goes wrong, and never a file's name.
    pub fn maintain(&self, report: &dyn Fn(&Error)) {
        let mut update = BuildBackoff::new(None);
        let mut repair = BuildBackoff::new(None);
        // The outcome of the last update stays here until `publish` has been told of it.
        let mut unacknowledged = None;
        while self.check_running().is_ok() {
            std::thread::sleep(LOOK_EVERY);
            let old = self.served();
            let newer =
                self.folder.edition().ok().filter(|edition| edition.id() != old.edition.id());
            let failure = if let Some(edition) = newer.filter(|edition| update.is_due(edition)) {
                let failure = update.note(self.replace(&old, edition.clone()));
                // An edition that `publish` took back meanwhile is gone, and that is no damage.
                let is_withdrawn = self.folder.edition().is_ok_and(|now| now.id() != edition.id());
                unacknowledged = Some((edition, failure.clone()));
                failure.filter(|_| !is_withdrawn)
            } else if let Some(loss) = old.rounds.loss().filter(|_| repair.is_due(&old.edition)) {
                report(&loss);
                repair.note(self.replace(&old, old.edition.clone()))
            } else {
                None
            };
            failure.filter(|_| self.check_running().is_ok()).inspect(|error| report(error));
            unacknowledged.take_if(|(edition, failure)| {
                self.folder.acknowledge(edition, failure.as_ref()).is_ok()
            });
        }
    }

    /// Builds new arrays while the old ones go on serving. The old rounds are shortened first, so
    /// that their stashes leave half of the memory to the shuffle.
    fn replace(&self, old: &ServedEdition, edition: Edition) -> Result<()> {
        let MemoryBudget { round_reads, block_size, free, .. } = old.rounds.budget;
        let shorter = round_reads.min((free / 4) as usize / block_size);
        old.rounds.limit_to(shorter);
        let in_use = (2 * shorter * block_size) as u64;
        let new =
            ServedEdition::build(&self.folder, &self.store, edition, self.ram, in_use, &|_, _| {
                self.check_running()
            })
            .inspect_err(|_| old.rounds.limit_to(round_reads))?;
        *self.served.lock() = Arc::new(new);
        old.rounds.close();
        // Whatever cannot be deleted now is deleted at the next start.
        let _ = self.folder.owned(WORK).delete(&*self.store, old.work_id);
        Ok(())
    }

    /// Returns the number of reads in a round.
    pub fn round_reads(&self) -> usize {
        self.served().rounds.budget.round_reads
    }

    /// Waits until no refresh is due. Returns the number of rounds that these arrays have ended.
    pub fn rest(&self) -> u64 {
        self.served().rounds.rest()
    }

    /// Ends reads, and `maintain`.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.served().rounds.close();
    }

    /// Frees the storage that the arrays took, once `maintain` has returned.
    pub fn clean_up(&self) -> Result<()> {
        self.stop();
        self.folder.owned(WORK).delete_all_but(&*self.store, None)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop();
    }
}
