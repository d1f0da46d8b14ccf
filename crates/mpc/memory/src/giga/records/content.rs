//! The records at rest: rows of replicated shares, without any oblivious structure.

use veilram_channels::LinkProfile;
use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated};

use super::super::cleanse::{Occupancy, cleanse};
use super::super::row::{LIVE, RowLayout, Rows};
use super::super::{GigaPlan, Usage};
use crate::matrix::{bit_column, columns};

/// This flag says that the record holds an entry. In an operation that writes, it tells a put from
/// a delete.
pub(super) const PRESENT: u64 = 1 << 63;
/// This flag says that an operation writes.
pub(super) const WRITES: u64 = 1 << 62;
/// This flag says that an operation writes if the key has the value of its operand.
pub(super) const CONDITIONAL: u64 = 1 << 61;
/// This flag says that an operation adds its operand's first word. It outranks the other two.
pub(super) const ADDS: u64 = 1 << 60;
/// This flag in an answer says that a new key found no room.
pub(super) const REFUSED: u64 = 1 << 61;
/// This flag in an answer says that a condition or an add has failed.
pub(super) const FAILED: u64 = 1 << 59;
/// This flag in an answer says that an add has failed although the value was a number.
pub(super) const OVERFLOWED: u64 = 1 << 58;
/// This flag in an answer says that an add was not tried, since the running sum had overflowed before it.
pub(super) const CROWDED: u64 = 1 << 57;

pub(super) const KEY_BITS: usize = 127;
/// The bits of a record's last word that are stored.
const KEPT: u64 = PRESENT | !0 >> 8;
/// The batch that the plan is made for.
const USUAL_BATCH: usize = 64;
/// Even a small table serves this many operations, or words, between two snapshots.
const SHORTEST_LIFETIME: usize = 16 << 10;
const SHORTEST_LIFETIME_WORDS: usize = 2 << 20;

/// The public size of the records. Their content is at most `capacity` rows, in any order. Those
/// that hold an entry have distinct keys, and the others may hold anything.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RecordShape {
    /// The most entries, below 2^30.
    pub capacity: usize,
    /// The words of a key's text, with which a record starts.
    pub key_words: usize,
    /// The most bytes in a value.
    pub value_size: usize,
}

impl RecordShape {
    /// Returns the words of a value, which end with 3 bytes of length and a byte of flags.
    pub fn value_words(self) -> usize {
        (self.value_size + 4).div_ceil(8)
    }

    /// Returns the words of a record, which is a key's text and a value.
    pub fn words(self) -> usize {
        self.key_words + self.value_words()
    }

    /// Returns the words of a row, which is a key and a record.
    pub fn stride(self) -> usize {
        2 + self.words()
    }

    /// Returns the words of an operation, which is a row and an operand of a value's size.
    pub fn operation_words(self) -> usize {
        self.stride() + self.value_words()
    }

    /// Returns the words of an answer, which is a sum and a value.
    pub fn answer_words(self) -> usize {
        1 + self.value_words()
    }

    pub(super) fn values(self, records: &Replicated) -> Replicated {
        records.map(|records| columns(records, self.words(), self.key_words..self.words()))
    }

    /// Clears the values' flags, but for [`PRESENT`].
    pub(super) fn without_flags(self, values: &Replicated) -> Replicated {
        values.map(|values| {
            let mut values = values.to_vec();
            values
                .chunks_mut(self.value_words())
                .flat_map(|value| value.last_mut())
                .for_each(|last| *last &= KEPT);
            values
        })
    }

    /// Returns the plan for these records. The bottom level lives for a quarter of the capacity or
    /// a little more. A shorter life would mean more pauses, and a longer one more to replay after
    /// a restart.
    pub fn plan(self, link: LinkProfile) -> GigaPlan {
        let shortest = SHORTEST_LIFETIME.min(SHORTEST_LIFETIME_WORDS / self.stride()).max(64);
        let lifetime = (self.capacity / 4).max(shortest) as u64;
        let usage = Usage { batch: USUAL_BATCH, ..Usage::default() };
        GigaPlan::with_lifetime(
            self.capacity as u64,
            self.layout(),
            usage,
            link,
            lifetime..=2 * lifetime,
        )
    }

