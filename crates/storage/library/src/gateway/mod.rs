//! The trusted part: the paper's two enclaves. It knows who reads what, and reaches the storage
//! only through [`Store`].

mod array;
pub mod audit;
mod budget;
mod crew;
mod fetch;
mod refresh;
mod rounds;
mod shuffle;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_crypto::Entropy;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::Store;

use crate::catalogue::Catalogue;
use crate::edition::Edition;
use crate::folder::Folder;
use crate::wire::Reply;
use budget::Budget;
pub(crate) use fetch::Part;
use rounds::Rounds;
use shuffle::Builder;

/// Holds the arrays. Their keys are in memory alone, so nothing in it outlives the gateway.
const WORK: &str = "work";
const LOOK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

type Progress<'a> = &'a (dyn Fn(u64, u64) -> Result<()> + Sync);

/// One edition, ready to be read.
struct Shelf {
    edition: Edition,
    catalogue: Catalogue,
    /// As it is sent.
    listing: Arc<Vec<u8>>,
    rounds: Arc<Rounds>,
    /// Names the folder below [`WORK`] that holds the arrays.
    work_id: String,
}

impl Shelf {
    /// The shuffle leaves `in_use` of the `ram` to the shelf before.
    fn build(
        private: &Folder,
        store: &Arc<dyn Store>,
        edition: Edition,
        ram: u64,
        in_use: u64,
        progress: Progress,
    ) -> Result<Self> {
        let (catalogue, entropy) = (edition.catalogue(&**store)?, Entropy::from_os()?);
        let budget = Budget::new(ram, &edition, catalogue.memory(), store.is_shared())?;
        let (work, work_id) = (private.owned(WORK), hex::encode(entropy.bytes::<8>()));
        let folder = work.claim(&work_id)?;
        let discard = |_: &Error| drop(work.delete(&**store, &work_id));
        let memory = budget.free.saturating_sub(in_use).max(budget.free / 8);
        let master = edition.slots(store);
        let builder = Builder::new(&master, &folder, (budget, memory), &entropy, progress);
        let reserve = |arrays: [array::Array; 2]| match store.is_shared() {
            true => Ok(arrays),
            false => builder.reserve(&arrays[0].slots).map(|()| arrays),
        };
        let arrays = builder.run().and_then(reserve).inspect_err(discard)?;
        let rounds = Arc::new(Rounds::new(arrays, folder, budget, entropy));
        let refresher = rounds.clone();
        (std::thread::Builder::new().spawn(move || refresher.keep_fresh(false)))
            .map_err(|cause| Error::io("cannot start a thread", cause))
            .inspect_err(discard)?;
        Ok(Self {
            edition,
            listing: Reply::Listing(catalogue.listing()).encode().into(),
            catalogue,
            rounds,
            work_id,
        })
    }
}

/// Pauses longer after each failure to build one edition.
#[derive(Default)]
struct Retry {
    edition: String,
    pause: Duration,
    next: Option<Instant>,
}

impl Retry {
    fn is_due(&mut self, edition: &Edition) -> bool {
        if self.edition != edition.id() {
            *self = Self { edition: edition.id(), ..Self::default() };
        }
        self.next.is_none_or(|next| next < Instant::now())
    }

    fn note(&mut self, outcome: Result<()>) -> Option<Error> {
        let longer = (2 * self.pause).clamp(LOOK_EVERY, LONGEST_PAUSE);
        self.pause = if outcome.is_ok() { Duration::ZERO } else { longer };
        self.next = Some(Instant::now() + self.pause);
        outcome.err()
    }
}

/// Serves one library.
pub struct Gateway {
    folder: Folder,
    store: Arc<dyn Store>,
    ram: u64,
    shelf: Mutex<Arc<Shelf>>,
    is_stopped: AtomicBool,
    _lock: File,
}

