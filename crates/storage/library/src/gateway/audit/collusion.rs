//! A reader who colludes with the store, and wants to know whether another has just read a certain block.
//!
//! It reads that block itself, or another one. The store watches and delays the requests, and the reader times
//! its own read. Whatever differs between the two cases would give the answer away.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_audit::{Check, Draw, Findings, Leak, Verdict};
use veilram_crypto::{Entropy, Stream};
use veilram_error::{Error, Result};
use veilram_store::{MemoryStore, Observed, Observer, Operation, Store};
use veilram_vault::{MemoryHeadStore, Settings};

use super::arrays::{BLOCKS, master};
use crate::format::FolderId;
use crate::gateway::budget::Resources;
use crate::gateway::partitions::{Partitions, Site, shape_for};

const SUBJECT: &str = "partitions, with a reader who colludes";
const TIMED_PAIRS: usize = 800;
const STALLED_TRIALS: usize = 16;
/// How long the store holds a probe back once the second reader's has come. A correct gateway passes however
/// short this is.
const STALL: Duration = Duration::from_millis(5);
/// How long the store waits for a probe that a leaky gateway may never make.
const PATIENCE: Duration = Duration::from_secs(5);

/// The store's part: it counts the reads of slots, and can hold the next one back.
#[derive(Default)]
struct Accomplice {
    probes: AtomicU64,
    first_run: Mutex<Option<String>>,
    stalls_next: AtomicBool,
    is_stalling: AtomicBool,
}

impl Observer for Accomplice {
    fn observe(&self, operation: Operation, name: &str, _: u64, _: u64) {
        if operation == Operation::Read && name.contains("/runs/") {
            self.probes.fetch_add(1, SeqCst);
            self.first_run.lock().get_or_insert_with(|| name.into());
            if self.stalls_next.swap(false, SeqCst) {
                self.is_stalling.store(true, SeqCst);
                wait_until(|| !self.is_stalling.load(SeqCst), Duration::MAX);
            }
        }
    }
}

fn wait_until(holds: impl Fn() -> bool, patience: Duration) -> bool {
    let start = Instant::now();
    while !holds() && start.elapsed() < patience {
        std::thread::sleep(Duration::from_micros(200));
    }
    holds()
}

/// The gateway's partitions, with a place for the planted leaks.
struct Subject {
    partitions: Partitions,
    store: Arc<Accomplice>,
    leak: Option<Leak>,
    last_read: Mutex<Option<u32>>,
    under_way: Mutex<Option<u32>>,
}

/// What the two learn of one read.
struct Reading {
    time: Duration,
    /// The object that was probed first, which names a partition.
    first_run: Option<String>,
}

impl Subject {
    fn new(seed: u64, leak: Option<Leak>) -> Result<Self> {
        let accomplice = Arc::new(Accomplice::default());
        let store: Arc<dyn Store> =
            Observed::wrap(Arc::new(MemoryStore::default()), accomplice.clone());
        let master = master(&(store.clone() as _), &Entropy::seeded(seed))?;
        let shape = shape_for(&master, Resources { ram: 1 << 20, cache: 0 })?;
        let site = Site { store, id: FolderId([0; 8]), local: None };
        let mut settings = Settings::seeded(Arc::new(MemoryHeadStore::default()), seed);
        settings.paces_work = site.settings(settings.ram)?.paces_work;
        let partitions = Partitions::build(site, &master, shape, settings, &|_, _| Ok(()))?;
        let (last_read, under_way) = Default::default();
        Ok(Self { partitions, store: accomplice, leak, last_read, under_way })
    }

    fn read(&self, block: u32) -> Result<Reading> {
        self.store.first_run.lock().take();
        let start = Instant::now();
        let is_recent = self.last_read.lock().replace(block) == Some(block);
        let is_joined = || *self.under_way.lock() == Some(block);
        match self.leak {
            Some(Leak::AnsweredFromCache) if is_recent => {}
            Some(Leak::JoinedRead) if is_joined() => {
                wait_until(|| !is_joined(), Duration::MAX);
            }
            _ => {
                *self.under_way.lock() = Some(block);
                let values = self.partitions.read(&[block]);
                self.under_way.lock().take();
                if values?.is_none_or(|values| values[0][0] != block as u8) {
                    return Err(Error::other("the partitions gave a wrong block"));
                }
            }
        }
        Ok(Reading { time: start.elapsed(), first_run: self.store.first_run.lock().take() })
    }

