use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_audit::{Draw, Verdict};
use veilram_crypto::Entropy;
use veilram_error::ErrorKind;
use veilram_store::{BlobStore, MemoryStore, Observed, Observer, Operation, Store};
use veilram_vault::{MemoryHeadStore, Settings};

use super::array::Array;
use super::audit::arrays::{self as audit, BLOCK_SIZE, BLOCKS, BUDGET, MEMORY};
use super::budget::{MemoryBudget, Resources};
use super::pace::LEAST_STEP;
use super::partitions::{Partitions, Site, shape_for};
use super::refresh::{Refresh, Sound};
use super::rounds::Rounds;
use super::shuffle::ArrayBuilder;
use crate::format::FolderId;

fn arrays(store: &Arc<dyn BlobStore>, budget: MemoryBudget, memory: u64, seed: u64) -> [Array; 2] {
    let entropy = Entropy::seeded(seed);
    let master = audit::master(store, &entropy).unwrap();
    ArrayBuilder::new(&master, "work", (budget, memory), &entropy, &|_, _| Ok(())).run().unwrap()
}

/// What lies in each slot, by its content alone.
fn stored(array: &Array) -> Vec<u8> {
    let mut buffer = vec![0; array.slots.sealed_size()];
    let block = |slot| {
        array.slots.read(std::slice::from_ref(&(slot..slot + 1)), &mut buffer).unwrap();
        assert!(buffer[..BLOCK_SIZE] == [buffer[0]; BLOCK_SIZE]);
        buffer[0]
    };
    (0..array.slots.count).map(block).collect()
}

#[test]
fn every_geometry_puts_each_block_at_its_position() {
    for (memory, threads, slots) in
        [(8 << 10, 1, 256), (48 << 10, 2, 300), (300 << 10, 1, 257), (1 << 30, 3, 256)]
    {
        let store: Arc<dyn BlobStore> = Arc::new(MemoryStore::default());
        for array in arrays(&store, MemoryBudget { threads, slots, ..BUDGET }, memory, 1) {
            let stored = stored(&array);
            for (block, &position) in (0..).zip(&array.positions) {
                assert_eq!(
                    u32::from(stored[position as usize]),
                    if block < BLOCKS { block } else { 0 }
                );
            }
        }
        assert_eq!(store.list("work").unwrap(), ["0", "1"]);
    }
}

#[test]
fn the_shuffle_and_the_refresh_give_uniform_orders() {
    let mut shuffled = Vec::new();
    let mut refreshed = Vec::new();
    for seed in 0..100 {
        for mut array in arrays(&(Arc::new(MemoryStore::default()) as _), BUDGET, MEMORY, seed) {
            shuffled.push(stored(&array));
            array.touched.touch(9, &mut veilram_crypto::Stream::seeded(0));
            array.stash = vec![9; BLOCK_SIZE];
            let entropy = &Entropy::seeded(1000 + refreshed.len() as u64);
            let refresh = Refresh {
                folder: "new".into(),
                threads: 2,
                entropy,
                progress: &|_| Ok(()),
                sampler: &Sound,
            };
            refreshed.push(stored(&refresh.run(array).unwrap()));
        }
    }
    for orders in [shuffled, refreshed] {
        let is_uniform = |value: &dyn Fn(&[u8]) -> u8| {
            let draws = orders.iter().map(|order| Draw { value: value(order).into(), range: 256 });
            Verdict::uniform(&draws.collect::<Vec<_>>()).passed
        };
        for at in 0..256 {
            assert!(is_uniform(&|order| order[at]));
            assert!(is_uniform(&|order| order[at].wrapping_sub(order[(at + 1) % 256])));
            assert!(is_uniform(
                &|order| order.iter().position(|&block| block == at as u8).unwrap() as u8
            ));
        }
    }
}

/// Holds up the first read after it is armed.
#[derive(Default)]
struct Stall {
    is_armed: AtomicBool,
    reads: AtomicUsize,
}

impl Observer for Stall {
    fn observe(&self, operation: Operation, _: &str, _: u64, _: u64) {
        if operation == Operation::Read
            && self.is_armed.load(SeqCst)
            && self.reads.fetch_add(1, SeqCst) == 0
        {
            while self.is_armed.load(SeqCst) {
                std::thread::yield_now();
            }
        }
    }
}

#[test]
fn a_stalled_or_spoilt_slot_affects_later_reads_of_any_block() {
    for (second, is_spoilt) in [(5, false), (6, false), (5, true), (6, true)] {
        let stall = Arc::new(Stall::default());
        let memory = Arc::new(MemoryStore::default());
        let arrays =
            arrays(&(Observed::wrap(memory.clone(), stall.clone()) as _), BUDGET, 1 << 30, 2);
        let name = arrays[0].slots.name(arrays[0].positions[5].into());
        let rounds = Rounds::new(arrays, "work".into(), BUDGET, Entropy::seeded(3));
        let read = |block| {
            rounds.read(block, &mut Vec::new()).map(|block| block.unwrap()[0]).map_err(|e| e.kind())
        };
        let await_reads = |count| while stall.reads.load(SeqCst) < count {};
        stall.is_armed.store(true, SeqCst);
        let found = std::thread::scope(|scope| {
            let first = scope.spawn(|| read(5));
            await_reads(1);
            let later = scope.spawn(|| read(second));
            await_reads(2);
            std::thread::sleep(Duration::from_millis(100));
            let was_early = later.is_finished();
            if is_spoilt {
                memory.delete(&name).unwrap();
            }
            stall.is_armed.store(false, SeqCst);
            assert!(!was_early);
            [first, later].map(|reader| reader.join().unwrap())
        });
        let expected =
            if is_spoilt { [Err(ErrorKind::Tampered); 2] } else { [Ok(5), Ok(second as u8)] };
        assert_eq!((found, rounds.loss().is_some()), (expected, is_spoilt));
        assert_eq!(read(5), Ok(5));
    }
}

