//! The signals that end a command, and removing partial copies when one arrives.

use std::ffi::c_int;
use std::path::PathBuf;

use parking_lot::Mutex;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use veilram_error::{Error, Result};

use crate::replace::remove_tree;

/// The partial copies of this process. Whoever adds an entry to one or renames it holds the lock,
/// so a signal never finds a replacement half done, and nothing is added after the removal.
pub(crate) static PARTIAL_COPIES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Returns the mask of the signals that this process ignores. Bit 0 is signal 1.
fn ignored_signals() -> Option<u128> {
    let status = std::fs::read("/proc/self/status").ok()?;
    let status = String::from_utf8_lossy(&status);
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?;
    u128::from_str_radix(mask.trim(), 16).ok()
}

/// Calls `handle` on a thread of its own for each SIGINT, SIGTERM, SIGHUP and SIGQUIT. A signal
/// that the process was started to ignore, as under `nohup`, stays ignored.
pub fn watch(handle: impl FnMut(c_int) + Send + 'static) -> Result<()> {
    let ignored = ignored_signals().unwrap_or(0);
    let is_heeded = |signal: &c_int| ignored >> (signal - 1) & 1 == 0;
    let start = || {
        let mut signals =
            Signals::new([SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter().filter(is_heeded))?;
        std::thread::Builder::new().spawn(move || signals.forever().for_each(handle))
    };
    start().map(drop).map_err(|cause| Error::io("cannot watch for signals", cause))
}

/// From now on, a signal that ends the process first removes its partial copies, so that no plain
/// text stays behind. This is for a command: a library must leave its program's signals alone.
pub fn remove_partial_copies_on_signal() -> Result<()> {
    watch(|signal| {
        let copies = PARTIAL_COPIES.lock();
        for copy in copies.iter() {
            let _ = remove_tree(copy);
        }
        let _ = signal_hook::low_level::emulate_default_handler(signal);
    })
}

/// Every partial copy has a name that begins so, followed by the number of its process.
pub(crate) const PARTIAL_PREFIX: &str = "veilram-partial-";
