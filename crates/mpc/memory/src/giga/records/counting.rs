//! Counting secret bits. A number is the sum, modulo 2^32, of the holders' *summands*, so that
//! adding takes no message. Nobody learns anything.

use veilram_error::Result;
use veilram_rep3::{BUILDER, HOLDERS, Rep3, Replicated, bit_mask};

use crate::matrix::bit_column;

/// Returns this party's summand of a public number.
pub(super) fn public(engine: &Rep3, number: usize) -> u32 {
    if engine.me() == HOLDERS[0] { number as u32 } else { 0 }
}

pub(super) fn sum(summands: &[u32]) -> u32 {
    summands.iter().fold(0, |sum, &summand| sum.wrapping_add(summand))
}

/// Returns this party's summand of the number of set bits among the first `count`.
pub(super) fn count(engine: &mut Rep3, bits: &Replicated, count: usize) -> Result<u32> {
    summands(engine, bits, count).map(|summands| sum(&summands))
}

/// Turns each of the first `count` bits into a number. A bit is `a ^ b`, where the builder knows
/// `a` and the holders know `b`. The builder deals summands of `a`, and the bit is then `b + (1 -
/// 2b) a`.
pub(super) fn summands(engine: &mut Rep3, bits: &Replicated, count: usize) -> Result<Vec<u32>> {
    let [drawing, receiving] = HOLDERS;
    let me = engine.me();
    let known = engine.split(bits.clone());
    let bit = |at: usize| bit_mask(&known, at) as u32 & 1;
    let dealt = match me == receiving {
        true => engine.net().receive_vec(BUILDER, count)?,
        false => {
            let words = engine.pair(BUILDER + drawing - me).words(count.div_ceil(2));
            bytemuck::cast_slice::<u64, u32>(&words)[..count].to_vec()
        }
    };
    let dealt = dealt.into_iter().enumerate();
    if me == BUILDER {
        let rest: Vec<_> = dealt.map(|(at, drawn)| bit(at).wrapping_sub(drawn)).collect();
        engine.net().send(receiving, &rest);
        engine.net().try_flush();
        return Ok(vec![0; count]);
    }
    let one = public(engine, 1);
    let summand = |(at, dealt): (usize, u32)| {
        dealt.wrapping_mul(1u32.wrapping_sub(2 * bit(at))).wrapping_add(one * bit(at))
    };
    Ok(dealt.map(summand).collect())
}

/// Returns the top bit of each number, by a parallel-prefix adder on the two summands.
pub(super) fn are_negative(engine: &mut Rep3, numbers: &[u32]) -> Result<Replicated> {
    let count = numbers.len();
    let mut half = engine.zero_half(2 * numbers.len());
    let first = if engine.me() == HOLDERS[0] { 0 } else { count };
    half.iter_mut().skip(first).zip(numbers).for_each(|(word, &number)| *word = number.into());
    let mut left = engine.replicate(half, 2 * count)?;
    let right = left.split_off(count);

    let mut carries = engine.and_words(&left, &right)?;
    let digits = left ^ &right;
    let mut passes_on = digits.clone();
    for span in [1, 2, 4, 8, 16] {
        // One word holds both products. The carries' is in its low half, and that of `passes_on` in
        // its high half.
        let twice = passes_on.map_words(|word| word & LOW | word << 32);
        let earlier = carries.zip(&passes_on, |carries, passes_on| {
            let both = carries.iter().zip(passes_on);
            both.map(|(carry, passes)| carry << span & LOW | passes << span << 32).collect()
        });
        let products = engine.and_words(&twice, &earlier)?;
        carries ^= &products;
        passes_on = products.map_words(|word| word >> 32);
    }
    let sums = digits ^ &carries.map_words(|word| word << 1);
    Ok(sums.map(|sums| bit_column(sums, 1, 31)))
}

const LOW: u64 = u32::MAX as u64;
