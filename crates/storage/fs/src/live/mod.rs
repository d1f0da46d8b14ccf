//! The tree as a mount uses it: by node and not by path, with POSIX's rules, and beside other
//! machines.
//!
//! Every change of a name or an attribute is one transaction, durable when it returns. Written
//! bytes wait in memory until their file is closed or synced, or a few seconds or megabytes have
//! gone by. Inodes and folder pages come from the instance's cache, which the log keeps exact, so
//! looking at the log's end is all that it takes to see what others have closed.

mod ahead;
mod append;
mod burst;
mod change;
mod content;
mod find;
mod flush;
mod lease;
mod limbo;
mod lock_table;
mod locks;
mod names;
mod read;
mod record;
mod stat;
mod table;
mod unwritten;
mod write;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

pub use append::Position;
pub use lock_table::{Conflict, END_OF_FILE, Lock, LockCall};
pub use locks::{Locking, Outdated};
pub use names::{Listed, New, Renaming};
use parking_lot::{Condvar, Mutex};
pub use stat::{Change, Owner, Stat};
use table::Table;
pub use table::{Id, ROOT};
use veilram_error::{Error, ErrorKind, Result};

use crate::format::{Layout, Node};
use crate::{Attempt, FileSystem, Stop};

const ATTEMPTS: u32 = 100;
/// A node that seems gone is looked for again, since a rename may have passed between two reads.
const DOUBTS: u32 = 2;
/// With a server nearer than this, every look at an attribute asks it.
const NEAR: Duration = Duration::from_micros(250);
/// Otherwise an answer serves for so many round trips, and a second at most.
const FRESH_TRIPS: u32 = 200;

/// Why POSIX says no.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the error number of that name")]
pub enum Refusal {
    NotFound,
    Exists,
    NotEmpty,
    IsFolder,
    NotFolder,
    NameTooLong,
    TooLarge,
    Invalid,
    /// Another machine has removed the node.
    Stale,
    /// Another mount took this one for dead, and its locks away.
    LockLost,
    TooManyLocks,
}

/// What came in the way of an operation.
#[derive(Clone, Debug)]
pub enum Fault {
    /// The tree is not as it needs.
    Refused(Refusal),
    /// The vault failed.
    Failed(Error),
}

impl Fault {
    fn is_lack_of_room(&self) -> bool {
        match self {
            Self::Failed(error) => error.kind() == ErrorKind::Full,
            Self::Refused(refusal) => *refusal == Refusal::TooLarge,
        }
    }

    /// Whether the same operation may succeed later without anybody's help, as after an outage.
    fn may_pass(&self) -> bool {
        matches!(self, Self::Failed(_)) && !self.is_lack_of_room()
    }
}

/// The result of an operation.
pub type Outcome<T> = Result<T, Fault>;

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

/// How a mount runs.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// Whom the nodes without an owner of their own belong to.
    pub mounter: Owner,
    /// The memory budget, of which caches and buffers take a quarter.
    pub ram: u64,
    /// Whether programs cannot write.
    pub is_read_only: bool,
    /// Whether accesses are filled up to classes of size.
    pub is_padded: bool,
    /// How long this mount may be silent before another may take its locks.
    pub lock_timeout: Duration,
}

/// A mounted vault, for any number of threads.
///
/// Lock `locks` before a file's `unwritten`, and that before its `ahead` and before `limbo`.
pub struct Live {
    fs: FileSystem,
    layout: Layout,
    settings: Settings,
    /// For each of: bytes that wait to be written, and bytes that were read ahead.
    buffer_budget: u64,
    table: Table,
    /// When the last look at the log began, and the quickest so far.
    freshness: Mutex<(Instant, Duration)>,
    limbo: Mutex<Option<Node>>,
    /// By the wall clock, which also runs while the machine sleeps.
    renewed_at: Mutex<SystemTime>,
    unwritten_blocks: AtomicU64,
    unwritten_memory: AtomicU64,
    reservations: Mutex<ahead::Reservations>,
    large_listing: Mutex<()>,
    tickets: Mutex<append::Tickets>,
    locks: Mutex<locks::Locks>,
    lease: Mutex<lease::LeaseState>,
    burst: Mutex<burst::Burst>,
    burst_began: Condvar,
    has_garbage: AtomicBool,
}

