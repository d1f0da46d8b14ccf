//! The limits that a collection has to keep.

use std::ops::RangeInclusive;

use veilram_error::{Error, Result};

use crate::format::{Arrangement, BlockLayout, Listed};

/// The most bytes in one name.
pub(crate) const MAX_NAME: usize = 4096;
pub(crate) const MAX_FILES: usize = 1 << 20;
/// The most bytes that all names take together.
pub(crate) const MAX_NAME_BYTES: usize = 128 << 20;
pub(crate) const MAX_BLOCK_SIZE: u64 = 16 << 20;
pub(crate) const MAX_BLOCKS: u64 = 1 << 28;
/// An upload is padded to two to the power of one of these.
pub(crate) const UPLOAD_BITS: RangeInclusive<u8> = 16..=36;

impl BlockLayout {
    /// Refuses a block size beyond the limits.
    pub fn check(self) -> Result<()> {
        if self.arrangement == Arrangement::Partitions && self.block_size > 1 << 20 {
            return Err(Error::invalid("blocks in partitions have at most 1 MiB"));
        }
        match (64..=MAX_BLOCK_SIZE).contains(&self.block_size) {
            true => Ok(()),
            false => Err(Error::invalid("a library's blocks have 64 bytes to 16 MiB")),
        }
    }

    /// Refuses files that are beyond a library's limits.
    pub(crate) fn check_files<'a>(self, files: impl Iterator<Item = &'a Listed>) -> Result<()> {
        self.check()?;
        let mut name_bytes = 0;
        let mut blocks = 0;
        for (earlier_files, Listed { name, size, .. }) in files.enumerate() {
            check_name(name)?;
            check_file_count(earlier_files + 1)?;
            name_bytes += name.len();
            if name_bytes > MAX_NAME_BYTES {
                return Err(Error::invalid("a library's names take at most 128 MiB together"));
            }
            blocks = blocks_for(*size, self.block_size).saturating_add(blocks);
            check_block_count(blocks)?;
        }
        Ok(())
    }
}

/// Returns how many blocks a file takes. An empty one takes a block too.
pub(crate) fn blocks_for(size: u64, block_size: u64) -> u64 {
    size.div_ceil(block_size).max(1)
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.len() > MAX_NAME {
        let start: String = name.chars().take(60).collect();
        let why = format!("a name in a library has at most {MAX_NAME} bytes");
        return Err(Error::invalid(format!("{start}... is too long; {why}")));
    }
    match is_safe_name(name) {
        true => Ok(()),
        false => Err(Error::invalid(format!("{name:?} cannot be the name of a file"))),
    }
}

pub(crate) fn check_file_count(files: usize) -> Result<()> {
    match files <= MAX_FILES {
        true => Ok(()),
        false => Err(Error::invalid("a library has at most 2^20 files")),
    }
}

pub(crate) fn check_block_count(blocks: u64) -> Result<()> {
    match blocks <= MAX_BLOCKS {
        true => Ok(()),
        false => Err(Error::invalid("a library has at most 2^28 blocks; raise --block-size")),
    }
}

/// Whether a name stays below any folder that it is joined to.
pub fn is_safe_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && !name.contains('\0')
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}