    pub(super) fn layout(self) -> RowLayout {
        RowLayout { key_bits: KEY_BITS, value_bits: 64 * self.words() }
    }

    /// Returns the position of a flag's bit within a row.
    fn flag_bit(self, flag: u64) -> usize {
        64 * (self.stride() - 1) + flag.ilog2() as usize
    }

    pub(super) fn present(self, rows: &Replicated) -> Replicated {
        rows.map(|rows| bit_column(rows, self.stride(), self.flag_bit(PRESENT)))
    }

    /// Clears the bits that no caller may set.
    pub(super) fn clear_reserved_bits(self, rows: &mut [u64]) {
        for row in rows.chunks_exact_mut(self.stride()) {
            row[1] &= !LIVE;
            row[self.stride() - 1] &= KEPT;
        }
    }

    /// Returns the rows' keys and their records, without the bits that no caller may set.
    pub(super) fn split(self, rows: &Replicated) -> [Replicated; 2] {
        let mut rows = rows.clone();
        self.clear_reserved_bits(&mut rows.own);
        self.clear_reserved_bits(&mut rows.next);
        [0..2, 2..self.stride()]
            .map(|part| rows.map(|rows| columns(rows, self.stride(), part.clone())))
    }

    pub(super) fn join(self, keys: &Replicated, records: &Replicated) -> Replicated {
        keys.zip(records, |keys, records| {
            let rows = keys.chunks_exact(2).zip(records.chunks_exact(self.words()));
            rows.flat_map(|(key, record)| key.iter().chain(record)).copied().collect()
        })
    }

    /// Turns content into rows for a table. A row without an entry becomes a blank.
    pub(super) fn to_rows(self, engine: &mut Rep3, content: Replicated) -> Rows {
        let layout = self.layout();
        let count = content.words() / self.stride();
        let content = engine.halve(content);
        engine.compute_locally(content.len(), || {
            let mut half = Vec::with_capacity(content.len() / self.stride() * layout.stride());
            for row in content.chunks_exact(self.stride()) {
                layout.push(&mut half, row, row[self.stride() - 1] & PRESENT, &row[2..]);
            }
            Rows { half, count }
        })
    }

    /// Turns rows among which at most `bound` hold an entry back into content of `bound` rows, by a
    /// cleansing.
    pub(super) fn compact(
        self,
        engine: &mut Rep3,
        mut rows: Rows,
        bound: usize,
    ) -> Result<Replicated> {
        let layout = self.layout();
        let bound = bound.min(self.capacity);
        if bound == 0 {
            return Ok(Replicated::default());
        }
        cleanse(engine, layout, Occupancy::Present, bound, &mut rows, fresh_number(engine))?;
        let mut content = self.reserve(bound);
        let chunk = self.chunk_rows(engine);
        for first in (0..bound).step_by(chunk) {
            let count = chunk.min(bound - first);
            let mut half = Vec::with_capacity(count * self.stride());
            for row in rows.half.chunks_exact(layout.stride()).skip(first).take(count) {
                half.extend_from_slice(&row[..2]);
                half.extend_from_slice(&row[layout.head_words()..]);
            }
            content.append(&engine.replicate(half, count * self.stride())?);
        }
        engine.net().flush().map(|()| content)
    }

    pub(super) fn reserve(self, rows: usize) -> Replicated {
        let share = || Vec::with_capacity(rows * self.stride());
        Replicated { own: share(), next: share() }
    }

    pub(super) fn chunk_rows(self, engine: &Rep3) -> usize {
        (engine.chunk_words() / self.stride()).max(1)
    }
}

/// Returns a number for a new structure, above all that the audit has seen. The audit tells
/// structures apart by these numbers.
pub(super) fn fresh_number(engine: &Rep3) -> u64 {
    engine.openings.iter().flatten().map(|opening| opening.structure + 1).max().unwrap_or(0)
}