impl Gateway {
    /// Shuffles the master into new arrays, in `ram` bytes. No earlier array is ever read, since
    /// which of its slots were touched is lost. An error from `progress` ends this.
    pub fn open(
        folder: &Folder,
        store: Arc<dyn Store>,
        ram: u64,
        progress: Progress,
    ) -> Result<Self> {
        let (_lock, edition) = (folder.lock_to_serve()?, folder.edition()?);
        folder.identity()?;
        folder.owned(WORK).delete_all_but(&*store, None)?;
        let shelf = Shelf::build(folder, &store, edition, ram, 0, progress)?;
        folder.acknowledge(&shelf.edition, None).inspect_err(|_| shelf.rounds.close())?;
        let (shelf, is_stopped) = (Mutex::new(Arc::new(shelf)), AtomicBool::new(false));
        Ok(Self { folder: folder.clone(), store, ram, shelf, is_stopped, _lock })
    }

    fn shelf(&self) -> Arc<Shelf> {
        self.shelf.lock().clone()
    }

    fn check_running(&self) -> Result<()> {
        match self.is_stopped.load(Relaxed) {
            true => Err(Error::new(ErrorKind::Unreachable, "the gateway has stopped")),
            false => Ok(()),
        }
    }

    pub(crate) fn listing(&self) -> Arc<Vec<u8>> {
        self.shelf().listing.clone()
    }

    /// Takes up new editions and replaces lost arrays, while reads go on, until [`Self::stop`].
    /// `report` is told what goes wrong, and never a file's name.
    pub fn maintain(&self, report: &dyn Fn(&Error)) {
        let (mut update, mut repair, mut untold) = (Retry::default(), Retry::default(), None);
        while self.check_running().is_ok() {
            std::thread::sleep(LOOK_EVERY);
            let old = self.shelf();
            let newer =
                self.folder.edition().ok().filter(|edition| edition.id() != old.edition.id());
            let failure = if let Some(edition) = newer.filter(|edition| update.is_due(edition)) {
                let failure = update.note(self.replace(&old, edition.clone()));
                // An edition that `publish` took back meanwhile is gone, and that is no damage.
                let is_withdrawn = self.folder.edition().is_ok_and(|now| now.id() != edition.id());
                untold = Some((edition, failure.clone()));
                failure.filter(|_| !is_withdrawn)
            } else if let Some(loss) = old.rounds.loss().filter(|_| repair.is_due(&old.edition)) {
                report(&loss);
                repair.note(self.replace(&old, old.edition.clone()))
            } else {
                None
            };
            failure.filter(|_| self.check_running().is_ok()).inspect(|error| report(error));
            untold.take_if(|(edition, failure)| {
                self.folder.acknowledge(edition, failure.as_ref()).is_ok()
            });
        }
    }

    fn replace(&self, old: &Shelf, edition: Edition) -> Result<()> {
        let Budget { round_reads, block_size, free, .. } = old.rounds.budget;
        let shorter = round_reads.min((free / 4) as usize / block_size);
        old.rounds.limit_to(shorter);
        let in_use = (2 * shorter * block_size) as u64;
        let new = Shelf::build(&self.folder, &self.store, edition, self.ram, in_use, &|_, _| {
            self.check_running()
        })
        .inspect_err(|_| old.rounds.limit_to(round_reads))?;
        *self.shelf.lock() = Arc::new(new);
        old.rounds.close();
        // Whatever stays here goes at the next start.
        let _ = self.folder.owned(WORK).delete(&*self.store, &old.work_id);
        Ok(())
    }

    /// The reads in a round.
    pub fn round_reads(&self) -> usize {
        self.shelf().rounds.budget.round_reads
    }

    /// Waits until no refresh is due. Returns the number of rounds that these arrays have ended.
    pub fn rest(&self) -> u64 {
        self.shelf().rounds.rest()
    }

    /// Ends reads, and `maintain`.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.shelf().rounds.close();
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
