//! The threads of a shuffle or a refresh.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use veilram_error::{Error, Result};

/// They give way to the threads that answer readers.
const NICENESS: i32 = 10;

/// Does `work` for the numbers below `count`, which start in order. Each thread keeps one `S`.
/// After an error no more work starts.
pub(super) fn share_out<S: Default>(
    threads: usize,
    count: u64,
    work: impl Fn(u64, &mut S) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicU64::new(0);
    let labour = || {
        #[cfg(target_os = "linux")]
        let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICENESS);
        let mut kept = S::default();
        let mut numbers = std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&number| number < count);
        numbers
            .try_for_each(|number| work(number, &mut kept))
            .inspect_err(|_| next.store(count, Relaxed))
    };
    std::thread::scope(|scope| {
        let start = |_| std::thread::Builder::new().spawn_scoped(scope, labour);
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
