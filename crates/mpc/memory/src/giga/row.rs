//! How an entry is laid out: a head with its key and flags, and then its value.

use veilram_rep3::Rep3;

/// The flags are the top bits of the head's last word.
pub(super) const FLAGS: u64 = !0 << 48;
/// This flag is set in the one row that holds a key's present value. A row without it is *blank*.
pub(super) const LIVE: u64 = 1 << 63;
pub(super) const MAX_LEVELS: usize = 15;

/// Returns a level's Alibi bit. It says that the row belongs to this level's table, but went to the
/// cache as part of its stash.
pub(super) fn alibi(level: usize) -> u64 {
    1 << (48 + level)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct RowLayout {
    pub key_bits: usize,
    pub value_bits: usize,
}

impl RowLayout {
    pub fn head_words(self) -> usize {
        (self.key_bits + FLAGS.count_ones() as usize).div_ceil(64)
    }

    pub fn flags_word(self) -> usize {
        self.head_words() - 1
    }

    pub fn value_words(self) -> usize {
        self.value_bits.div_ceil(64)
    }

    pub fn stride(self) -> usize {
        self.head_words() + self.value_words()
    }

    pub fn key_of(self, head: &[u64]) -> u128 {
        let high = if self.key_bits > 64 { head[1] } else { 0 };
        (u128::from(head[0]) | u128::from(high) << 64) & !(!0 << self.key_bits)
    }

    /// Appends a row. The key has two words.
    pub fn push(self, rows: &mut Vec<u64>, key: &[u64], flags: u64, value: &[u64]) {
        let first = rows.len();
        [key[0], key[1], 0][..self.head_words()].iter().for_each(|&word| rows.push(word));
        rows[first + self.flags_word()] ^= flags;
        rows.extend_from_slice(value);
    }
}

/// Rows on their way into a table, as halves.
#[derive(Clone)]
pub(super) struct Rows {
    pub half: Vec<u64>,
    pub count: usize,
}

impl Rows {
    pub fn flags_mut(&mut self, layout: RowLayout) -> impl Iterator<Item = &mut u64> {
        self.half.iter_mut().skip(layout.flags_word()).step_by(layout.stride())
    }

    pub fn append(&mut self, other: Rows) {
        self.half.extend(other.half);
        self.count += other.count;
    }

    pub fn append_blanks(&mut self, engine: &Rep3, layout: RowLayout, count: usize) {
        self.half.reserve_exact(if engine.is_builder() { 0 } else { count * layout.stride() });
        self.append(Rows { half: engine.zero_half(count * layout.stride()), count });
    }

    /// Keeps the `count` rows that the holders pick.
    pub fn retain(&mut self, layout: RowLayout, count: usize, keep: impl Fn(usize) -> bool) {
        let stride = layout.stride();
        let mut end = 0;
        for row in 0..self.half.len() / stride {
            (0..stride).for_each(|word| self.half[end + word] = self.half[row * stride + word]);
            end += stride * usize::from(keep(row));
        }
        self.half.truncate(end);
        self.count = count;
    }
}
