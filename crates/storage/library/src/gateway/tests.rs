use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_audit::{Draw, Verdict};
use veilram_crypto::Entropy;
use veilram_error::ErrorKind;
use veilram_store::{BlobStore, MemoryStore, Observed, Observer, Operation, Store};
use veilram_system::pace::LEAST_STEP;

use super::array::Array;
use super::audit::arrays::{self as audit, BLOCK_SIZE, BLOCKS, BUDGET, MEMORY};
use super::budget::{MemoryBudget, Resources};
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

/// Notes when the store is asked for slots.
#[derive(Default)]
struct Probes(Mutex<Vec<Instant>>);

impl Observer for Probes {
    fn observe(&self, operation: Operation, _: &str, _: u64, _: u64) {
        self.0.lock().extend((operation == Operation::Read).then(Instant::now));
    }
}

impl Probes {
    /// Returns the steps that a read takes before its probes, and after them.
    fn steps_around(&self, read: impl FnOnce()) -> [u32; 2] {
        self.0.lock().clear();
        let start = Instant::now();
        read();
        let probed = self.0.lock()[0];
        [probed - start, probed.elapsed()].map(|time| time.div_duration_f64(LEAST_STEP) as u32)
    }
}

#[test]
fn no_probe_or_answer_of_a_read_comes_before_its_steps_are_over() {
    let probes = Arc::new(Probes::default());
    let store: Arc<dyn Store> = Observed::wrap(Arc::new(MemoryStore::default()), probes.clone());
    let arrays = arrays(&(store.clone() as _), BUDGET, 1 << 30, 2);
    let rounds = Rounds::new(arrays, "arrays".into(), BUDGET, Entropy::seeded(3));
    for _ in 0..BUDGET.round_reads / 2 {
        let steps = probes.steps_around(|| assert!(rounds.read(7, &mut vec![]).unwrap().is_some()));
        assert!(steps[0] >= 1 && steps[1] >= 1, "{steps:?}");
    }

    let master = audit::master(&(store.clone() as _), &Entropy::seeded(4)).unwrap();
    let shape = shape_for(&master, Resources { ram: 1 << 20, cache: 0 }).unwrap();
    let site = Site { store, id: FolderId([0; 8]), local: None };
    // An eviction reads slots too, so it must not start beside the read.
    let mut settings = site.settings(1 << 20).unwrap();
    settings.threads = false;
    let partitions = Partitions::build(site, &master, shape, settings, &|_, _| Ok(())).unwrap();
    let read = || assert!(partitions.read(&[7]).unwrap().is_some());
    read();
    for _ in 0..3 {
        // It registers and chooses. Then it opens the slots, reads a cell, works out the result and applies it.
        let steps = probes.steps_around(read);
        assert!(steps[0] >= 2 && steps[1] >= 4, "{steps:?}");
    }
}
