//! A fair lock on a folder, made of two locks that the kernel drops when their process dies.
//!
//! A process first takes the queue's lock, then the main lock, and then releases the queue's. So
//! the holder sees from the queue's lock that somebody waits, and cannot jump the queue when it
//! comes back.

use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use veilram_error::{Error, ErrorKind, Remedy, Result};

use super::file_lock::FileLock;
use crate::StoreLock;

const POLL: Duration = Duration::from_millis(3);

pub(crate) struct FairLock {
    _held: FileLock,
    queue: FileLock,
}

impl FairLock {
    pub(crate) fn acquire(root: &Path, timeout: Duration) -> Result<Self> {
        let failed = |cause| Error::io(format_args!("cannot lock {}", root.display()), cause);
        // Of all the parts of the locks, the one on the store's own folder must not be left out.
        std::fs::File::open(root).map_err(failed)?;
        let held = FileLock::open(root, root.join("lock/turn.lock")).map_err(failed)?;
        let queue = FileLock::open(&root.join("lock/queue"), root.join("lock/queue.lock"));
        let queue = queue.map_err(failed)?;
        for lock in [&queue, &held] {
            if !wait_for(lock, &queue, timeout).map_err(failed)? {
                let message = format!(
                    "another process holds {}, on this machine or another, and has been silent \
                     for {timeout:?}; resume or end it",
                    root.display()
                );
                return Err(
                    Error::new(ErrorKind::Unreachable, message).with_remedy(Remedy::RaiseTimeout)
                );
            }
        }
        queue.unlock();
        Ok(Self { _held: held, queue })
    }
}

/// Waits for `lock`, and says whether it got it. The holder shows that it is alive by touching the
/// queue's lock, so this gives up once that has been untouched for `timeout`.
fn wait_for(lock: &FileLock, queue: &FileLock, timeout: Duration) -> io::Result<bool> {
    let mut last_heartbeat = None;
    let mut heard_at = Instant::now();
    while !lock.try_exclusive()? {
        std::thread::sleep(POLL);
        let heartbeat = Some(queue.touched());
        if heartbeat != last_heartbeat {
            last_heartbeat = heartbeat;
            heard_at = Instant::now();
        } else if heard_at.elapsed() > timeout {
            return Ok(false);
        }
    }
    Ok(true)
}

impl StoreLock for FairLock {
    fn is_wanted(&self) -> bool {
        if self.queue.try_exclusive().unwrap_or(false) {
            self.queue.unlock();
            return false;
        }
        self.queue.touch();
        true
    }
}
