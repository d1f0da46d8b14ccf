//! The trusted part: the paper's two enclaves. It knows who reads what, and reaches the storage
//! only through [`Store`].

mod array;
pub mod audit;
mod budget;
mod fetch;
mod home;
mod partitions;
mod refresh;
mod rounds;
mod served;
mod shuffle;
mod source;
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
use veilram_store::Store;
use veilram_tls::PublicKey;

pub use self::budget::Resources;
pub(crate) use self::fetch::FetchPart;
pub(crate) use self::home::Home;
pub(crate) use self::partitions::Site;
use self::served::ServedEdition;
pub(crate) use self::served::View;
pub(crate) use self::shuffle::Progress;
use self::source::{Source, Workshop};
use crate::edition::Edition;
use crate::folder::PrivateFolder;
use crate::format::{Arrangement, FolderId, Rights};
use crate::publish::Amendment;
use crate::volume::Step;

/// How often the gateway looks for a new edition or a lost source.
const LOOK_EVERY: Duration = Duration::from_millis(100);
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(LOOK_EVERY)
    .with_max_delay(Duration::from_secs(60))
    .without_max_times();

/// Pauses longer after each failure to build the source of one edition.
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
    workshop: Workshop,
    served: Mutex<Arc<ServedEdition>>,
    is_stopped: AtomicBool,
    _lock: Option<File>,
}

/// Has the next `publish` write the whole master anew, if the failure may come from damage in it.
fn suspect_master(home: &dyn Home, failure: &Error) {
    if let Some(folder) = home.folder().filter(|_| failure.kind() == ErrorKind::Tampered) {
        // The failure itself is what has to be reported.
        let _ = folder.set_damaged(true);
    }
}

impl Gateway {
    /// Resumes with the partitions of an earlier start, or else builds partitions or arrays from the master. An
    /// error from `progress` ends this.
    pub fn open(
        folder: &PrivateFolder,
        store: Arc<dyn Store>,
        resources: Resources,
        progress: Progress,
    ) -> Result<Self> {
        let lock = folder.lock_to_serve()?;
        folder.identity()?;
        let mut gateway = Self::start(Arc::new(folder.clone()), store, resources, progress)?;
        gateway._lock = Some(lock);
        Ok(gateway)
    }

