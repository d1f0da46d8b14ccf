//! Filling bursts of accesses up to the sizes that commands are padded to.
//!
//! A burst is all that the mount does between two pauses. A file that is read or written from start
//! to end already takes batches of one fixed series, and the filling carries that series on.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use veilram_error::Result;

use super::write_room::WriteRoom;
use crate::format::filler_id;
use crate::model::BlockLimits;
use crate::nodes::Volume;
use crate::padding::{padded_count, path_reads};
use crate::store::BlockStore;

/// A burst ends after this long without an access.
const PAUSE: Duration = Duration::from_millis(5);
/// While a file is being read or written, a burst ends only after this long.
const TRANSFER_PAUSE: Duration = Duration::from_secs(1);
/// Up to so many accesses at the start of a burst are taken for the way to its first file.
pub(super) const LOOKUP_ACCESSES: u64 = 64;
/// A burst of scattered operations is filled with batches this small, since a program that goes on
/// has to wait for one.
const SMALL_BATCH: u64 = 16;

/// What the mount was doing last. The filling has to look like more of the same.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Activity {
    #[default]
    Scattered,
    Reading,
    Writing,
}

/// Counts the bursts of a mount.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct BurstNumber(u64);

struct Burst {
    number: BurstNumber,
    /// The store's count of accesses when the burst began.
    start: u64,
    /// The accesses that closed files still lack for their class, if their reading was spread over
    /// several bursts.
    owed: u64,
    /// The operations that are under way.
    operations: u32,
    last_access: Instant,
    is_transferring: bool,
    /// Whether the burst has got past the path of its first file.
    has_reached_file: bool,
    activity: Activity,
}

impl Burst {
    pub fn new(start: u64) -> Self {
        Self {
            number: BurstNumber(0),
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

/// Returns the size of the batch that follows so many accesses. It reaches the next class, unless
/// that takes more than `most`.
pub(super) fn next_batch(accesses: u64, most: u64) -> u64 {
    (padded_count(accesses + 1) - accesses).min(most - accesses % most)
}

/// Returns how many accesses a burst of so many lacks for its class.
fn shortfall(accesses: u64) -> u64 {
    if accesses == 0 { 0 } else { padded_count(accesses) - accesses }
}

/// Follows a mount's bursts, and makes the accesses that fill them up.
pub(super) struct BurstPadding {
    store: Arc<dyn BlockStore>,
    limits: BlockLimits,
    is_on: bool,
    /// The largest batch that a reader makes.
    longest_read: u64,
    burst: Mutex<Burst>,
    burst_began: Condvar,
}

impl BurstPadding {
    pub fn new(volume: &Volume, limits: BlockLimits, longest_read: u64) -> Self {
        Self {
            store: volume.store.clone(),
            limits,
            is_on: volume.is_padded,
            longest_read,
            burst: Mutex::new(Burst::new(volume.store.accesses())),
            burst_began: Condvar::new(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Runs an operation. No burst ends meanwhile.
    pub fn operate<T>(&self, operation: impl FnOnce() -> T) -> T {
        let before = self.store.accesses();
        self.burst.lock().operations += 1;
        let value = operation();
        let mut burst = self.burst.lock();
        burst.operations -= 1;
        if self.store.accesses() != before {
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
        self.is_on && (burst.owed > 0 || self.accesses_in(burst) > 0)
    }

    fn accesses_in(&self, burst: &Burst) -> u64 {
        self.store.accesses().saturating_sub(burst.start)
    }

    /// Makes one batch of filling. What closed files owe comes first, and does not count towards
    /// this burst.
    fn fill_once(&self, mut burst: MutexGuard<'_, Burst>) -> Result<()> {
        let activity = if burst.owed > 0 { Activity::Reading } else { burst.activity };
        let longest_write = match activity {
            Activity::Writing => {
                MutexGuard::unlocked(&mut burst, || WriteRoom::of_next(&*self.store, self.limits))?
                    .batch
            }
            _ => 0,
        };
        let made = self.accesses_in(&burst);
        let size = match activity {
            _ if burst.owed > 0 => burst.owed.min(self.longest_read),
            Activity::Scattered => next_batch(made, SMALL_BATCH).min(shortfall(made)),
            Activity::Reading => next_batch(made, self.longest_read).min(shortfall(made)),
            Activity::Writing => longest_write.min(shortfall(made)),
        };
        if burst.owed > 0 {
            burst.owed -= size;
            burst.start += size;
        } else if size == shortfall(made) {
            // The burst ends before its last batch does. An operation during that batch would
            // otherwise push it into the next class, and a steady program would do so for ever.
            let number = BurstNumber(burst.number.0 + 1);
            let operations = burst.operations;
            *burst = Burst { number, operations, ..Burst::new(burst.start + made + size) };
        }
        drop(burst);
        self.read_filler(size, activity).inspect_err(|_| {
            let mut burst = self.burst.lock();
            burst.start = burst.start.min(self.store.accesses());
        })
    }

    fn read_filler(&self, count: u64, activity: Activity) -> Result<()> {
        let ids: Vec<_> = (0..count).map(filler_id).collect();
        if activity == Activity::Writing && count > 0 {
            // A write is one atomic update, which the vault never cuts in two.
            return self.store.update(&ids, |_| Ok(()));
        }
        self.store.read_blocks(&ids).map(drop)
    }

    pub fn number(&self) -> BurstNumber {
        self.burst.lock().number
    }

    /// Fills up the reads that have led to the burst's first file, so that they do not show how
    /// large the folders on its path are. `depth` gives the length of that path. Returns whether
    /// this is that file.
    pub fn pad_path(&self, depth: impl FnOnce() -> usize) -> Result<bool> {
        let mut burst = self.burst.lock();
        let made = self.accesses_in(&burst);
        let was_reached = std::mem::replace(&mut burst.has_reached_file, true);
        drop(burst);
        if was_reached || !self.is_on || made >= LOOKUP_ACCESSES {
            return Ok(false);
        }
        // A path that the cache has answered in full shows nothing.
        let reads = if made == 0 { 0 } else { path_reads(depth().max(2), 0, self.limits) };
        (made..reads).try_for_each(|_| self.read_filler(1, Activity::Reading))?;
        Ok(true)
    }

    /// Returns the count from which a file's series of batches starts. If the burst began with the
    /// way to this file, that counts too, so that the file's last batch also completes the burst.
    pub fn accesses_before_file(&self) -> u64 {
        let made = self.accesses_in(&self.burst.lock());
        if made < LOOKUP_ACCESSES { made } else { 0 }
    }

    /// Notes a batch that has brought a file's series to so many accesses.
    pub fn note_batch(&self, activity: Activity, accesses: u64) {
        let mut burst = self.burst.lock();
        let is_complete = shortfall(accesses) == 0;
        burst.activity = if is_complete { Activity::Scattered } else { activity };
        burst.is_transferring |= accesses >= LOOKUP_ACCESSES;
    }

    pub fn note_open(&self) {
        self.burst.lock().is_transferring = true;
    }

    /// Notes that a file was closed. If it was streamed, `streamed` holds the burst in which that
    /// began, and the accesses that it took.
    pub fn note_close(&self, streamed: Option<(BurstNumber, u64)>) {
        let mut burst = self.burst.lock();
        burst.is_transferring = false;
        if let Some((number, accesses)) = streamed
            && number != burst.number
        {
            burst.owed += shortfall(accesses);
            self.burst_began.notify_one();
        }
    }
}
