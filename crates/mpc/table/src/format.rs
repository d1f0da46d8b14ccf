//! Operations and answers as they cross the wire. `docs/table-api.md` specifies them.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use veilram_error::{Error, Result};
use veilram_memory::giga::records::RecordShape;

pub(crate) const MAX_CAPACITY: u64 = 1 << 28;
const MAX_OPERATIONS: usize = 256;
/// The most bytes of operations in a body.
pub(crate) const BODY_LIMIT: usize = 1 << 20;
/// The name under which a client asks for the certificate that it pins.
pub(crate) const PINNED_NAME: &str = "veilram.invalid";

/// The header with a position of the table from before a request's first attempt.
pub(crate) const SINCE_HEADER: &str = "veilram-since";

pub(crate) const FOUND: u8 = 0x80;
pub(crate) const EXISTED: u8 = 0x40;
pub(crate) const FULL: u8 = 0x20;
pub(crate) const READ_ONLY: u8 = 0x10;

/// The name of a request, an attempt or a load.
pub(crate) type Id = [u8; 16];

/// What is public about a table.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub struct Size {
    /// The most entries.
    pub capacity: u64,
    /// The most bytes in a value.
    pub value_size: u64,
}

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Get,
    Put(&'a [u8]),
    Delete,
}

pub(crate) struct Answer {
    pub value: Option<Vec<u8>>,
    pub flags: u8,
}

/// The 127 bits that stand for a key.
pub(crate) fn hash_key(key: &str) -> [u8; 16] {
    let text: String = key.nfc().collect();
    let digest = Sha256::new().chain_update("veilram table key 1\0").chain_update(text).finalize();
    let mut hash: [u8; 16] = std::array::from_fn(|at| digest[at]);
    hash[15] &= 0x7f;
    hash
}

impl Size {
    /// The most bytes in any table's values.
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

    /// About the most memory that one server takes, which is while it adds a load to a full table.
    pub fn memory(self) -> f64 {
        self.capacity as f64 * (9.0 * self.operation_bytes() as f64 + 200.0) + 200e6
    }

    pub(crate) fn record_bytes(self) -> usize {
        (self.value_size as usize + 4).next_multiple_of(8)
    }

    pub(crate) fn operation_bytes(self) -> usize {
        16 + self.record_bytes()
    }

    pub(crate) fn max_operations(self) -> usize {
        MAX_OPERATIONS.min(BODY_LIMIT / self.operation_bytes())
    }

    pub(crate) fn shape(self) -> RecordShape {
        RecordShape { capacity: self.capacity as usize, words: self.record_bytes() / 8 }
    }

    /// Appends an operation.
    pub(crate) fn encode(
        self,
        key: [u8; 16],
        operation: Operation,
        to: &mut Vec<u8>,
    ) -> Result<()> {
        let (value, flags) = match operation {
            Operation::Get => (&[][..], 0x00),
            Operation::Put(value) => (value, 0xc0),
            Operation::Delete => (&[][..], 0x40),
        };
        if value.len() as u64 > self.value_size {
            return Err(Error::invalid(format!(
                "the value has {} bytes, and this table's values have at most {}",
                value.len(),
                self.value_size
            )));
        }
        let end = to.len() + self.operation_bytes();
        to.extend(key);
        to.extend(value);
        to.resize(end - 4, 0);
        to.extend((value.len() as u32 | flags << 24).to_le_bytes());
        Ok(())
    }

    /// Reads a whole record.
    pub(crate) fn decode(self, record: &[u8]) -> Answer {
        let (value, &[a, b, c, flags]) = record.split_last_chunk().expect("a record has 8 bytes");
        let length = u64::from(u32::from_le_bytes([a, b, c, 0])).min(self.value_size);
        Answer { value: (flags & FOUND != 0).then(|| value[..length as usize].to_vec()), flags }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn vectors(name: &str) -> Vec<(Size, Value)> {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../clients/js/test/vectors.json");
        let all: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let size =
            |case: &Value| Size { capacity: 1, value_size: case["value_size"].as_u64().unwrap() };
        let cases = all[name].as_array().unwrap();
        assert!(cases.len() > 3);
        cases.iter().map(|case| (size(case), case.clone())).collect()
    }

    fn bytes(text: &Value) -> Option<Vec<u8>> {
        text.as_str().map(|text| hex::decode(text).unwrap())
    }

    #[test]
    fn operations_are_those_of_the_shared_vectors() {
        for (size, case) in vectors("operations") {
            let (value, mut encoded) = (bytes(&case["value"]).unwrap_or_default(), Vec::new());
            let operation = match case["operation"].as_str().unwrap() {
                "get" => Operation::Get,
                "put" => Operation::Put(&value),
                _ => Operation::Delete,
            };
            size.encode(hash_key(case["key"].as_str().unwrap()), operation, &mut encoded).unwrap();
            assert_eq!(Some(encoded), bytes(&case["encoded"]), "{case}");
        }
    }

    #[test]
    fn answers_are_those_of_the_shared_vectors() {
        for (size, case) in vectors("answers") {
            let [a, b, c] = [0, 1, 2].map(|part| bytes(&case["parts"][part]).unwrap());
            let record: Vec<_> = (0..a.len()).map(|at| a[at] ^ b[at] ^ c[at]).collect();
            let answer = size.decode(&record);
            assert_eq!(answer.value, bytes(&case["value"]), "{case}");
            for (name, flag) in [("existed", EXISTED), ("full", FULL), ("read_only", READ_ONLY)] {
                assert_eq!(case[name], answer.flags & flag != 0, "{case}");
            }
        }
    }
}