    /// Holds the victim's probe back while the other reads. Returns whether that one made a probe of its own, and
    /// whether it got its answer before the victim.
    fn stall(&self, victims: u32, own: u32) -> Result<(bool, bool)> {
        // No eviction may be due, or the store would hold that back and not the probe.
        self.partitions.with_vault(|vault| vault.rest().and_then(|()| vault.warm_up()))?;
        let store = &self.store;
        store.stalls_next.store(true, SeqCst);
        std::thread::scope(|scope| {
            let victim = scope.spawn(|| self.read(victims));
            wait_until(|| store.is_stalling.load(SeqCst) || victim.is_finished(), Duration::MAX);
            let before = store.probes.load(SeqCst);
            let colluder = scope.spawn(|| self.read(own));
            let has_probed = || store.probes.load(SeqCst) > before;
            wait_until(|| has_probed() || colluder.is_finished(), PATIENCE);
            std::thread::sleep(STALL);
            let outcome = (has_probed(), colluder.is_finished());
            store.stalls_next.store(false, SeqCst);
            store.is_stalling.store(false, SeqCst);
            for thread in [victim, colluder] {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
            }
            Ok(outcome)
        })
    }
}

/// Judges the claim that in each pair that differs, either side is as likely to be the greater.
fn is_fair<T: Ord>(pairs: impl Iterator<Item = [T; 2]>) -> Verdict {
    let differing = pairs.filter(|[same, other]| same != other);
    let draws = differing.map(|[same, other]| Draw { value: u64::from(same < other), range: 2 });
    let zero = Draw { value: 0, range: 2 };
    Verdict::unrelated(&draws.map(|draw| (draw, zero)).collect::<Vec<_>>())
}

pub(super) fn run(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let subject = Subject::new(seed, leak)?;
    let mut random = Stream::seeded(seed);
    let mut trial = |is_same: Option<bool>| {
        let victims = random.below(BLOCKS);
        let other = (victims + 1 + random.below(BLOCKS - 1)) % BLOCKS;
        let is_same = is_same.unwrap_or(random.below(2) == 0);
        (victims, if is_same { victims } else { other })
    };

    // Each pair has both cases in a random order, so that neither the schedule nor a busy machine favours one.
    let mut pairs = Vec::new();
    for _ in 0..TIMED_PAIRS {
        let first = trial(None);
        let mut readings = Vec::new();
        for (victims, own) in [first, trial(Some(first.0 != first.1))] {
            let victim = subject.read(victims)?;
            let colluder = subject.read(own)?;
            readings.push((victims != own, colluder.time, colluder.first_run == victim.first_run));
        }
        readings.sort();
        pairs.push([readings[0], readings[1]]);
    }
    let check = |claim, verdict| Check::new(SUBJECT, claim, verdict);
    let times = is_fair(pairs.iter().map(|pair| pair.map(|(_, time, _)| time)));
    let places = is_fair(pairs.iter().map(|pair| pair.map(|(_, _, is_same_run)| is_same_run)));
    let mut checks = vec![
        check("its read takes as long if another has just read the block", times),
        check("its probe is no likelier to go where the other's went", places),
    ];

    let mut stalled = Vec::new();
    for number in 0..STALLED_TRIALS {
        let (victims, own) = trial(Some(number % 2 == 0));
        stalled.push(subject.stall(victims, own)?);
        if stalled.last() != Some(&(true, false)) {
            break;
        }
    }
    let silent = stalled.iter().filter(|(has_probed, _)| !has_probed).count();
    let early = stalled.iter().filter(|(_, is_early)| *is_early).count();
    checks.extend([
        check(
            "it makes a probe of its own while another's is held back",
            Verdict::never(silent, stalled.len(), "reads without one"),
        ),
        check(
            "its answer waits for the one that is held back",
            Verdict::never(early, stalled.len(), "early answers"),
        ),
    ]);
    Ok(Findings { checks, sights: Vec::new() })
}
