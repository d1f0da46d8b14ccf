//! Comparing every query with every cached key, seven bits at a time.
//!
//! A *digit* of seven bits is kept as 128 bits, of which the one with its number is set. Two digits are equal if
//! the inner product of those is one, and an inner product takes one resharing however long it is. So a pair of
//! digits costs the messages of one AND, and not of seven.

use bytemuck::cast_slice;
use veilram_error::Result;
use veilram_kernel::{Bits256, transpose};
use veilram_rep3::{Rep3, Replicated};

pub(super) const DIGIT_BITS: usize = 7;
const DIGIT_VALUES: usize = 1 << DIGIT_BITS;
/// A tile has so many words of each plane.
const TILE_WORDS: usize = 4;

/// There is a plane for each value of each digit, with a bit for each key that has that value there.
#[derive(Clone)]
pub(super) struct KeyPlanes {
    key_bits: usize,
    /// The number of keys.
    pub count: usize,
    /// Each tile has all planes for 256 keys.
    tiles: Replicated,
}

/// Every XOR of each four planes of one digit. It is aligned, so that no load spans two cache lines.
#[repr(align(64))]
struct Sums([[Bits256; 16]; DIGIT_VALUES / 4]);

impl KeyPlanes {
    pub fn new(key_bits: usize) -> Self {
        Self { key_bits, count: 0, tiles: Replicated::default() }
    }

    fn digits(&self) -> usize {
        self.key_bits.div_ceil(DIGIT_BITS).max(1)
    }

    /// Adds keys of two words each, of which the last `queries` are then compared with all keys. Returns for each
    /// digit and each query a line, with a bit for each key that has the same digit.
    pub fn add_and_compare(
        &mut self,
        engine: &mut Rep3,
        keys: Replicated,
        queries: usize,
    ) -> Result<Replicated> {
        let count = keys.words() / 2;
        let digits = self.digits();
        let mut numbers = Vec::with_capacity(count * digits);
        for &[low, high] in engine.split(keys).as_chunks().0 {
            let key = (u128::from(low) | u128::from(high) << 64) & !(!0 << self.key_bits);
            numbers.extend((0..digits).map(|digit| (key >> (DIGIT_BITS * digit)) as u8));
        }
        let mut vectors = engine.one_hot(&numbers)?;
        let isa = engine.isa();
        self.append(&vectors.map(|rows| transpose(isa, rows, count, digits * DIGIT_VALUES)), count);

        let picks = vectors.split_off(2 * digits * (count - queries));
        let line = self.count.div_ceil(64);
        engine.reshare(self.tiles.product(
            &picks,
            digits * queries * line,
            |tiles, picks, lines| {
                isa.run(
                    #[inline(always)]
                    || add_picked_planes(cast_slice(tiles), cast_slice(picks), digits, lines),
                )
            },
        ))
    }

    fn append(&mut self, planes: &Replicated, count: usize) {
        let (first, tile) = (self.count, self.digits() * DIGIT_VALUES * TILE_WORDS);
        self.count += count;
        let words = self.count.div_ceil(64);
        let new_words = count.div_ceil(64);
        self.tiles.update(planes, |tiles, planes| {
            tiles.resize(words.div_ceil(TILE_WORDS) * tile, 0);
            for (at, word) in (first / 64..words).enumerate() {
                let start = word / TILE_WORDS * tile + word % TILE_WORDS;
                let places = tiles[start..].iter_mut().step_by(TILE_WORDS);
                for (place, plane) in places.zip(planes.chunks_exact(new_words)) {
                    *place ^= bits_from(plane, (64 * at) as isize - (first % 64) as isize);
                }
            }
        });
    }
}

/// Returns the 64 bits of a line from `first` on. Those outside it are zeros.
#[inline(always)]
pub(super) fn bits_from(line: &[u64], first: isize) -> u64 {
    let word = |at: isize| line.get(at as usize).copied().unwrap_or(0);
    let both = u128::from(word(first >> 6)) | u128::from(word((first >> 6) + 1)) << 64;
    (both >> (first & 63)) as u64
}

/// Adds to each line the planes whose bits its query's digit has set, by the method of the four Russians. The
/// table lookups depend only on shares, which are uniform.
#[inline(always)]
fn add_picked_planes(
    tiles: &[[Bits256; DIGIT_VALUES]],
    picks: &[[u8; DIGIT_VALUES / 8]],
    digits: usize,
    lines: &mut [u64],
) {
    let line = lines.len() / picks.len();
    let mut sums = Sums([[Bits256::ZERO; 16]; DIGIT_VALUES / 4]);
    for (at, planes) in tiles.iter().enumerate() {
        let (first, digit) = (at / digits * TILE_WORDS, at % digits);
        for (sums, group) in sums.0.iter_mut().zip(planes.as_chunks::<4>().0) {
            let low = [Bits256::ZERO, group[0], group[1], group[0] ^ group[1]];
            let high = [Bits256::ZERO, group[2], group[3], group[2] ^ group[3]];
            for (value, sum) in sums.iter_mut().enumerate() {
                *sum = low[value % 4] ^ high[value / 4];
            }
        }
        let lines = lines[digit * picks.len() / digits * line..].chunks_exact_mut(line);
        for (line, picks) in lines.zip(picks.chunks_exact(digits)) {
            let mut sum = Bits256::ZERO;
            for ([low, high], byte) in sums.0.as_chunks::<2>().0.iter().zip(picks[digit]) {
                sum ^= low[usize::from(byte & 15)] ^ high[usize::from(byte >> 4)];
            }
            line[first..].iter_mut().zip(sum.0).for_each(|(word, sum)| *word ^= sum);
        }
    }
}
