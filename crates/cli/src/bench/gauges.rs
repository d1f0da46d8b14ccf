//! What a benchmark measures beside time and traffic: room on disk.

use std::collections::HashMap;
use std::sync::mpsc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_store::{Observer, Operation};

/// A file takes whole pages of the disk.
const PAGE: u64 = 4096;
const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);

/// Follows every write and deletion, so it misses no peak as sampling would.
#[derive(Default)]
pub struct StorageGauge(Mutex<Stored>);

#[derive(Default)]
struct Stored {
    sizes: HashMap<String, u64>,
    now: u64,
    peak: u64,
}

impl StorageGauge {
    pub fn peak(&self) -> u64 {
        self.0.lock().peak
    }
}

impl Observer for StorageGauge {
    fn observe(&self, operation: Operation, name: &str, offset: u64, length: u64) {
        if operation == Operation::Write {
            let mut stored = self.0.lock();
            let size = (offset + length).next_multiple_of(PAGE);
            stored.now =
                stored.now + size - stored.sizes.insert(name.to_owned(), size).unwrap_or(0);
            stored.peak = stored.peak.max(stored.now);
        } else if operation == Operation::Delete {
            let mut stored = self.0.lock();
            let folder = format!("{name}/");
            let gone =
                stored.sizes.extract_if(|other, _| other == name || other.starts_with(&folder));
            let freed: u64 = gone.map(|(_, size)| size).sum();
            stored.now -= freed;
        }
    }
}

/// Runs `work`, and also returns the most that `sample` gave meanwhile.
pub fn with_peak<T>(sample: impl Fn() -> u64 + Sync, work: impl FnOnce() -> T) -> (T, u64) {
    let (done, is_done) = mpsc::channel::<()>();
    let sample = &sample;
    std::thread::scope(|scope| {
        let sampler = scope.spawn(move || {
            let mut peak = 0;
            while is_done.recv_timeout(SAMPLE_INTERVAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                peak = peak.max(sample());
            }
            peak.max(sample())
        });
        let value = work();
        drop(done);
        (value, sampler.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
}
