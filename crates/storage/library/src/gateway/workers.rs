//! The worker threads of a shuffle or a refresh.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use veilram_error::{Error, Result};

/// The workers give way to the threads that answer readers.
#[cfg(target_os = "linux")]
const NICENESS: i32 = 10;

/// Does `work` for the numbers below `count`. Each thread keeps one `S`, and after an error no more
/// work starts.
///
/// The numbers start in their order, so the work for one may wait for that of a smaller one. A pool
/// that steals work, such as rayon's, could deadlock on that.
pub(super) fn for_each_in_order<S: Default>(
    threads: usize,
    count: u64,
    work: impl Fn(u64, &mut S) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicU64::new(0);
    let worker = || {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let mut state = S::default();
        let mut numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&number| number < count);
        numbers
            .try_for_each(|number| work(number, &mut state))
            .inspect_err(|_| next.store(count, Relaxed))
    };
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, worker);
        let started: Result<Vec<_>, _> = (0..threads).map(start).collect();
        let started = started.map_err(|cause| {
            next.store(count, Relaxed);
            Error::io("cannot start a thread", cause)
        });
        started?.into_iter().try_for_each(|thread| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}
