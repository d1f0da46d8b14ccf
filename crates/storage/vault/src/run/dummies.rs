//! The dummy that belongs to each query number.
//!
//! Query j of a run's life draws a uniform bucket, just as a record's label does, and takes the
//! next slot of that bucket's secret order. So the dummy is a function of the run and the query
//! number, and nothing about dummies has to be stored.

use veilram_crypto::{Key, Stream};

use super::{Run, Slice};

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
    pub fn slots(&mut self, run: &Run, first: u64, count: usize) -> Vec<u32> {
        // Only a take-over goes back.
        if first < self.window_start {
            *self = Self::new(&self.key);
        }
        (first..first + count as u64)
            .map(|query| {
                if query >= self.window_start + self.window.len() as u64 {
                    self.refill(run, query, count);
                }
                self.window[(query - self.window_start) as usize]
            })
            .collect()
    }

    fn draw(&mut self, run: &Run) -> (u64, u32) {
        let bucket = Slice::of(u64::from(self.buckets.word()) << 32, run.spec.bucket_bits);
        let taken = &mut self.taken[bucket as usize];
        *taken += 1;
        (bucket, *taken - 1)
    }

    fn refill(&mut self, run: &Run, start: u64, at_least: usize) {
        self.taken.resize(run.spec.buckets() as usize, 0);
        for _ in self.window_start + self.window.len() as u64..start {
            self.draw(run);
        }
        let length = (self.window.len() * 4).clamp(16, MAX_WINDOW).max(at_least);
        let mut draws: Vec<_> = (0..length).map(|at| (self.draw(run), at)).collect();
        draws.sort_unstable();
        self.window_start = start;
        self.window.resize(length, 0);
        for same_bucket in draws.chunk_by(|a, b| a.0.0 == b.0.0) {
            let bucket = same_bucket[0].0.0;
            let order = run.order(bucket, self.taken[bucket as usize]);
            for &((_, rank), at) in same_bucket {
                // Ranks wrap only past the run's life, or in an overflow (see `PROBE_BITS`).
                let slot = order[rank as usize % order.len()];
                self.window[at] = (bucket * run.spec.bucket_slots()) as u32 + slot;
            }
        }
    }
}
