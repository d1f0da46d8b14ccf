//! The dummy that belongs to each query number.
//!
//! Query j of a run's life draws a uniform bucket, just as a record's label does, and takes the
//! next slot of that bucket's secret order. So the dummy is a function of the run and the query
//! number, and nothing about dummies has to be stored.

use veilram_crypto::{Key, Stream};

use super::spec::{RunSpec, Slice};

/// The secret order of the slots in each bucket of a run. Dummies take slots from the front of that
/// order, and records from the back.
pub(super) struct SlotOrder {
    key: Key,
    bucket_bits: u32,
    bucket_slots: u32,
}

impl SlotOrder {
    pub fn new(key: Key, spec: &RunSpec) -> Self {
        Self { key, bucket_bits: spec.bucket_bits, bucket_slots: spec.bucket_slots() as u32 }
    }

    pub fn first_slots(&self, bucket: u64, count: u32) -> Vec<u32> {
        Stream::new(&self.key, bucket).permutation(self.bucket_slots, count)
    }
}

/// Slots are worked out ahead in growing windows, to share the cost of each bucket's order.
const MAX_WINDOW: usize = 16 << 10;

pub(super) struct Dummies {
    key: Key,
    buckets: Stream,
    /// How many dummies each bucket has given, up to the window's end.
    taken: Vec<u32>,
    window_start: u64,
    window: Vec<u32>,
}

impl Dummies {
    pub fn new(key: &Key) -> Self {
        Self {
            key: key.clone(),
            buckets: Stream::new(key, 0),
            taken: Vec::new(),
            window_start: 0,
            window: Vec::new(),
        }
    }

    /// `first` counts from the run's first query.
    pub fn slots(&mut self, order: &SlotOrder, first: u64, count: usize) -> Vec<u32> {
        // The stream cannot go back, so it starts again. Only a take-over asks for earlier queries.
        if first < self.window_start {
            *self = Self::new(&self.key);
        }
        (first..first + count as u64)
            .map(|query| {
                if query >= self.window_start + self.window.len() as u64 {
                    self.refill(order, query, count);
                }
                self.window[(query - self.window_start) as usize]
            })
            .collect()
    }

    fn draw(&mut self, order: &SlotOrder) -> (u64, u32) {
        let bucket = Slice::of(u64::from(self.buckets.word()) << 32, order.bucket_bits);
        let taken = &mut self.taken[bucket as usize];
        *taken += 1;
        (bucket, *taken - 1)
    }

    fn refill(&mut self, order: &SlotOrder, start: u64, at_least: usize) {
        self.taken.resize(1 << order.bucket_bits, 0);
        for _ in self.window_start + self.window.len() as u64..start {
            self.draw(order);
        }
        let length = (self.window.len() * 4).clamp(16, MAX_WINDOW).max(at_least);
        let mut draws: Vec<_> = (0..length).map(|at| (self.draw(order), at)).collect();
        draws.sort_unstable();
        self.window_start = start;
        self.window.resize(length, 0);
        for same_bucket in draws.chunk_by(|a, b| a.0.0 == b.0.0) {
            let bucket = same_bucket[0].0.0;
            let slots = order.first_slots(bucket, self.taken[bucket as usize]);
            for &((_, rank), at) in same_bucket {
                // Ranks wrap only past the run's life, or in an overflow (see `PROBE_BITS`).
                let slot = slots[rank as usize % slots.len()];
                self.window[at] = bucket as u32 * order.bucket_slots + slot;
            }
        }
    }
}
