//! The handles that the kernel gets for open files and folders.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fuser::{FileHandle, FopenFlags};
use parking_lot::Mutex;
use rustix::fs::OFlags;
use veilram_fs::mounted::InodeNumber;

/// This bit is set in the handle of a file that is read and written past the page cache.
const DIRECT: u64 = 1 << 62;

#[derive(Default)]
pub(crate) struct Handles {
    last: AtomicU64,
    /// The files that are open to read and write, and so may be changed through a mapping.
    mappable: Mutex<HashMap<FileHandle, InodeNumber>>,
    /// The handles that were closed and live on, as through a mapping.
    closed: Mutex<HashSet<FileHandle>>,
}

pub(crate) fn has_flag(flags: i32, flag: OFlags) -> bool {
    OFlags::from_bits_retain(flags as _).contains(flag)
}

pub(crate) fn is_direct(handle: FileHandle) -> bool {
    handle.0 & DIRECT != 0
}

impl Handles {
    pub fn issue(&self) -> FileHandle {
        FileHandle(self.last.fetch_add(1, Relaxed) + 1)
    }

    /// Returns a handle for a file that is opened with `flags`, and how the kernel is to use it.
    pub fn open_file(&self, file: InodeNumber, flags: i32) -> (FileHandle, FopenFlags) {
        let is_writable = has_flag(flags, OFlags::WRONLY) || has_flag(flags, OFlags::RDWR);
        let (handle, usage) = match is_writable && has_flag(flags, OFlags::APPEND) {
            true => (FileHandle(self.issue().0 | DIRECT), FopenFlags::FOPEN_DIRECT_IO),
            false => (self.issue(), FopenFlags::empty()),
        };
        if has_flag(flags, OFlags::RDWR) {
            self.mappable.lock().insert(handle, file);
        }
        (handle, usage)
    }

    pub fn note_closed(&self, handle: FileHandle) {
        self.closed.lock().insert(handle);
    }

    pub fn was_closed(&self, handle: FileHandle) -> bool {
        self.closed.lock().contains(&handle)
    }

    pub fn release(&self, handle: FileHandle) {
        self.closed.lock().remove(&handle);
        self.mappable.lock().remove(&handle);
    }

    pub fn mappable_files(&self) -> HashSet<InodeNumber> {
        self.mappable.lock().values().copied().collect()
    }
}
