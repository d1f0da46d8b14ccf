//! Simulated time. Only one thread runs at any moment, and it is always the one whose sleep ends
//! first, so a run with any number of threads follows from its seed.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use veilram_vault::SimulatedTime;

/// A test that is still running after this much simulated time waits for something in vain.
const LIMIT: Duration = Duration::from_secs(3600);

pub struct Time {
    origin: Instant,
    queue: Mutex<Queue>,
    switched: Condvar,
}

#[derive(Default)]
struct Queue {
    now: Duration,
    /// When each sleep ends, and its number.
    sleeps: BTreeSet<(Duration, u64)>,
    sleeps_begun: u64,
    /// The sleep that ended last. Its thread is the one that runs.
    ended: u64,
}

impl Queue {
    fn add_sleep(&mut self, duration: Duration) -> u64 {
        self.sleeps_begun += 1;
        self.sleeps.insert((self.now + duration, self.sleeps_begun));
        self.sleeps_begun
    }

    fn end_next_sleep(&mut self) {
        if let Some(next) = self.sleeps.pop_first() {
            (self.now, self.ended) = next;
        }
    }
}

/// Lets the next thread run when this one ends, even by a panic.
struct HandOver<'a>(&'a Time);

impl Drop for HandOver<'_> {
    fn drop(&mut self) {
        self.0.queue.lock().end_next_sleep();
        self.0.switched.notify_all();
    }
}

impl Default for Time {
    fn default() -> Self {
        Self { origin: Instant::now(), queue: Mutex::default(), switched: Condvar::new() }
    }
}

impl Time {
    pub fn elapsed(&self) -> Duration {
        self.queue.lock().now
    }

    /// Runs `body` on so many threads, and waits for them.
    pub fn run_threads(&self, count: usize, body: impl Fn() + Sync) {
        let mut queue = self.queue.lock();
        let sleeps: Vec<_> = (0..count).map(|_| queue.add_sleep(Duration::ZERO)).collect();
        queue.end_next_sleep();
        drop(queue);
        std::thread::scope(|scope| {
            for sleep in &sleeps {
                scope.spawn(|| {
                    self.wait_for(&mut self.queue.lock(), *sleep);
                    let _hand_over = HandOver(self);
                    body();
                });
            }
        });
    }

    fn wait_for(&self, queue: &mut MutexGuard<'_, Queue>, sleep: u64) {
        self.switched.wait_while(queue, |queue| queue.ended != sleep);
    }
}

impl SimulatedTime for Time {
    fn now(&self) -> Instant {
        self.origin + self.elapsed()
    }

    fn sleep(&self, duration: Duration) {
        let mut queue = self.queue.lock();
        assert!(queue.now < LIMIT, "the simulation makes no progress");
        let sleep = queue.add_sleep(duration.max(Duration::from_micros(1)));
        queue.end_next_sleep();
        if queue.ended != sleep {
            self.switched.notify_all();
            self.wait_for(&mut queue, sleep);
        }
    }
}
