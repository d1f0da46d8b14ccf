//! Operations, rows and answers, before they are split and after they are joined. `docs/table-api.md` specifies them.

use sha2::{Digest, Sha256};
use unicode_normalization::UnicodeNormalization;
use veilram_error::{Error, Result};

use super::size::TableSize;

/// In any flags: there is a value. In an answer, that is what this attempt has found.
pub(crate) const FOUND: u8 = 0x80;
/// In an answer's flags: the attempt that took effect found the key.
pub(crate) const EXISTED: u8 = 0x40;
/// In an answer's flags: the write or the load was refused, because the table has no room.
pub(crate) const FULL: u8 = 0x20;
/// In an answer's flags: one of the client's tokens is read-only, so nothing was written.
pub(crate) const READ_ONLY: u8 = 0x10;
/// In an answer's flags: the condition or the add has failed.
pub(crate) const FAILED: u8 = 0x08;
/// In an answer's flags: the add has failed because its sum does not fit.
pub(crate) const OVERFLOWED: u8 = 0x04;
/// In an answer's flags: the add was not tried, because concurrent adds had overflowed before it.
pub(crate) const CROWDED: u8 = 0x02;

/// These are an operation's flags.
pub(super) const WRITES: u8 = 0x40;
const CONDITIONAL: u8 = 0x20;
const ADDS: u8 = 0x10;

/// A value, or its absence.
type Value<'a> = Option<&'a [u8]>;

#[derive(Clone, Copy)]
pub(crate) enum Operation<'a> {
    Get,
    Set(Value<'a>),
    Swap { expected: Value<'a>, value: Value<'a> },
    Add(i64),
}

pub(crate) struct Answer {
    pub sum: i64,
    pub value: Option<Vec<u8>>,
    pub flags: u8,
}

/// The 127 bits by which a key is found.
pub type KeyHash = [u8; 16];

/// A key as an export gives it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    /// Its text, in Unicode NFC.
    Text(String),
    /// Its hash, where the table has not kept the text.
    Hash(KeyHash),
}

impl From<&str> for Key {
    fn from(text: &str) -> Self {
        Self::Text(text.nfc().collect())
    }
}

impl Key {
    pub(crate) fn hash(&self) -> KeyHash {
        let mut hash = match self {
            Self::Hash(hash) => *hash,
            Self::Text(text) => {
                Sha256::new()
                    .chain_update("veilram table key 1\0")
                    .chain_update(text)
                    .finalize()
                    .as_chunks()
                    .0[0]
            }
        };
        hash[15] &= 0x7f;
        hash
    }

    /// Returns the text, which is empty for a hash.
    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Hash(_) => "",
        }
    }
}

impl TableSize {
    /// Refuses an entry that does not fit.
    pub(crate) fn check_entry(self, key: &Key, value: &[u8]) -> Result<()> {
        let Self { key_size, value_size, .. } = self;
        let why = match (key.text().len(), value.len()) {
            // An empty key is nearly always a variable that was not set.
            _ if matches!(key, Key::Text(text) if text.trim().is_empty()) => {
                "the key is empty".into()
            }
            (bytes, _) if key_size > 0 && bytes as u64 > key_size => {
                format!(
                    "the key has {bytes} bytes, and this table was made with --key-size {key_size}"
                )
            }
            (_, bytes) if bytes as u64 > value_size => {
                format!(
                    "the value has {bytes} bytes, and this table's values have at most {value_size}"
                )
            }
            _ => return Ok(()),
        };
        Err(Error::invalid(why))
    }

    fn push_value(self, value: Value, flags: u8, to: &mut Vec<u8>) {
        let end = to.len() + 8 * self.shape().value_words();
        let (bytes, flags) = value.map_or((&[][..], flags), |bytes| (bytes, flags | FOUND));
        to.extend(bytes);
        to.resize(end - 4, 0);
        to.extend((bytes.len() as u32 | u32::from(flags) << 24).to_le_bytes());
    }

