//! Small operations on paths.

use std::io;
use std::path::{Path, PathBuf};

/// Returns `top` with `below` added. Unlike `Path::join`, it adds no slash if `below` is empty.
pub(crate) fn join(top: &Path, below: &Path) -> PathBuf {
    top.iter().chain(below).collect()
}

/// Returns the folder that holds `path`.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}

/// Returns the canonical form of `path`, or of the nearest folder above it that exists.
pub(crate) fn nearest_existing(path: &Path) -> Option<PathBuf> {
    std::path::absolute(path).ok()?.ancestors().find_map(|above| above.canonicalize().ok())
}

/// Returns the system's error behind a failed walk, which does not name the path a second time.
pub fn cause_of_walk(error: walkdir::Error) -> io::Error {
    // A walk has only one other kind of error, and only if it follows links.
    error.into_io_error().unwrap_or_else(|| io::Error::other("its links form a loop"))
}
