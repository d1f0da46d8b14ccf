//! Having the disk work on all the ranges of a batch at once.

use std::fs::File;

use crate::Read;

/// Reads a range if it is in memory. If not, has the disk start on it and returns false, so that
/// all the misses of a batch are fetched at once.
#[cfg(target_os = "linux")]
pub(crate) fn read_cached_or_request(file: &File, read: &mut Read<'_>) -> bool {
    use std::io::IoSliceMut;

    use rustix::fs::{Advice, fadvise};
    use rustix::io::{ReadWriteFlags, preadv2};
    let length = read.buffer.len();
    let is_cached =
        preadv2(file, &mut [IoSliceMut::new(read.buffer)], read.offset, ReadWriteFlags::NOWAIT)
            == Ok(length);
    if !is_cached {
        let _ = fadvise(file, read.offset, (length as u64).try_into().ok(), Advice::WillNeed);
    }
    is_cached
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn read_cached_or_request(_: &File, _: &mut Read<'_>) -> bool {
    false
}
