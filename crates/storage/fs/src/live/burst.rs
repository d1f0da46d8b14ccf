//! Filling bursts of accesses up to the sizes that commands are padded to.
//!
//! A burst is all that the mount does between two pauses. A file that is read or written from start
//! to end already takes batches of one fixed series, and the filling carries that series on.

use std::time::{Duration, Instant};

use parking_lot::MutexGuard;
use veilram_error::Result;

use super::Live;
use super::ahead::Stream;
use crate::format::{Node, filler_id};
use crate::padding::{padded_count, path_reads};

/// A burst ends after this long without an access.
const PAUSE: Duration = Duration::from_millis(5);
/// The pause that ends it while a file is being read or written.
const TRANSFER_PAUSE: Duration = Duration::from_secs(1);
/// Up to so many accesses at the start of a burst are taken for the way to its first file.
const LOOKUP_ACCESSES: u64 = 64;
/// The batch that fills a burst of scattered operations. A program that goes on waits for one.
const SMALL_BATCH: u64 = 16;

/// What the filling has to look like.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Activity {
    #[default]
    Scattered,
    Reading,
    Writing,
}

pub(super) struct Burst {
    number: u64,
    /// The vault's count of accesses when it began.
    start: u64,
    /// What closed files still lack, whose reading was spread over several bursts.
    owed: u64,
    /// The operations that are under way.
    operations: u32,
    last_access: Instant,
    is_transferring: bool,
    /// Whether it has got past the path of its first file.
    has_reached_file: bool,
    activity: Activity,
}

impl Burst {
    pub fn new(start: u64) -> Self {
        Self {
            number: 0,
            start,
            owed: 0,
            operations: 0,
            last_access: Instant::now(),
            is_transferring: false,
            has_reached_file: false,
            activity: Activity::Scattered,
        }
    }

    fn has_paused(&self) -> bool {
        let pause = if self.is_transferring { TRANSFER_PAUSE } else { PAUSE };
        self.operations == 0 && self.last_access.elapsed() >= pause
    }
}

/// The size of the batch that follows so many accesses: up to the next class, or `most`.
pub(super) fn next_batch(accesses: u64, most: u64) -> u64 {
    (padded_count(accesses + 1) - accesses).min(most - accesses % most)
}

fn shortfall(accesses: u64) -> u64 {
    if accesses == 0 { 0 } else { padded_count(accesses) - accesses }
}

impl Live {
    /// Runs an operation. No burst ends meanwhile.
    pub fn operate<T>(&self, operation: impl FnOnce(&Self) -> T) -> T {
        let before = self.fs.vault.accesses();
        self.burst.lock().operations += 1;
        let value = operation(self);
        let mut burst = self.burst.lock();
        burst.operations -= 1;
        if self.fs.vault.accesses() != before {
            burst.last_access = Instant::now();
            self.burst_began.notify_one();
        }
        value
    }

    /// Makes one batch of filling if a burst has paused, or else waits for up to `patience`.
    pub fn pad_in_pause(&self, patience: Duration) -> Result<()> {
        let mut burst = self.burst.lock();
        if !self.needs_filling(&burst) {
            self.burst_began.wait_for(&mut burst, patience);
        } else if burst.has_paused() {
            return self.fill_once(burst);
        } else {
            drop(burst);
            std::thread::sleep(PAUSE / 2);
        }
        Ok(())
    }

    /// Fills the burst up now.
    pub fn pad_now(&self) -> Result<()> {
        loop {
            let burst = self.burst.lock();
            if !self.needs_filling(&burst) {
                return Ok(());
            }
            self.fill_once(burst)?;
        }
    }

    fn needs_filling(&self, burst: &Burst) -> bool {
        self.settings.is_padded && (burst.owed > 0 || self.accesses_in(burst) > 0)
    }

    fn accesses_in(&self, burst: &Burst) -> u64 {
        self.fs.vault.accesses().saturating_sub(burst.start)
    }

