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
    /// A key's text is kept, and has at most this many bytes. With 0, only hashes are kept, and keys have any length.
    #[serde(default)]
    pub key_size: u64,
}

impl TableSize {
    /// No table has a larger `value_size` than this.
    pub const MAX_VALUE_SIZE: u64 = 64 << 10;
    /// No table has a larger `key_size` than this.
    pub const MAX_KEY_SIZE: u64 = 4 << 10;

    /// Refuses sizes beyond the limits.
    pub fn check(self) -> Result<Self> {
        let limits = [
            ("capacity", self.capacity, 1, MAX_CAPACITY, "entries"),
            ("value size", self.value_size, 1, Self::MAX_VALUE_SIZE, "bytes"),
            ("key size", self.key_size, 0, Self::MAX_KEY_SIZE, "bytes"),
        ];
        match limits
            .into_iter()
            .find(|(_, given, least, most, _)| !(*least..=*most).contains(given))
        {
            Some((what, given, least, most, unit)) => Err(Error::invalid(format!(
                "a table's {what} is {least} to {most} {unit}, not {given}"
            ))),
            None => Ok(self),
        }
    }

    /// Estimates one server's peak memory in bytes, which it reaches while it adds a load to a full
    /// table.
    pub fn memory(self) -> f64 {
        self.capacity as f64 * (9.0 * self.row_bytes() as f64 + 200.0) + 200e6
    }

    /// Whether rows of the two sizes are laid out alike.
    pub(crate) fn has_rows_of(self, other: Self) -> bool {
        (self.key_size, self.value_size) == (other.key_size, other.value_size)
    }

    pub(crate) fn row_bytes(self) -> usize {
        8 * self.shape().stride()
    }

    pub(crate) fn operation_bytes(self) -> usize {
        8 * self.shape().operation_words()
    }

    pub(crate) fn answer_bytes(self) -> usize {
        8 * self.shape().answer_words()
    }

    pub(crate) fn max_operations(self) -> usize {
        max_operations(self.operation_bytes())
    }

    pub(crate) fn shape(self) -> RecordShape {
        RecordShape {
            capacity: self.capacity as usize,
            key_words: self.key_size.div_ceil(8) as usize,
            value_size: self.value_size as usize,
        }
    }
}

/// Returns how many operations of so many bytes a request may have.
pub(crate) fn max_operations(bytes: usize) -> usize {
    MAX_OPERATIONS.min(BODY_LIMIT / bytes)
}

impl std::fmt::Display for TableSize {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} values of up to {} bytes, ", self.capacity, self.value_size)?;
        match self.key_size {
            0 => write!(f, "under hashes of keys"),
            bytes => write!(f, "under keys of up to {bytes}"),
        }
    }
}
