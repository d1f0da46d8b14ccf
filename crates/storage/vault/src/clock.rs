//! The time as the vault sees it. Tests pass in a simulated one, so that time-outs and take-overs
//! follow from a seed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, MutexGuard};

/// How often a thread in a simulation looks whether what it waits for has happened.
const SIMULATED_POLL: Duration = Duration::from_millis(20);

/// A time that passes only while threads sleep.
pub trait SimulatedTime: Send + Sync {
    /// The present time.
    fn now(&self) -> Instant;

    /// Lets the other threads of the simulation run until so much time has passed.
    fn sleep(&self, duration: Duration);
}

/// The source of the time, and the only way in which the vault waits for it.
#[derive(Clone, Default)]
pub enum Clock {
    /// The operating system's monotonic clock.
    #[default]
    System,
    /// A test's clock. It does not go with `Settings::threads`.
    Simulated(Arc<dyn SimulatedTime>),
}

impl Clock {
    /// The present time.
    pub fn now(&self) -> Instant {
        match self {
            Self::System => Instant::now(),
            Self::Simulated(time) => time.now(),
        }
    }

    pub(crate) fn since(&self, earlier: Instant) -> Duration {
        self.now().saturating_duration_since(earlier)
    }

    /// Lets so much time pass.
    pub fn sleep(&self, duration: Duration) {
        match self {
            _ if duration.is_zero() => {}
            Self::System => std::thread::sleep(duration),
            Self::Simulated(time) => time.sleep(duration),
        }
    }

    /// Releases the lock until `signal` is notified or the deadline passes. It may return earlier.
    pub fn wait<T>(
        &self,
        signal: &Condvar,
        guard: &mut MutexGuard<'_, T>,
        deadline: Option<Instant>,
    ) {
        match (self, deadline) {
            (Self::System, Some(deadline)) => drop(signal.wait_until(guard, deadline)),
            (Self::System, None) => signal.wait(guard),
            (Self::Simulated(time), _) => {
                let left = deadline.map_or(Duration::MAX, |end| end.duration_since(time.now()));
                MutexGuard::unlocked(guard, || time.sleep(left.min(SIMULATED_POLL)));
            }
        }
    }
}

impl Clock {
    /// A clock for one thread, which moves only when that thread sleeps.
    pub fn manual() -> Self {
        struct Manual(parking_lot::Mutex<Instant>);

        impl SimulatedTime for Manual {
            fn now(&self) -> Instant {
                *self.0.lock()
            }

            fn sleep(&self, duration: Duration) {
                *self.0.lock() += duration;
            }
        }

        Self::Simulated(Arc::new(Manual(Instant::now().into())))
    }
}
