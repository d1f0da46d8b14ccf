//! Hiding how long the gateway's own work on a read takes.
//!
//! That work is the same for every block, but a block that was just read is still in the processor's caches, and
//! a few hundred timed reads show the difference. So each stretch of it is filled up to a whole number of steps.
//! A stretch starts when the store has answered, or the store could move its end to the edge of a step.

use std::cell::Cell;
use std::time::{Duration, Instant};

use veilram_store::{Observer, Operation};

pub(super) const LEAST_STEP: Duration = Duration::from_micros(100);

/// The work between two things that the store or a reader can see.
#[derive(Clone, Copy)]
pub(super) struct Stretch {
    start: Instant,
    step: Duration,
}

impl Stretch {
    /// Starts work on so many bytes of blocks, each of which lengthens the step by a nanosecond.
    pub fn start(bytes: usize) -> Self {
        Self { start: Instant::now(), step: LEAST_STEP + Duration::from_nanos(bytes as u64) }
    }

    /// Waits for the end of the current step.
    pub fn finish(self) {
        let spent = self.start.elapsed().as_nanos() % self.step.as_nanos();
        std::thread::sleep(self.step - Duration::from_nanos(spent as u64));
    }
}

thread_local! {
    /// The bytes that this thread is reading under [`paced`].
    static BYTES: Cell<Option<usize>> = const { Cell::new(None) };
    static STRETCH: Cell<Option<Stretch>> = const { Cell::new(None) };
}

/// Runs a read of so many bytes from a store that a [`Pacer`] observes.
pub(super) fn paced<T>(bytes: usize, read: impl FnOnce() -> T) -> T {
    BYTES.set(Some(bytes));
    STRETCH.set(Some(Stretch::start(bytes)));
    let outcome = read();
    BYTES.set(None);
    STRETCH.take().into_iter().for_each(Stretch::finish);
    outcome
}

/// Holds back the requests that are made under [`paced`]. Evictions have threads of their own, and pass freely.
pub(super) struct Pacer;

impl Observer for Pacer {
    fn observe(&self, operation: Operation, _: &str, _: u64, _: u64) {
        // A sync follows its append at once.
        if let Some(stretch) = STRETCH.take().filter(|_| operation != Operation::Sync) {
            stretch.finish();
        }
    }

    fn note_answer(&self) {
        STRETCH.set(BYTES.get().map(Stretch::start));
    }
}