    fn fill_once(&self, mut burst: MutexGuard<'_, Burst>) -> Result<()> {
        let activity = if burst.owed > 0 { Activity::Reading } else { burst.activity };
        let longest_write = match activity {
            Activity::Writing => MutexGuard::unlocked(&mut burst, || self.room())?.batch,
            _ => 0,
        };
        let made = self.accesses_in(&burst);
        let size = match activity {
            _ if burst.owed > 0 => burst.owed.min(self.longest_read()),
            Activity::Scattered => next_batch(made, SMALL_BATCH).min(shortfall(made)),
            Activity::Reading => next_batch(made, self.longest_read()).min(shortfall(made)),
            Activity::Writing => longest_write.min(shortfall(made)),
        };
        if burst.owed > 0 {
            burst.owed -= size;
            burst.start += size;
        } else if size == shortfall(made) {
            // The burst ends before its last batch does. An operation during that batch would
            // otherwise push it into the next class, and a steady program would do so for ever.
            let (number, operations) = (burst.number + 1, burst.operations);
            *burst = Burst { number, operations, ..Burst::new(burst.start + made + size) };
        }
        drop(burst);
        self.read_filler(size, activity).inspect_err(|_| {
            let mut burst = self.burst.lock();
            burst.start = burst.start.min(self.fs.vault.accesses());
        })
    }

    fn read_filler(&self, count: u64, activity: Activity) -> Result<()> {
        let ids: Vec<_> = (0..count).map(filler_id).collect();
        if activity == Activity::Writing && count > 0 {
            // A write is one atomic update, which the vault never cuts in two.
            return self.fs.vault.update(&ids, |_| Ok(()));
        }
        self.fs.vault.read_many(&ids).map(drop)
    }

    pub(super) fn burst_number(&self) -> u64 {
        self.burst.lock().number
    }

    /// Fills up the reads that have led to the burst's first file, so that they do not show how large
    /// the folders on its path are. Returns whether this is that file.
    pub(super) fn pad_path(&self, node: Node) -> Result<bool> {
        let mut burst = self.burst.lock();
        let made = self.accesses_in(&burst);
        let was_reached = std::mem::replace(&mut burst.has_reached_file, true);
        drop(burst);
        if was_reached || !self.settings.is_padded || made >= LOOKUP_ACCESSES {
            return Ok(false);
        }
        let parent = |&node: &Node| Some(self.table.find(node)?.place().parent);
        let path = std::iter::successors(Some(node), parent).take(LOOKUP_ACCESSES as usize);
        let depth = path.take_while(|&node| node != Node::ROOT).count();
        // A path that the cache has answered in full shows nothing.
        let reads = if made == 0 { 0 } else { path_reads(depth.max(2), 0, self.layout) };
        (made..reads).try_for_each(|_| self.read_filler(1, Activity::Reading))?;
        Ok(true)
    }

    /// The count from which a file's series of batches starts. If the burst began with the way to
    /// this file, that counts too, so that the file's last batch also completes the burst.
    pub(super) fn accesses_before_file(&self) -> u64 {
        let made = self.accesses_in(&self.burst.lock());
        if made < LOOKUP_ACCESSES { made } else { 0 }
    }

    /// Notes a batch that has brought a file's series to so many accesses.
    pub(super) fn note_batch(&self, activity: Activity, accesses: u64) {
        let mut burst = self.burst.lock();
        let is_complete = shortfall(accesses) == 0;
        burst.activity = if is_complete { Activity::Scattered } else { activity };
        burst.is_transferring |= accesses >= LOOKUP_ACCESSES;
    }

    pub(super) fn note_open(&self) {
        self.burst.lock().is_transferring = true;
    }

    pub(super) fn note_close(&self, stream: Option<Stream>) {
        let mut burst = self.burst.lock();
        burst.is_transferring = false;
        if let Some(Stream { accesses: Some(accesses), burst: number, .. }) = stream
            && number != burst.number
        {
            burst.owed += shortfall(accesses);
            self.burst_began.notify_one();
        }
    }
}