    pub(crate) fn start(
        home: Arc<dyn Home>,
        store: Arc<dyn Store>,
        resources: Resources,
        progress: Progress,
    ) -> Result<Self> {
        let workshop = Workshop { home, store, resources };
        let home = &*workshop.home;
        let served = ServedEdition::build(&workshop, home.edition()?, None, progress)
            .inspect_err(|error| suspect_master(home, error))?;
        home.acknowledge(&served.edition, None).inspect_err(|_| served.source.close())?;
        let served = Mutex::new(Arc::new(served));
        Ok(Self { workshop, served, is_stopped: AtomicBool::new(false), _lock: None })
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

    /// Returns what a key may do, or the error for one that is no reader's.
    pub(crate) fn rights(&self, key: PublicKey) -> Result<Rights> {
        let found = self.workshop.home.rights(key).map_err(|error| {
            // The cause names a path on this machine, which a stranger must not learn.
            tracing::warn!(
                kind = error.kind().name(),
                "a reader's rights cannot be read; `library readers` names the file"
            );
            Error::new(ErrorKind::Unreachable, "the gateway cannot read its list of readers")
        })?;
        found.ok_or_else(|| {
            let why =
                format!("{key} is not a reader of this library; ask its owner to allow that key");
            Error::new(ErrorKind::Unauthorized, why)
        })
    }

    pub(crate) fn view(&self, rights: &Rights) -> Arc<View> {
        self.served().view(rights)
    }

    /// Returns the private folder, which an attested gateway lacks.
    pub(crate) fn folder(&self) -> Result<&PrivateFolder> {
        let why = "an attested gateway takes no uploads; send the files to the library's owner";
        self.workshop.home.folder().ok_or_else(|| Error::new(ErrorKind::Unauthorized, why))
    }

    /// Makes a reader's change, and returns the number of its files. [`Self::maintain`] has to be running.
    pub(crate) fn amend(&self, amendment: Amendment, step: Step) -> Result<u64> {
        let step = &mut |bytes| self.check_running().and_then(|()| step(bytes));
        self.folder()?.amend(&(self.workshop.store.clone() as _), amendment, step)
    }

    /// Takes up new editions and replaces a source that is lost, while reads go on, until [`Self::stop`].
    /// `report` is told what goes wrong, and never a file's name.
    pub fn maintain(&self, report: &dyn Fn(&Error)) {
        let home = &*self.workshop.home;
        let mut update = BuildBackoff::new(None);
        let mut repair = BuildBackoff::new(None);
        // The outcome of the last update stays here until `publish` has been told of it.
        let mut unacknowledged = None;
        while self.check_running().is_ok() {
            std::thread::sleep(LOOK_EVERY);
            let old = self.served();
            let newer = home.edition().ok().filter(|edition| edition.id() != old.edition.id());
            let failure = if let Some(edition) = newer.filter(|edition| update.is_due(edition)) {
                let failure = update.note(self.replace(&old, edition.clone()));
                // An edition that `publish` took back meanwhile is gone, and that is no damage.
                let is_withdrawn = home.edition().is_ok_and(|now| now.id() != edition.id());
                unacknowledged = Some((edition, failure.clone()));
                failure.filter(|_| !is_withdrawn)
            } else if let Some(loss) = old.source.loss().filter(|_| repair.is_due(&old.edition)) {
                report(&loss);
                repair.note(self.replace(&old, old.edition.clone()))
            } else {
                None
            };
            if let Some(error) = failure.filter(|_| self.check_running().is_ok()) {
                suspect_master(home, &error);
                report(&error);
            }
            unacknowledged
                .take_if(|(edition, failure)| home.acknowledge(edition, failure.as_ref()).is_ok());
        }
    }

    /// Gets an edition ready while the old one goes on serving.
    fn replace(&self, old: &ServedEdition, edition: Edition) -> Result<()> {
        let keep_going = |_, _| self.check_running();
        let new = ServedEdition::build(&self.workshop, edition, Some(&old.source), &keep_going)?;
        let is_extended = new.source.id() == old.source.id();
        *self.served.lock() = Arc::new(new);
        if !is_extended {
            old.source.close();
            // Whatever cannot be deleted now is deleted at the next start.
            let _ = self.workshop.delete(old.source.id());
        }
        Ok(())
    }

    /// Returns whether it reads from arrays or from partitions.
    pub fn arrangement(&self) -> Arrangement {
        match self.served().source {
            Source::Arrays(..) => Arrangement::Arrays,
            Source::Partitions(_) => Arrangement::Partitions,
        }
    }

    /// Fails while it cannot serve reads.
    pub fn check_health(&self) -> Result<()> {
        self.check_running()?;
        self.served().source.loss().map_or(Ok(()), Err)
    }

    /// Returns the number of reads in a round of the arrays.
    pub fn round_reads(&self) -> Option<usize> {
        match &self.served().source {
            Source::Arrays(rounds, _) => Some(rounds.budget.round_reads),
            Source::Partitions(_) => None,
        }
    }

    /// Reads until the runs of the partitions' load are gone, whose short lives would flatter a benchmark.
    pub fn settle(&self) -> Result<()> {
        let served = self.served();
        let Source::Partitions(partitions) = &served.source else { return Ok(()) };
        let reads = partitions.with_vault(|vault| vault.settling_accesses())?.unwrap_or(0);
        let mut blocks = (0..served.blocks as u32).cycle();
        let batch = 8 * partitions.batch();
        for _ in 0..reads.div_ceil(batch as u64) {
            partitions.read(&blocks.by_ref().take(batch).collect::<Vec<_>>())?;
        }
        self.rest()?;
        partitions.with_vault(|vault| vault.warm_up()).map(drop)
    }

    /// Waits until no refresh or eviction is due. Returns the number of rounds that the arrays have ended.
    pub fn rest(&self) -> Result<u64> {
        match &self.served().source {
            Source::Arrays(rounds, _) => Ok(rounds.rest()),
            Source::Partitions(partitions) => {
                partitions.with_vault(|vault| vault.rest()).map(|_| 0)
            }
        }
    }

    /// Ends reads, and `maintain`.
    pub fn stop(&self) {
        self.is_stopped.store(true, Relaxed);
        self.served().source.close();
    }

    /// Frees the storage of all that the next start cannot use, once `maintain` has returned.
    pub fn clean_up(&self) -> Result<()> {
        self.stop();
        let resumes = self.arrangement() == Arrangement::Partitions && self.folder().is_ok();
        self.workshop.delete_all_but(resumes.then(|| self.served().source.id()))
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.stop();
    }
}
