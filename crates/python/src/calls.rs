//! Calling Rust from Python: without the interpreter's lock, and with errors as exceptions.

use std::error::Error as _;
use std::io;
use std::io::ErrorKind::{DirectoryNotEmpty, NotADirectory};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use pyo3::prelude::*;
use veilram::{Error, ErrorKind, Result};
use veilram_circuit::UserProgram;
use veilram_error::Remedy;

use crate::fork;

const LOOK_EVERY: Duration = Duration::from_millis(50);

pub fn exception(error: Error) -> PyErr {
    Python::attach(|py| {
        let made = py
            .import("veilram._errors")
            .and_then(|errors| errors.call_method1(class_name(&error), (with_hint(&error),)));
        made.map_or_else(|failure| failure, PyErr::from_value)
    })
}

/// Names the class in `veilram._errors`. Two refusals have their own, as they do in Python's `os`.
fn class_name(error: &Error) -> &'static str {
    let cause = error.source().and_then(|source| source.downcast_ref()).map(io::Error::kind);
    match error.kind() {
        ErrorKind::InvalidInput if cause == Some(NotADirectory) => "NotAFolderError",
        ErrorKind::InvalidInput if cause == Some(DirectoryNotEmpty) => "NotEmptyError",
        ErrorKind::InvalidInput => "InvalidInputError",
        ErrorKind::AlreadyExists => "AlreadyExistsError",
        ErrorKind::NotFound => "NotFoundError",
        ErrorKind::Unauthorized => "UnauthorizedError",
        ErrorKind::Tampered => "TamperedError",
        ErrorKind::Unreachable => "UnreachableError",
        ErrorKind::Full => "FullError",
        ErrorKind::Incomplete => "IncompleteError",
        _ => "VeilramError",
    }
}

/// Words an error's remedy for Python's parameters.
fn with_hint(error: &Error) -> String {
    match error.remedy() {
        None => error.to_string(),
        Some(Remedy::GrowVault) => {
            format!("{error}; delete something, or run `veilram vault grow`")
        }
        Some(Remedy::RaiseRam { mebibytes }) => {
            format!("{error}; it needs ram={mebibytes} * 2**20 or more")
        }
        Some(Remedy::RemoveRecursively) => format!("{error}; recursive=True removes it all"),
        Some(Remedy::RaiseTimeout) => format!("{error}, or raise timeout="),
        Some(Remedy::AllowEmpty) => format!("{error} allow_empty=True backs it up as it is"),
        Some(Remedy::NameRecoveryFile) => format!("{error}; recovery_file= names the new one"),
        Some(Remedy::NameNewPassword) => format!("{error}; new_password= replaces it"),
        Some(Remedy::KeepAllowed) => {
            format!("{error}, or give keep_allowed=True if you trust them")
        }
        // Python has no parameter for these.
        Some(
            Remedy::ReplaceFile
            | Remedy::ReplaceFolder
            | Remedy::ReplaceLocalFolder
            | Remedy::UpdateFolder,
        ) => error.to_string(),
    }
}

pub fn seconds(seconds: f64) -> PyResult<Duration> {
    let time = Duration::try_from_secs_f64(seconds).ok().filter(|time| time.as_secs() < 1 << 30);
    time.ok_or_else(|| exception(Error::invalid(format!("{seconds} is no time in seconds"))))
}

pub fn unlocked<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(work).map_err(exception)
}

/// Like [`unlocked`], for work that talks to the other parties of a run.
pub fn in_run<T: Send>(
    py: Python,
    program: &UserProgram,
    work: impl FnOnce() -> Result<T> + Send,
) -> PyResult<T> {
    program.check_process().map_err(exception)?;
    unlocked(py, work)
}

/// Set once the caller has given up.
#[derive(Clone, Default)]
pub struct Interrupt(pub Arc<AtomicBool>);

impl Interrupt {
    pub fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) { Err(Error::other("the call was interrupted")) } else { Ok(()) }
    }
}

/// Works on another thread, so that a signal ends the call at once. The work is left to notice.
pub fn interruptible<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Interrupt) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    let (sender, receiver) = mpsc::channel();
    let interrupt = Interrupt::default();
    let seen = interrupt.clone();
    let receiver = Mutex::new(receiver);
    std::thread::Builder::new().spawn(move || drop(sender.send(work(&seen))))?;
    loop {
        match py.detach(|| receiver.lock().recv_timeout(LOOK_EVERY)) {
            Ok(outcome) => return outcome.map_err(exception),
            Err(RecvTimeoutError::Timeout) => {
                py.check_signals().inspect_err(|_| interrupt.0.store(true, Relaxed))?
            }
            Err(RecvTimeoutError::Disconnected) => {
                return Err(exception(Error::other("the call panicked")));
            }
        }
    }
}

/// Like [`interruptible`], for work on a vault, a table or a library, which a fork waits for.
pub fn between_forks<T: Send + 'static>(
    py: Python,
    work: impl FnOnce(&Interrupt) -> Result<T> + Send + 'static,
) -> PyResult<T> {
    interruptible(py, |interrupt| fork::hold_off(|| work(interrupt)))
}

/// Holds an object that has threads or connections, and so is of no use in a forked process.
pub struct Handle<T> {
    process: u32,
    inner: Mutex<Option<Arc<T>>>,
    /// The interrupts of the calls that are still working.
    working: Arc<Mutex<Vec<Weak<AtomicBool>>>>,
}

impl<T: Send + Sync + 'static> Handle<T> {
    pub fn new(inner: impl Into<Arc<T>>) -> Self {
        Self {
            process: std::process::id(),
            inner: Mutex::new(Some(inner.into())),
            working: Arc::default(),
        }
    }

    pub fn call<R: Send + 'static>(
        &self,
        py: Python,
        work: impl FnOnce(&T, &Interrupt) -> Result<R> + Send + 'static,
    ) -> PyResult<R> {
        let inner = match self.process == std::process::id() {
            true => self.inner.lock().clone().ok_or("it is closed"),
            false => Err("it was opened before a fork; open it again in this process"),
        };
        let inner = inner.map_err(|why| exception(Error::invalid(why)))?;
        let working = self.working.clone();
        between_forks(py, move |interrupt| {
            // A write that was interrupted must not land after a later one.
            let is_abandoned =
                |call: &Weak<AtomicBool>| call.upgrade().is_some_and(|set| set.load(Relaxed));
            while working.lock().iter().any(is_abandoned) {
                interrupt.check().map(|()| std::thread::sleep(LOOK_EVERY))?;
            }
            working.lock().retain(|call| call.strong_count() > 0);
            working.lock().push(Arc::downgrade(&interrupt.0));
            interrupt.check().and_then(|()| work(&inner, interrupt))
        })
    }

    /// Closes it. Calls that are still working may share what is returned.
    pub fn take(&self) -> Option<Arc<T>> {
        (self.process == std::process::id()).then(|| self.inner.lock().take())?
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.inner.get_mut().take());
        }
    }
}