#[test]
fn a_refresh_that_a_stop_cuts_short_is_no_loss() {
    let stall = Arc::new(Stall::default());
    let store: Arc<dyn BlobStore> = Observed::wrap(Arc::new(MemoryStore::default()), stall.clone());
    let arrays = arrays(&store, BUDGET, 1 << 30, 2);
    let rounds = Rounds::new(arrays, "work".into(), BUDGET, Entropy::seeded(3));
    (0..BUDGET.round_reads).for_each(|_| assert!(rounds.read(1, &mut vec![]).unwrap().is_some()));
    stall.is_armed.store(true, SeqCst);
    std::thread::scope(|scope| {
        scope.spawn(|| rounds.keep_fresh(&Sound));
        while stall.reads.load(SeqCst) == 0 {}
        scope.spawn(|| rounds.close());
        rounds.rest();
        stall.is_armed.store(false, SeqCst);
    });
    assert!(rounds.loss().is_none());
}

#[test]
fn an_array_that_is_replayed_from_before_its_refresh_is_refused() {
    let memory = Arc::new(MemoryStore::default());
    let rounds = Rounds::new(
        arrays(&(memory.clone() as _), BUDGET, 1 << 30, 4),
        "work".into(),
        BUDGET,
        Entropy::seeded(5),
    );
    let before = memory.snapshot();
    let read = || rounds.read(1, &mut Vec::new()).map(|block| block.map(|block| block[0]));
    let outcome = std::thread::scope(|scope| {
        scope.spawn(|| rounds.keep_fresh(&Sound));
        // After three rounds the serving array lies where the first one did.
        let right =
            (0..3 * BUDGET.round_reads).all(|_| (read().ok(), rounds.rest()).0 == Some(Some(1)));
        memory.restore(before);
        let replayed = read().map_err(|error| error.kind());
        rounds.close();
        (right, replayed)
    });
    assert_eq!(outcome, (true, Err(ErrorKind::Tampered)));
}

/// Times the gateway's work between an answer of the store and the next thing that can be seen.
#[derive(Default)]
struct Stopwatch {
    start: Mutex<Option<Instant>>,
    stretches: Mutex<Vec<Duration>>,
}

impl Stopwatch {
    fn stop(&self) {
        self.stretches.lock().extend(self.start.lock().take().map(|start| start.elapsed()));
    }

    /// Returns the stretches of one read.
    fn time(&self, read: impl FnOnce()) -> Vec<Duration> {
        self.stretches.lock().clear();
        self.note_answer();
        read();
        self.stop();
        self.stretches.lock().clone()
    }
}

impl Observer for Stopwatch {
    fn observe(&self, operation: Operation, _: &str, _: u64, _: u64) {
        if operation != Operation::Sync {
            self.stop();
        }
    }

    fn note_answer(&self) {
        *self.start.lock() = Some(Instant::now());
    }
}

#[test]
fn no_request_or_answer_of_a_read_comes_sooner_than_a_step() {
    let watch = Arc::new(Stopwatch::default());
    let store: Arc<dyn Store> = Observed::wrap(Arc::new(MemoryStore::default()), watch.clone());
    let arrays = arrays(&(store.clone() as _), BUDGET, 1 << 30, 2);
    let rounds = Rounds::new(arrays, "arrays".into(), BUDGET, Entropy::seeded(3));
    let master = audit::master(&(store.clone() as _), &Entropy::seeded(4)).unwrap();
    let shape = shape_for(&master, Resources { ram: 1 << 20, cache: 0 }).unwrap();
    let settings = Settings::seeded(Arc::new(MemoryHeadStore::default()), 5);
    let site = Site { store, id: FolderId([0; 8]), local: None };
    let partitions = Partitions::build(site, &master, shape, settings, &|_, _| Ok(())).unwrap();
    for _ in 0..4 {
        let of_arrays = watch.time(|| assert!(rounds.read(7, &mut vec![]).unwrap().is_some()));
        let of_partitions = watch.time(|| assert!(partitions.read(&[7]).unwrap().is_some()));
        // The partitions register, probe, post the result and answer.
        assert!(of_arrays.len() == 2 && of_partitions.len() >= 4);
        let stretches = [of_arrays, of_partitions].concat();
        assert!(stretches.iter().all(|&stretch| stretch >= LEAST_STEP), "{stretches:?}");
    }
}