    /// Appends a row, whose value has to fit.
    pub(crate) fn push_row(self, key: &Key, value: Value, flags: u8, to: &mut Vec<u8>) {
        to.extend(key.hash());
        let end = to.len() + 8 * self.shape().key_words;
        // Only a row that may become an entry needs the text.
        to.extend(if value.is_some() || flags == ADDS { key.text().as_bytes() } else { &[] });
        to.resize(end, 0);
        self.push_value(value, flags, to);
    }

    /// Appends an operation. All kinds have the same length.
    pub(crate) fn encode(self, key: &Key, operation: Operation, to: &mut Vec<u8>) -> Result<()> {
        let (value, flags) = match operation {
            Operation::Get => (None, 0),
            Operation::Set(value) => (value, WRITES),
            Operation::Swap { value, .. } => (value, CONDITIONAL),
            Operation::Add(_) => (None, ADDS),
        };
        if value.is_some() || flags == ADDS {
            self.check_entry(key, value.unwrap_or_default())?;
        }
        let end = to.len() + self.operation_bytes();
        self.push_row(key, value, flags, to);
        match operation {
            // No value is as long as this one, so the condition fails, and looks like any other.
            Operation::Swap { expected: Some(old), .. } if old.len() as u64 > self.value_size => {
                to.resize(end - 4, 0);
                to.extend([0xff, 0xff, 0xff, FOUND]);
            }
            Operation::Swap { expected, .. } => self.push_value(expected, 0, to),
            Operation::Add(amount) => to.extend(amount.to_le_bytes()),
            _ => {}
        }
        to.resize(end, 0);
        Ok(())
    }

    fn read_value(self, bytes: &[u8]) -> (Option<Vec<u8>>, u8) {
        let (value, &[a, b, c, flags]) = bytes.split_last_chunk().expect("a value has 8 bytes");
        let length = u64::from(u32::from_le_bytes([a, b, c, 0])).min(self.value_size);
        ((flags & FOUND != 0).then(|| value[..length as usize].to_vec()), flags)
    }

    /// Reads one operation's answer.
    pub(crate) fn decode(self, answer: &[u8]) -> Answer {
        let (sum, value) = answer.split_first_chunk().expect("an answer has 16 bytes");
        let (value, flags) = self.read_value(value);
        Answer { sum: i64::from_le_bytes(*sum), value, flags }
    }

    /// Reads a row of an export, if it holds an entry. The text counts only if it has the row's hash.
    pub(crate) fn decode_row(self, row: &[u8]) -> Option<(Key, Vec<u8>)> {
        let (&hash, record) = row.split_first_chunk().expect("a row has 24 bytes");
        let (text, value) = record.split_at(8 * self.shape().key_words);
        let value = self.read_value(value).0?;
        let key = str::from_utf8(text)
            .ok()
            .filter(|text| !text.trim_end_matches('\0').trim().is_empty())
            .map(|text| Key::from(text.trim_end_matches('\0')));
        Some((key.filter(|key| key.hash() == hash).unwrap_or(Key::Hash(hash)), value))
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
            key_size: case["key_size"].as_u64().unwrap(),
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
            let (value, expected) = (bytes(&case["value"]), bytes(&case["expected"]));
            let mut encoded = Vec::new();
            let operation = match case["operation"].as_str().unwrap() {
                "get" => Operation::Get,
                "swap" => {
                    Operation::Swap { expected: expected.as_deref(), value: value.as_deref() }
                }
                "add" => Operation::Add(case["amount"].as_str().unwrap().parse().unwrap()),
                _ => Operation::Set(value.as_deref()),
            };
            size.encode(&case["key"].as_str().unwrap().into(), operation, &mut encoded).unwrap();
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
            assert_eq!(case["sum"], answer.sum.to_string(), "{case}");
            for (name, flag) in
                [("existed", EXISTED), ("full", FULL), ("read_only", READ_ONLY), ("failed", FAILED)]
            {
                assert_eq!(case[name], answer.flags & flag != 0, "{case}");
            }
        }
    }
}
