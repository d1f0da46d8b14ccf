//! Moving the bits of one share of a plane. The bits past a plane's length are rubbish.

use std::ops::Range;

pub(crate) fn words_for(bits: usize) -> usize {
    bits.div_ceil(64)
}

pub(crate) fn get(words: &[u64], at: usize) -> bool {
    words[at / 64] >> (at % 64) & 1 == 1
}

/// Clears the bits of the last word that lie past `length`.
pub(crate) fn clear_tail(words: &mut [u64], length: usize) {
    if let Some(last) = words.last_mut() {
        *last &= !0 >> (length.wrapping_neg() % 64);
    }
}

pub(crate) fn slice(words: &[u64], bits: Range<usize>) -> Vec<u64> {
    let (words, shift) = (&words[bits.start / 64..], bits.start % 64);
    let above = words.iter().skip(1).chain([&0]);
    let shifted = |(low, high): (&u64, &u64)| low >> shift | high << 1 << (63 - shift);
    words.iter().zip(above).take(words_for(bits.len())).map(shifted).collect()
}

/// Adds `count` bits to the `length` that there are.
pub(crate) fn append(words: &mut Vec<u64>, length: usize, more: &[u64], count: usize) {
    let (more, shift) = (&more[..words_for(count)], length % 64);
    if shift == 0 {
        return words.extend_from_slice(more);
    }
    clear_tail(words, length);
    let mut carried = words.pop().unwrap_or(0);
    words.extend(
        more.iter()
            .map(|word| word << shift | std::mem::replace(&mut carried, word >> (64 - shift))),
    );
    words.push(carried);
    words.truncate(words_for(length + count));
}

pub(crate) fn reverse(words: &[u64], length: usize) -> Vec<u64> {
    let reversed: Vec<_> = words.iter().rev().map(|word| word.reverse_bits()).collect();
    slice(&reversed, 64 * words.len() - length..64 * words.len())
}

/// Mask `i` keeps every other group of 2^`i` bits.
const GROUPS: [u64; 6] = [!0 / 3, !0 / 5, !0 / 17, !0 / 257, !0 / 65_537, !0 >> 32];

/// Returns `count` bits: number `first`, which is 0 or 1, and every second one after it.
pub(crate) fn every_other(words: &[u64], first: usize, count: usize) -> Vec<u64> {
    let squeezed = |word: u64| {
        (0..5)
            .fold(word >> first & GROUPS[0], |word, at| (word | word >> (1 << at)) & GROUPS[at + 1])
    };
    let joined = |two: &[u64]| squeezed(two[0]) | squeezed(two[two.len() - 1]) << 32;
    words.chunks(2).take(words_for(count)).map(joined).collect()
}

/// Undoes [`every_other`].
pub(crate) fn interleave(even: &[u64], odd: &[u64], length: usize) -> Vec<u64> {
    let spread = |words: &[u64], at: usize| {
        let half = words.get(at / 2).map_or(0, |word| word >> (at % 2 * 32) & GROUPS[5]);
        (0..5).rev().fold(half, |word, at| (word | word << (1 << at)) & GROUPS[at])
    };
    (0..words_for(length)).map(|at| spread(even, at) | spread(odd, at) << 1).collect()
}

#[cfg(test)]
mod tests {
    use veilram_kernel::{Isa, Prg};

    use super::*;

    fn listed(words: &[u64], length: usize) -> Vec<bool> {
        assert_eq!(words.len(), words_for(length));
        (0..length).map(|at| get(words, at)).collect()
    }

    #[test]
    fn bits_move_as_in_a_list() {
        let mut random = Prg::new(Isa::best(), 20);
        for length in [0, 1, 2, 63, 64, 65, 127, 128, 129, 200] {
            let words = random.words(words_for(length));
            let all = listed(&words, length);
            for cut in 0..=length {
                let mut front = slice(&words, 0..cut);
                let back = slice(&words, cut..length);
                assert_eq!(listed(&back, length - cut), all[cut..]);
                append(&mut front, cut, &back, length - cut);
                assert_eq!(listed(&front, length), all);
            }
            assert!(listed(&reverse(&words, length), length).iter().eq(all.iter().rev()));
            let [even, odd] =
                [0, 1].map(|first| every_other(&words, first, (length + 1 - first) / 2));
            assert!(listed(&odd, length / 2).iter().eq(all.iter().skip(1).step_by(2)));
            assert_eq!(listed(&interleave(&even, &odd, length), length), all);
        }
    }
}
