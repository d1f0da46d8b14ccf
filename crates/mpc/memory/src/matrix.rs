//! Products of secret bits with secret rows, as additive shares.

use std::ops::Range;

use veilram_kernel::Isa;
use veilram_rep3::{Replicated, bit_mask, xor_into};

/// Returns each of the equally long `rows` where its bit is set, and zeros elsewhere.
pub(crate) fn mask_rows(rows: &Replicated, stride: usize, bits: &Replicated) -> Vec<u64> {
    rows.product(bits, rows.words(), |rows, bits, sum| {
        for (at, (sum, row)) in
            sum.chunks_exact_mut(stride).zip(rows.chunks_exact(stride)).enumerate()
        {
            let mask = bit_mask(bits, at);
            sum.iter_mut().zip(row).for_each(|(sum, word)| *sum ^= word & mask);
        }
    })
}

/// Returns for each of the `count` lines of `picks` the XOR of the rows whose bits it has set. Of
/// each row's `stride` words, only `words` are used.
pub(crate) fn combine(
    isa: Isa,
    picks: &Replicated,
    count: usize,
    rows: &Replicated,
    stride: usize,
    words: Range<usize>,
) -> Vec<u64> {
    let line = picks.words() / count;
    rows.product(picks, count * words.len(), |rows, picks, sums| {
        if count == 1 {
            return isa.run(
                #[inline(always)]
                || match stride {
                    1 => add_short_rows::<1>(picks, rows, words.start, sums),
                    2 => add_short_rows::<2>(picks, rows, words.start, sums),
                    3 => add_short_rows::<3>(picks, rows, words.start, sums),
                    4 => add_short_rows::<4>(picks, rows, words.start, sums),
                    _ => add_masked(picks, rows, stride, words.start, sums),
                },
            );
        }
        for (at, word) in words.clone().enumerate() {
            add_by_tables(
                picks.chunks(line.max(1)),
                rows.chunks_exact(stride).map(|row| row[word]),
                sums.iter_mut().skip(at).step_by(words.len()),
            );
        }
    })
}

/// Does what `add_masked` does, in a form that the compiler spreads over several rows at once.
#[inline(always)]
fn add_short_rows<const STRIDE: usize>(picks: &[u64], rows: &[u64], first: usize, sum: &mut [u64]) {
    let mut whole = [0; STRIDE];
    for (rows, picks) in rows.as_chunks::<STRIDE>().0.chunks(64).zip(picks) {
        for (at, row) in rows.iter().enumerate() {
            let mask = (picks >> at & 1).wrapping_neg();
            whole = std::array::from_fn(|word| whole[word] ^ row[word] & mask);
        }
    }
    xor_into(sum, &whole[first..]);
}

#[inline(always)]
fn add_masked(picks: &[u64], rows: &[u64], stride: usize, first: usize, sum: &mut [u64]) {
    for (at, row) in rows.chunks_exact(stride).enumerate() {
        let mask = bit_mask(picks, at);
        sum.iter_mut().zip(&row[first..]).for_each(|(sum, word)| *sum ^= word & mask);
    }
}

/// Adds the picked words of `column` to each line's sum, by the method of the four Russians. The
/// table lookups depend only on shares, which are uniform.
fn add_by_tables<'a>(
    lines: impl ExactSizeIterator<Item = &'a [u64]>,
    mut column: impl ExactSizeIterator<Item = u64>,
    sums: impl Iterator<Item = &'a mut u64>,
) {
    let mut tables = vec![[[0; 16]; 16]; column.len().div_ceil(64)];
    for table in tables.as_flattened_mut() {
        let [a, b, c, d] = [(); 4].map(|()| column.next().unwrap_or(0));
        let low = [0, a, b, a ^ b];
        let high = [0, c, d, c ^ d];
        *table = std::array::from_fn(|nibble| low[nibble % 4] ^ high[nibble / 4]);
    }
    for (sum, line) in sums.zip(lines) {
        for (tables, picks) in tables.iter().zip(line) {
            *sum ^= (0..16).fold(0, |sum, at| sum ^ tables[at][(picks >> (4 * at)) as usize & 15]);
        }
    }
}

/// Returns some words of each of the rows.
pub(crate) fn columns(rows: &[u64], stride: usize, words: Range<usize>) -> Vec<u64> {
    let mut cut = Vec::with_capacity(rows.len() / stride.max(1) * words.len());
    rows.chunks_exact(stride.max(1))
        .for_each(|row| cut.extend(words.clone().map(|word| row[word])));
    cut
}

/// Returns one bit of each of the rows, packed into words.
pub(crate) fn bit_column(rows: &[u64], stride: usize, bit: usize) -> Vec<u64> {
    let word = |rows: &[u64]| {
        rows.chunks_exact(stride).rev().fold(0, |word, row| word << 1 | bit_mask(row, bit) & 1)
    };
    rows.chunks(64 * stride).map(word).collect()
}

/// Returns those bits of one word of a line that stand for the first `count` rows.
pub(crate) fn below(count: usize, word: usize) -> u64 {
    !(!0u64).unbounded_shl(count.saturating_sub(64 * word).min(64) as u32)
}
