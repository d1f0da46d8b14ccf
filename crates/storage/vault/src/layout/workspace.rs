//! What a merge step works with: threads with their buffers, and somewhere to write.

use std::panic::resume_unwind;
use std::sync::OnceLock;

use parking_lot::Mutex;
use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};
use veilram_error::{Error, Result};
use veilram_shuffle::{Piece, Scratch};

use crate::context::{Context, Mode};
use crate::format::Object;
use crate::names::ShuffleName;
use crate::server::VaultServer;

/// The memory and the threads of a step, which are kept from one step to the next.
pub(crate) struct Workspace {
    /// Holds the records that a step has read and not yet written.
    pub arena: Vec<u8>,
    pub workers: WorkerPool,
}

impl Workspace {
    pub fn new(context: &Context) -> Self {
        Self { arena: Vec::new(), workers: WorkerPool::new(context) }
    }
}

/// Takes what a step writes, and hears of what it reads.
pub(crate) trait Sink: Sync {
    /// Stores an object. One that is `long_lived` should start for the disk at once.
    fn write(&self, object: Object, bytes: &[u8], long_lived: bool) -> Result<()>;
    fn note_read(&self, bytes: u64);
}

/// The sink of a caller that only reads.
pub(crate) struct ReadOnly;

impl Sink for ReadOnly {
    fn write(&self, object: Object, _: &[u8], _: bool) -> Result<()> {
        Err(Error::other(format!("{object} may not be written here")))
    }

    fn note_read(&self, _: u64) {}
}

/// The room for one shuffle's cells.
pub(crate) struct Cells<'a> {
    pub server: &'a dyn VaultServer,
    pub name: ShuffleName,
    pub sink: &'a dyn Sink,
}

impl Scratch for Cells<'_> {
    fn put(&self, piece: Piece, bytes: &[u8]) -> Result<()> {
        self.sink.write(Object::cells(self.name, piece), bytes, false)
    }

    fn get(&self, piece: Piece, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.server.stream(Object::cells(self.name, piece), offset, buffer)?;
        self.sink.note_read(buffer.len() as u64);
        Ok(())
    }
}

/// The threads among which a step shares out its reads and writes, each with its own buffer.
pub(crate) struct WorkerPool {
    buffers: Vec<Mutex<Vec<u8>>>,
    /// The threads start at their first use, since most commands make no step.
    threads: OnceLock<Result<ThreadPool>>,
}

impl WorkerPool {
    pub fn new(context: &Context) -> Self {
        let count = match context.mode {
            _ if !context.settings.threads => 1,
            Mode::Exclusive => std::thread::available_parallelism().map_or(1, usize::from).min(4),
            // These mostly wait for the network.
            Mode::Shared(_) => 8,
        };
        Self { buffers: (0..count).map(|_| Mutex::default()).collect(), threads: OnceLock::new() }
    }

    /// Performs tasks `0..count`, and returns their results in no particular order.
    pub fn run<T: Send>(
        &self,
        count: u64,
        task: impl Fn(u64, &mut Vec<u8>) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        if self.buffers.len() == 1 || count < 2 {
            let buffer = &mut *self.buffers[0].lock();
            return (0..count).map(|number| task(number, buffer)).collect();
        }
        let threads = self.threads.get_or_init(|| {
            let builder = ThreadPoolBuilder::new().thread_name(|_| "veilram-worker".into());
            (builder.num_threads(self.buffers.len()).build()).map_err(|cause| {
                Error::other(format!("cannot start a thread: {cause}")).with_source(cause)
            })
        });
        let with_own_buffer = |number| {
            let thread = rayon::current_thread_index().unwrap_or_default();
            task(number, &mut self.buffers[thread].lock())
        };
        // The bridge hands the tasks out one at a time and in order, so reads stay sequential.
        let threads = threads.as_ref().map_err(Error::clone)?;
        let run_all =
            || threads.install(|| (0..count).par_bridge().map(&with_own_buffer).collect());
        if rayon::current_thread_index().is_none() {
            return run_all();
        }
        // A thread of the caller's own pool would take on that pool's jobs while it waits, and one of
        // those could ask for a lock of the vault that this thread holds.
        std::thread::scope(|scope| {
            scope.spawn(run_all).join().unwrap_or_else(|panic| resume_unwind(panic))
        })
    }
}

/// Returns an empty vector for up to `count` items, whose memory goes back to the system when it is dropped.
///
/// The C library maps a block of over 32 MiB by itself, and what is never touched of it costs nothing. Once
/// it has freed a smaller one, it keeps up to twice that size in each thread's heap for good.
pub(crate) fn large_vec<T>(count: usize) -> Vec<T> {
    const ALWAYS_MAPPED: usize = 33 << 20;
    const SMALL: usize = 1 << 20;
    let is_small = count * size_of::<T>() < SMALL;
    Vec::with_capacity(if is_small { count } else { count.max(ALWAYS_MAPPED / size_of::<T>()) })
}

/// Returns `size` bytes of `buffer`, with any content, starting on a cache line.
pub(crate) fn sized(buffer: &mut Vec<u8>, size: usize) -> &mut [u8] {
    const LINE: usize = 64;
    if buffer.len() < size + LINE {
        // Fresh zeroed memory costs nothing until it is touched, unlike a resize.
        *buffer = Vec::new();
        *buffer = vec![0; size + LINE];
    }
    let skip = buffer.as_ptr().addr().wrapping_neg() % LINE;
    &mut buffer[skip..][..size]
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use super::*;

    #[test]
    fn a_caller_in_a_pool_of_its_own_takes_on_no_other_job_meanwhile() {
        let workers = WorkerPool {
            buffers: vec![Mutex::default(), Mutex::default()],
            threads: OnceLock::new(),
        };
        let has_run = Arc::new(AtomicBool::default());
        ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(|| {
            let other_job = has_run.clone();
            rayon::spawn(move || other_job.store(true, SeqCst));
            let pause = |_, _: &mut Vec<u8>| {
                std::thread::sleep(std::time::Duration::from_millis(5));
                Ok(())
            };
            assert_eq!(workers.run(4, pause).unwrap().len(), 4);
            assert!(!has_run.load(SeqCst));
        });
    }
}
