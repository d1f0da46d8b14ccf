//! Hiding how long a piece of work takes.
//!
//! The work on a block is the same for every block, but one that was just read is still in the processor's caches,
//! and a few hundred timed reads show the difference. So each stretch of such work is filled up to a whole number
//! of steps. A stretch must not wait for the store or for another read, or those could move its end to the edge of
//! a step. And no other thread may see its outcome before it ends.

use std::time::{Duration, Instant};

/// The length of a step, apart from the blocks' bytes.
pub const LEAST_STEP: Duration = Duration::from_micros(100);

/// When this is dropped, it waits for the end of the current step.
#[must_use]
pub struct Stretch {
    start: Instant,
    step: Duration,
}

impl Stretch {
    /// Starts work on so many bytes of blocks, each of which lengthens the step by a nanosecond.
    pub fn start(bytes: usize) -> Self {
        Self { start: Instant::now(), step: LEAST_STEP + Duration::from_nanos(bytes as u64) }
    }
}

impl Drop for Stretch {
    fn drop(&mut self) {
        let spent = self.start.elapsed().as_nanos() % self.step.as_nanos();
        std::thread::sleep(self.step - Duration::from_nanos(spent as u64));
    }
}
