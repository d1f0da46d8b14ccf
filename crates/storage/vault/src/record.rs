//! One version of one block, as it lies in a log or a slot.
//!
//! Every access writes a new record, even for a block that is absent (a tombstone). Its *version*
//! is the number of that access, so no two records share one.

use crate::numbers::QueryNumber;

/// The user's name for a block. Any 256 bits will do.
pub type BlockId = [u8; 32];

/// A keyed hash of the id, which stands for it everywhere inside the vault.
pub(crate) type BlockKey = u128;

/// The key, the version and the state come before the value.
pub(crate) const META_SIZE: usize = 32;

/// In the log, a *result* is a record with a marker in front. The marker is the version that the
/// record replaces plus one, or zero, padded to keep the record aligned.
pub(crate) const MARKER_SIZE: usize = 16;

const TOMBSTONE: u64 = 1;
/// A state from here on is this plus the value's length. Zero is no record: a dummy.
const VALUE: u64 = 2;

/// A view of the bytes of a record.
#[derive(Clone, Copy)]
pub(crate) struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    /// Returns `None` for a dummy.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let state = word(bytes.get(..META_SIZE)?, 3);
        (state >= TOMBSTONE && state <= VALUE + (bytes.len() - META_SIZE) as u64)
            .then_some(Self(bytes))
    }

    pub fn bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn key(self) -> BlockKey {
        u128::from(word(self.0, 0)) | u128::from(word(self.0, 1)) << 64
    }

    pub fn version(self) -> QueryNumber {
        QueryNumber(word(self.0, 2))
    }

    /// Returns `None` for a tombstone.
    pub fn value(self) -> Option<&'a [u8]> {
        let length = word(self.0, 3).checked_sub(VALUE)?;
        Some(&self.0[META_SIZE..][..length as usize])
    }
}

/// Fills `bytes` with a record.
pub(crate) fn write(bytes: &mut [u8], key: BlockKey, version: QueryNumber, value: Option<&[u8]>) {
    let state = value.map_or(TOMBSTONE, |value| VALUE + value.len() as u64);
    bytes[..16].copy_from_slice(&key.to_le_bytes());
    set_version(bytes, version);
    bytes[24..META_SIZE].copy_from_slice(&state.to_le_bytes());
    let value = value.unwrap_or_default();
    let (used, rest) = bytes[META_SIZE..].split_at_mut(value.len());
    used.copy_from_slice(value);
    rest.fill(0);
}

pub(crate) fn set_version(bytes: &mut [u8], version: QueryNumber) {
    bytes[16..24].copy_from_slice(&version.0.to_le_bytes());
}

/// Yields the records in a batch's results. A key that comes twice in a batch has one record.
pub(crate) fn in_results(results: &[u8], result_size: usize) -> impl Iterator<Item = Record<'_>> {
    results.chunks_exact(result_size).filter_map(|result| Record::parse(&result[MARKER_SIZE..]))
}

/// The little-endian 64-bit word number `index`.
pub(crate) fn word(bytes: &[u8], index: usize) -> u64 {
    u64::from_le_bytes(bytes.as_chunks().0[index])
}
