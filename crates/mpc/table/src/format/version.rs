//! The two versions of the routes. The first has only gets, puts and deletes, and no text of keys.
//!
//! Turning one into the other only moves and clears bits, so it works on each part alone.

use super::operation::{FOUND, WRITES};
use super::size::{TableSize, max_operations};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ApiVersion {
    V1,
    V2,
}

impl ApiVersion {
    /// Returns the bytes that a client sends for an operation or a row, which has so many words in the memory.
    pub fn bytes(self, size: TableSize, words: usize) -> usize {
        8 * if self == Self::V1 { 2 + size.shape().value_words() } else { words }
    }

    pub fn max_operations(self, size: TableSize) -> usize {
        max_operations(self.bytes(size, size.shape().operation_words()))
    }

    /// Turns whole operations or rows into the memory's, each of so many words.
    pub fn widen(self, size: TableSize, words: usize, bytes: &[u8]) -> Vec<u64> {
        let given = bytemuck::pod_collect_to_vec::<u8, u64>(bytes);
        if self == Self::V2 {
            return given;
        }
        let shape = size.shape();
        let given = given.chunks_exact(2 + shape.value_words());
        let mut wide = vec![0; given.len() * words];
        for (wide, given) in wide.chunks_exact_mut(words).zip(given) {
            wide[..2].copy_from_slice(&given[..2]);
            wide[2 + shape.key_words..shape.stride()].copy_from_slice(&given[2..]);
            wide[shape.stride() - 1] &= u64::from(FOUND | WRITES) << 56 | !0 >> 8;
        }
        wide
    }

    /// Turns the memory's answers into this version's.
    pub fn narrow(self, size: TableSize, answers: Vec<u8>) -> Vec<u8> {
        match self {
            Self::V1 => answers
                .chunks(size.answer_bytes())
                .flat_map(|answer| &answer[8..])
                .copied()
                .collect(),
            Self::V2 => answers,
        }
    }
}
