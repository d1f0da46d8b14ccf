//! The trusted part: the paper's two enclaves. It knows who reads what, and reaches the storage
//! only through [`Store`].

mod array;
pub mod audit;
mod budget;
mod crew;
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
use veilram_base::{Error, ErrorKind, Result};
use veilram_crypto::Entropy;
use veilram_store::Store;

use crate::catalogue::{Catalogue, Listed};
use crate::folder::Folder;
use crate::master::Edition;
use budget::Budget;
use rounds::Rounds;
use shuffle::Builder;

/// Holds the arrays. Their keys are in memory alone, so nothing in it outlives the gateway.
const WORK: &str = "work";
const LOOK_EVERY: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

type Progress<'a> = &'a (dyn Fn(u64, u64) -> Result<()> + Sync);

/// What [`Gateway::fetch`] gives.
pub enum Part<'a> {
    /// Nothing yet.
    Wait,
    /// The file begins, or begins again because it was republished.
    Start {
        /// Of the file.
        size: u64,
        /// With the padding.
        blocks: u64,
        /// In bytes.
        block_size: u64,
    },
    /// The next one.
    Block(&'a [u8]),
}

/// One edition, ready to be read.
struct Shelf {
    edition: Edition,
    catalogue: Catalogue,
    rounds: Arc<Rounds>,
}

impl Shelf {
    /// The shuffle leaves `in_use` of the `ram` to the shelf before.
    fn build(
        store: &Arc<dyn Store>,
        edition: Edition,
        ram: u64,
        in_use: u64,
        progress: Progress,
    ) -> Result<Self> {
        let (catalogue, entropy) = (edition.catalogue(&**store)?, Entropy::from_os()?);
        let budget = Budget::new(ram, &edition, catalogue.memory(), store.is_shared())?;
        let folder = format!("{WORK}/{}", hex::encode(entropy.bytes::<8>()));
        let memory = budget.free.saturating_sub(in_use).max(budget.free / 4);
        let arrays =
            Builder::new(&edition.slots(store), &folder, (budget, memory), &entropy, progress)
                .run()
                .inspect_err(|_| drop(store.delete(&folder)))?;
        let rounds = Arc::new(Rounds::new(arrays, folder, budget, entropy));
        let refresher = rounds.clone();
        std::thread::spawn(move || refresher.keep_fresh(false));
        Ok(Self { edition, catalogue, rounds })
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
        store.delete(WORK)?;
        let shelf = Shelf::build(&store, edition, ram, 0, progress)?;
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

    /// The files, by name.
    pub fn list(&self) -> Vec<Listed> {
        self.shelf().catalogue.0.iter().map(|entry| entry.file.clone()).collect()
    }

    /// Reads a file's blocks, and its last again as padding. `buffer` is for reuse.
    pub fn fetch(
        &self,
        name: &str,
        buffer: &mut Vec<u8>,
        sink: &mut dyn FnMut(Part) -> Result<()>,
    ) -> Result<()> {
        let (mut begun, mut done) = (None, 0);
        loop {
            self.check_running()?;
            let shelf = self.shelf();
            let (entry, block_size) =
                (shelf.catalogue.find(name)?, shelf.edition.layout.block_size);
            let form = (entry.hash, entry.reads, block_size);
            if begun.replace(form) != Some(form) {
                sink(Part::Start { size: entry.file.size, blocks: entry.reads, block_size })?;
                done = 0;
            }
            let block =
                shelf.rounds.read((entry.first + done.min(entry.blocks - 1)) as u32, buffer)?;
            sink(block.map_or(Part::Wait, Part::Block))?;
            done += u64::from(block.is_some());
            if done == entry.reads {
                return Ok(());
            }
        }
    }

    /// Takes up new editions and replaces lost arrays, while reads go on, until [`Self::stop`].
    /// `report` is told what goes wrong, and never a file's name.
    pub fn maintain(&self, report: &dyn Fn(&Error)) {
        let (mut pause, mut failed) = (LOOK_EVERY, None::<(String, Instant)>);
        while self.check_running().is_ok() {
            std::thread::sleep(LOOK_EVERY);
            let (old, Ok(edition)) = (self.shelf(), self.folder.edition()) else { continue };
            let loss = old.rounds.loss();
            let is_early =
                failed.as_ref().is_some_and(|(id, at)| *id == edition.id() && at.elapsed() < pause);
            if is_early || (loss.is_none() && edition.id() == old.edition.id()) {
                continue;
            }
            loss.inspect(|error| report(error));
            let failure = self.replace(&old, edition.clone()).err();
            let told = self.folder.acknowledge(&edition, failure.as_ref());
            failure
                .iter()
                .chain(&told.err())
                .filter(|_| self.check_running().is_ok())
                .for_each(report);
            pause = if failure.is_some() { (pause * 2).min(LONGEST_PAUSE) } else { LOOK_EVERY };
            failed = failure.map(|_| (edition.id(), Instant::now()));
        }
    }

    fn replace(&self, old: &Shelf, edition: Edition) -> Result<()> {
        let Budget { round_reads, block_size, free, .. } = old.rounds.budget;
        let shorter = round_reads.min((free / 4) as usize / block_size);
        old.rounds.limit_to(shorter);
        let in_use = self.ram - free + (2 * shorter * block_size) as u64;
        let new =
            Shelf::build(&self.store, edition, self.ram, in_use, &|_, _| self.check_running())
                .inspect_err(|_| old.rounds.limit_to(round_reads))?;
        let is_outdated = new.edition.id() != old.edition.id();
        *self.shelf.lock() = Arc::new(new);
        old.rounds.close();
        // Whatever stays here goes at the next start or the next `publish`.
        let _ = self.store.delete(&old.rounds.folder);
        let _ = is_outdated.then(|| self.store.delete(&old.edition.folder()));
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
        self.store.delete(WORK)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop();
    }
}