impl Live {
    /// Verifies the vault.
    pub fn new(fs: FileSystem, settings: Settings) -> Result<Self> {
        fs.vault.set_cache_size((settings.ram / 8).max(4 << 20));
        fs.vault.warm_up()?;
        let live = Self {
            layout: fs.layout()?,
            burst: Mutex::new(burst::Burst::new(fs.vault.accesses())),
            burst_began: Condvar::new(),
            fs: fs.with_pad(settings.is_padded),
            settings,
            buffer_budget: (settings.ram / 16).max(4 << 20),
            table: Table::new(),
            freshness: Mutex::new((Instant::now(), Duration::MAX)),
            limbo: Mutex::default(),
            renewed_at: Mutex::new(SystemTime::now()),
            unwritten_blocks: AtomicU64::default(),
            unwritten_memory: AtomicU64::default(),
            reservations: Mutex::default(),
            large_listing: Mutex::default(),
            tickets: Mutex::default(),
            locks: Mutex::default(),
            lease: Mutex::default(),
            has_garbage: AtomicBool::new(true),
        };
        live.refresh()?;
        // Now, so that even on a full vault a file can be locked, and removed while it is open.
        match (!settings.is_read_only).then(|| live.limbo()) {
            Some(Err(Fault::Failed(error))) if error.kind() != ErrorKind::Full => Err(error),
            _ => Ok(live),
        }
    }

    /// The bytes in a block, the blocks in use, and the capacity in blocks.
    pub fn usage(&self) -> Result<(u64, u64, u64)> {
        self.refresh_if_old()?;
        let (used, capacity) = self.fs.vault.usage()?;
        Ok((
            self.layout.block_size,
            capacity.min(used + self.unwritten_blocks.load(Relaxed)),
            capacity,
        ))
    }

    /// Frees what was removed, if anything was.
    pub fn collect_garbage(&self) -> Result<()> {
        match !self.settings.is_read_only && self.has_garbage.swap(false, Relaxed) {
            true => self.fs.sweep().inspect_err(|_| self.has_garbage.store(true, Relaxed)),
            false => Ok(()),
        }
    }

    /// Makes all durable, releases all locks, frees what was open and had no name, fills the last
    /// burst up, and lets the vault rest.
    pub fn close(&self) -> Outcome<()> {
        self.flush_older_than(Duration::ZERO)?;
        self.end_limbo()?;
        self.collect_garbage()?;
        self.pad_now()?;
        Ok(self.fs.vault.rest()?)
    }

    fn refresh(&self) -> Result<()> {
        let start = Instant::now();
        self.fs.vault.refresh()?;
        let mut freshness = self.freshness.lock();
        *freshness = (freshness.0.max(start), freshness.1.min(start.elapsed()));
        Ok(())
    }

    /// Says whether it did.
    fn refresh_if_old(&self) -> Result<bool> {
        let (at, trip) = *self.freshness.lock();
        let is_old = trip < NEAR
            || at.elapsed() > Duration::from_secs(1).min(trip.saturating_mul(FRESH_TRIPS));
        if is_old {
            self.refresh()?;
        }
        Ok(is_old)
    }

    /// Tries until nothing changes under `attempt`.
    fn settle<T>(&self, mut attempt: impl FnMut() -> Attempt<T>) -> Outcome<T> {
        let mut doubts = 0..DOUBTS;
        for number in 0..ATTEMPTS {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Stop::Refused(Refusal::Stale)) if doubts.next().is_some() => {}
                Err(Stop::Refused(refusal)) => return Err(refusal.into()),
                Err(Stop::Failed(error)) => return Err(error.into()),
                Err(Stop::Changed) => {
                    let [chance] = self.fs.vault.entropy().bytes();
                    std::thread::sleep(Duration::from_micros(u64::from(
                        number * u32::from(chance),
                    )));
                }
            }
        }
        Err(Error::other("other machines kept changing these files; try again").into())
    }
}
