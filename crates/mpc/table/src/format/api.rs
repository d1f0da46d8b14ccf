//! What clients and servers send each other over HTTPS. `docs/table-api.md` specifies it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use veilram_error::{Error, Result};

use super::ids::{AttemptId, Position, RequestId};
use super::size::TableSize;

/// The TLS server name with which a client asks for the certificate that it pins.
pub(crate) const PINNED_NAME: &str = "veilram.invalid";

/// The header that holds a [`Position`] from before a request's first attempt.
pub(crate) const SINCE_HEADER: &str = "veilram-since";

/// In an answer's flags: this attempt found the key, so the answer's value counts.
pub(crate) const FOUND: u8 = 0x80;
/// In an answer's flags: the attempt that took effect found the key.
pub(crate) const EXISTED: u8 = 0x40;
/// In an answer's flags: the put or the load was refused, because the table has no room.
pub(crate) const FULL: u8 = 0x20;
/// In an answer's flags: one of the client's tokens is read-only, so nothing was written.
pub(crate) const READ_ONLY: u8 = 0x10;

/// The answer to `GET /v1/table`, in JSON.
#[derive(Deserialize, Serialize)]
pub(crate) struct Description {
    #[serde(flatten)]
    pub size: TableSize,
    #[serde(default)]
    pub max_operations: usize,
    pub read_only: bool,
    /// The servers of the first release do not send this.
    #[serde(default)]
    pub position: Position,
}

/// The body of every answer that is an error, in JSON.
#[derive(Default, Deserialize, Serialize)]
pub(crate) struct ErrorBody {
    pub error: String,
}

/// The start of the body of every `POST`. It is the same for all three servers.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub request: RequestId,
    pub id: AttemptId,
}

impl Attempt {
    pub const BYTES: usize = 32;

    pub fn encode(self) -> Vec<u8> {
        [self.request.0, self.id.0].concat()
    }

    /// Returns the attempt and the rest of the body, or `None` if the body is too short.
    pub fn decode(body: &[u8]) -> Option<(Self, &[u8])> {
        let (request, rest) = body.split_first_chunk()?;
        let (id, rest) = rest.split_first_chunk()?;
        Some((Self { request: RequestId(*request), id: AttemptId(*id) }, rest))
    }
}

/// The body of the `POST` that applies a load whose rows have been staged.
#[derive(Clone, Copy)]
pub(crate) struct LoadCommit {
    pub attempt: Attempt,
    pub rows: u64,
    /// Whether the rows take the place of the table's content, instead of adding to it.
    pub replaces: bool,
}

impl LoadCommit {
    pub const BYTES: usize = Attempt::BYTES + 9;

    pub fn encode(self) -> Vec<u8> {
        [&self.attempt.encode()[..], &self.rows.to_le_bytes(), &[self.replaces.into()]].concat()
    }

    pub fn decode(body: &[u8]) -> Option<Self> {
        let (attempt, rest) = Attempt::decode(body)?;
        let (rows, &[replaces @ (0 | 1)]) = rest.split_first_chunk()? else { return None };
        Some(Self { attempt, rows: u64::from_le_bytes(*rows), replaces: replaces == 1 })
    }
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

/// The 127 bits that stand for a key. The servers never get a key's text, not even in shares.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct KeyHash([u8; 16]);

impl KeyHash {
    pub fn of(key: &str) -> Self {
        let text: String = key.nfc().collect();
        let digest =
            Sha256::new().chain_update("veilram table key 1\0").chain_update(text).finalize();
        let mut hash: [u8; 16] = std::array::from_fn(|at| digest[at]);
        hash[15] &= 0x7f;
        Self(hash)
    }
}

impl TableSize {
    /// Appends an operation to `to`. Gets, puts and deletes all have the same length.
    pub(crate) fn encode(self, key: KeyHash, operation: Operation, to: &mut Vec<u8>) -> Result<()> {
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
        to.extend(key.0);
        to.extend(value);
        to.resize(end - 4, 0);
        to.extend((value.len() as u32 | flags << 24).to_le_bytes());
        Ok(())
    }

    /// Reads one record of an answer, after its three parts have been joined.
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

    fn vectors(name: &str) -> Vec<(TableSize, Value)> {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../clients/js/test/vectors.json");
        let all: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
        let size = |case: &Value| TableSize {
            capacity: 1,
            value_size: case["value_size"].as_u64().unwrap(),
        };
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
            let value = bytes(&case["value"]).unwrap_or_default();
            let mut encoded = Vec::new();
            let operation = match case["operation"].as_str().unwrap() {
                "get" => Operation::Get,
                "put" => Operation::Put(&value),
                _ => Operation::Delete,
            };
            size.encode(KeyHash::of(case["key"].as_str().unwrap()), operation, &mut encoded)
                .unwrap();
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
