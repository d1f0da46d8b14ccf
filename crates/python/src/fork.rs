//! Bringing the native part to rest for the moment of a fork.
//!
//! A child gets copies of all open files, and none of the threads. So it would share the lock on a
//! vault's folder, and keep it after the parent's death. And `parking_lot`, whose list of waiting
//! threads is global, would go on listing the parent's, in memory that the child's new threads
//! reuse; those could then wait for ever. So a fork waits until no call is working, and has every
//! vault stop its threads and give up its lock.
//!
//! This module waits by polling atomics, since these are the only state that a fork cannot spoil.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use pyo3::prelude::*;
use veilram::Vault;

const POLL: Duration = Duration::from_millis(1);

static WORKING_CALLS: AtomicUsize = AtomicUsize::new(0);
static PENDING_FORKS: AtomicUsize = AtomicUsize::new(0);
/// Locked only by a working call or under the interpreter's lock, and so never during a fork.
static VAULTS: Mutex<Vec<Weak<Vault>>> = Mutex::new(Vec::new());

fn vaults() -> MutexGuard<'static, Vec<Weak<Vault>>> {
    VAULTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Counts a call as working until it is dropped.
struct WorkingCall;

impl WorkingCall {
    fn begin() -> Self {
        loop {
            WORKING_CALLS.fetch_add(1, SeqCst);
            let call = Self;
            if PENDING_FORKS.load(SeqCst) == 0 {
                return call;
            }
            drop(call);
            wait_until_zero(&PENDING_FORKS);
        }
    }
}

impl Drop for WorkingCall {
    fn drop(&mut self) {
        WORKING_CALLS.fetch_sub(1, SeqCst);
    }
}

fn wait_until_zero(count: &AtomicUsize) {
    while count.load(SeqCst) > 0 {
        std::thread::sleep(POLL);
    }
}

/// Runs `work`, while no fork can happen.
pub fn hold_off<T>(work: impl FnOnce() -> T) -> T {
    let _call = WorkingCall::begin();
    work()
}

/// Has `vault` paused before every fork. The caller is inside [`hold_off`].
pub fn register(vault: &Arc<Vault>) {
    let mut vaults = vaults();
    vaults.retain(|vault| vault.strong_count() > 0);
    vaults.push(Arc::downgrade(vault));
}

#[pyfunction]
pub fn before_fork(py: Python) {
    PENDING_FORKS.fetch_add(1, SeqCst);
    py.detach(|| wait_until_zero(&WORKING_CALLS));
    let open: Vec<_> = vaults().iter().filter_map(Weak::upgrade).collect();
    py.detach(|| {
        for vault in open {
            // Every change is durable already, and the vault's next use meets the cause again.
            let _ = vault.pause();
        }
    });
}

#[pyfunction]
pub fn after_fork_in_parent() {
    // The module may have been imported by another thread in the middle of this fork.
    let _ = PENDING_FORKS.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

#[pyfunction]
pub fn after_fork_in_child() {
    vaults().clear();
    WORKING_CALLS.store(0, SeqCst);
    PENDING_FORKS.store(0, SeqCst);
}
