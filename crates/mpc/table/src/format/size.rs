//! A table's public size, and the sizes in messages and files that follow from it.

use serde::{Deserialize, Serialize};
use veilram_error::{Error, Result};
use veilram_memory::giga::records::RecordShape;

const MAX_CAPACITY: u64 = 1 << 28;
/// A request has at most this many operations.
const MAX_OPERATIONS: usize = 256;
/// The operations in one HTTP body have at most this many bytes.
pub(crate) const BODY_LIMIT: usize = 1 << 20;

/// The size of a table, which is public.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct TableSize {
    /// The table holds at most this many entries.
    pub capacity: u64,
    /// A value has at most this many bytes.
    pub value_size: u64,
}

impl TableSize {
    /// No table has a larger `value_size` than this.
    pub const MAX_VALUE_SIZE: u64 = 64 << 10;

    /// Refuses sizes beyond the limits.
    pub fn check(self) -> Result<Self> {
        let limits = [
            ("capacity", self.capacity, MAX_CAPACITY, "entries"),
            ("value size", self.value_size, Self::MAX_VALUE_SIZE, "bytes"),
        ];
        match limits.into_iter().find(|(_, given, most, _)| !(1..=*most).contains(given)) {
            Some((what, given, most, unit)) => {
                Err(Error::invalid(format!("a table's {what} is 1 to {most} {unit}, not {given}")))
            }
            None => Ok(self),
        }
    }

    /// Estimates one server's peak memory in bytes, which it reaches while it adds a load to a full
    /// table.
    pub fn memory(self) -> f64 {
        self.capacity as f64 * (9.0 * self.operation_bytes() as f64 + 200.0) + 200e6
    }

    /// A record is a value, 3 bytes of length and a byte of flags, padded to whole words.
    pub(crate) fn record_bytes(self) -> usize {
        (self.value_size as usize + 4).next_multiple_of(8)
    }

    /// An operation is the hash of a key, and a record.
    pub(crate) fn operation_bytes(self) -> usize {
        16 + self.record_bytes()
    }

    pub(crate) fn max_operations(self) -> usize {
        MAX_OPERATIONS.min(BODY_LIMIT / self.operation_bytes())
    }

    pub(crate) fn shape(self) -> RecordShape {
        RecordShape { capacity: self.capacity as usize, words: self.record_bytes() / 8 }
    }
}
