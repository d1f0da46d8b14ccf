//! Reading and writing values as decimal integers, on shares. Nobody learns anything.

use std::num::Wrapping;

use futures_util::future::{join, join3};
use veilram_error::Result;
use veilram_rep3::{HOLDERS, Replicated};

use super::content::RecordShape;
use super::numbers::{self, Number};
use super::rounds::{Bits, Rounds, xor_all};
use crate::matrix::columns;

/// The digits of the largest integer of 64 bits.
const DIGITS: usize = 19;
/// Enough bits for a text of 20 digits plus 64 amounts, and a sign.
const SUM_BITS: usize = 72;
/// Where a value's length lies in its last word.
const LENGTH: std::ops::Range<usize> = 32..56;

/// Returns the most characters of a number that a value holds.
fn width(shape: RecordShape) -> usize {
    shape.value_size.min(DIGITS + 1)
}

/// Returns the terms whose AND says that the planes spell this number.
fn spell(rounds: &Rounds, planes: &[Bits], number: usize) -> Vec<Bits> {
    let term = |(at, &plane): (usize, &Bits)| {
        if number >> at & 1 == 1 { plane } else { rounds.not(plane) }
    };
    planes.iter().enumerate().map(term).collect()
}

/// Returns each value's number, which is zero for an absent one, and terms whose AND says that it is a number.
pub(super) async fn parse(
    rounds: &Rounds<'_>,
    shape: RecordShape,
    values: &Replicated,
) -> Result<(Vec<Number>, Vec<Bits>)> {
    let (width, words) = (width(shape), shape.value_words());
    let bytes = rounds.planes(values, 8 * width);
    let last = rounds.planes(&values.map(|values| columns(values, words, words - 1..words)), 64);
    let present = last[63];
    let if_present = |planes, number| [spell(rounds, planes, number), vec![present]].concat();
    let mut tests = vec![if_present(&bytes[..8], b'-'.into())];
    tests.extend((1..=width).map(|length| if_present(&last[LENGTH], length)));
    let characters = async {
        // A digit has bit 4 set and a minus does not, so the first four products are the digit, or zero.
        let products = bytes.chunks(8).flat_map(|byte| {
            [(0, 4), (1, 4), (2, 4), (3, 4), (3, 1), (3, 2)].map(|(a, b)| byte[a].times(byte[b]))
        });
        let products = rounds.share(products).await;
        let is_digit = bytes.chunks(8).zip(products.chunks(6)).map(|(byte, products)| {
            [spell(rounds, &byte[4..], 3), spell(rounds, &products[4..], 0)].concat()
        });
        (rounds.all_of(is_digit.collect()).await, products)
    };
    let (tests, (mut is_allowed, products)) = join(rounds.all_of(tests), characters).await;
    let is_negative = tests[0];
    let has_length = |length: usize| tests[length];
    is_allowed[0] = is_allowed[0] ^ is_negative;

    let from_the_right = (0..4 * width).map(|at| {
        let (place, bit) = (at / 4, at % 4);
        (place + 1..=width).fold(0, |sum, length| {
            sum ^ has_length(length).times(products[6 * (length - 1 - place) + bit])
        })
    });
    let is_inside = |at: usize| xor_all((at + 1..=width).map(has_length));
    let faults = (0..width).map(|at| is_inside(at).times(rounds.not(is_allowed[at])));
    let faults = faults.chain([has_length(1).times(is_negative)]);
    let (digits, mut faults) = join(rounds.share(from_the_right), rounds.share(faults)).await;
    faults.push(present ^ is_inside(0));

    // Flipping all bits turns each digit d into 15 - d, which negates the number but for a constant.
    let mut planes: Vec<_> = digits.into_iter().map(|plane| plane ^ is_negative).collect();
    let mut weights: Vec<_> =
        (0..4 * width as u32).map(|at| 10i128.pow(at / 4) << (at % 4)).collect();
    planes.push(is_negative);
    weights.push(-weights.iter().sum::<i128>());
    Ok((numbers::weigh(rounds, &planes, &weights)?, spell(rounds, &faults, 0)))
}

/// Returns whether each number is below the range, or above it. The range is that of 64 bits, as far as a value can
/// hold its text.
pub(super) async fn overflows(rounds: &Rounds<'_>, shape: RecordShape, sums: &[Number]) -> Bits {
    let most = 10i128.pow(width(shape) as u32);
    let range = [(1 - most / 10).max(i64::MIN.into()), (most - 1).min(i64::MAX.into())];
    let [lowest, highest] = range.map(|end| numbers::public(&rounds.engine(), end));
    let is_below = numbers::are_negative(rounds, sums.iter().map(|sum| sum - lowest), SUM_BITS);
    let is_above = numbers::are_negative(rounds, sums.iter().map(|sum| highest - sum), SUM_BITS);
    let (is_below, is_above) = join(is_below, is_above).await;
    is_below ^ is_above
}

/// Returns the low digits of a summand, with four bits for each.
fn packed_digits(summand: Number, is_signed: bool) -> u128 {
    let modulus = 10u128.pow(DIGITS as u32);
    let rest = match is_signed {
        true => (summand.0 as i128).rem_euclid(modulus as i128) as u64,
        false => (summand.0 % modulus) as u64,
    };
    (0..DIGITS as u32).map(|place| u128::from(rest / 10u64.pow(place) % 10) << (4 * place)).sum()
}

/// Adds the summands of numbers that are not negative, in decimal. Each digit comes with four planes and its
/// carry. One without a carry is still 6 too large.
///
/// The summands' sum wraps around exactly if either has its top bit set. So the first counts as signed, and the
/// second does unless the first has that bit.
async fn raw_digits(rounds: &Rounds<'_>, sums: &[Number]) -> Vec<Bits> {
    const BITS: usize = 4 * DIGITS;
    // With 6 added to each digit, a binary carry out of it is a decimal one.
    const SIXES: u128 = 6 * (((1 << BITS) - 1) / 15);
    let each =
        |number: &dyn Fn(Number) -> u128| sums.iter().map(|&sum| number(sum)).collect::<Vec<_>>();
    let first = each(&|sum| (packed_digits(sum, true) + SIXES) | sum.0 >> 127 << BITS);
    let signed = each(&|sum| packed_digits(sum, true));
    let change = each(&|sum| packed_digits(sum, true) ^ packed_digits(sum, false));
    let (first, signed, change) = join3(
        numbers::input(rounds, HOLDERS[0], &first, BITS + 1),
        numbers::input(rounds, HOLDERS[1], &signed, BITS),
        numbers::input(rounds, HOLDERS[1], &change, BITS),
    )
    .await;
    let change = rounds.share(change.iter().map(|plane| plane.times(first[BITS]))).await;
    let second: Vec<_> = signed.into_iter().zip(change).map(|(a, b)| a ^ b).collect();
    let [sum, carries] = numbers::add(rounds, &first[..BITS], &second).await;
    sum.chunks(4)
        .zip(carries.chunks(4))
        .flat_map(|(sum, carries)| [sum, &carries[3..]].concat())
        .collect()
}

/// Returns the four planes of each digit of the numbers' magnitudes, and the numbers' own 64 planes.
async fn digits(rounds: &Rounds<'_>, sums: &[Number]) -> (Vec<[Bits; 4]>, Vec<Bits>) {
    let negated: Vec<_> = sums.iter().map(|sum| Wrapping(0) - sum).collect();
    let binary = numbers::to_binary(rounds, sums.iter().copied(), 64);
    let (plus, minus, binary) =
        join3(raw_digits(rounds, sums), raw_digits(rounds, &negated), binary).await;
    let change = rounds
        .share(plus.iter().zip(minus).map(|(&plus, minus)| (plus ^ minus).times(binary[63])))
        .await;
    let raw: Vec<_> = plus.into_iter().zip(change).map(|(a, b)| a ^ b).collect();
    // Taking 6 from four bits is adding 10 to them.
    let corrects = |raw: &[Bits]| rounds.not(raw[4]);
    let into_2 = rounds.share(raw.chunks(5).map(|raw| raw[1].times(corrects(raw)))).await;
    let into_3 =
        rounds.share(raw.chunks(5).zip(&into_2).map(|(raw, &carry)| raw[2].times(carry))).await;
    let digit = |(at, raw): (usize, &[Bits])| {
        [raw[0], raw[1] ^ corrects(raw), raw[2] ^ into_2[at], raw[3] ^ corrects(raw) ^ into_3[at]]
    };
    (raw.chunks(5).enumerate().map(digit).collect(), binary)
}

/// Returns a present value with each number's text, and the numbers' 64 planes. What a number beyond the range
/// gives has no meaning.
pub(super) async fn format(
    rounds: &Rounds<'_>,
    shape: RecordShape,
    sums: &[Number],
) -> (Replicated, Vec<Bits>) {
    let (width, words, zero) = (width(shape), shape.value_words(), Bits::default());
    let (digits, binary) = digits(rounds, sums).await;
    let are_zero =
        rounds.all_of(digits.iter().rev().map(|digit| spell(rounds, digit, 0)).collect()).await;
    let mut is_shown = rounds.carries(spell(rounds, &are_zero, 0), are_zero).await;
    is_shown.reverse();
    is_shown[0] = rounds.ones;
    is_shown.extend([zero; 2]);
    // Places are counted from the right. The minus takes the first that shows no digit.
    let has_digits =
        |count: usize| if count == 0 { zero } else { is_shown[count - 1] ^ is_shown[count] };
    let is_minus =
        rounds.share((0..=DIGITS + 1).map(|place| has_digits(place).times(binary[63]))).await;
    let has_length = |length: usize| has_digits(length) ^ is_minus[length] ^ is_minus[length - 1];
    let character = |place: usize| {
        let ([a, b, c, d], minus) =
            (digits.get(place).copied().unwrap_or_default(), is_minus[place]);
        [a ^ minus, b, c ^ minus, d ^ minus, is_shown[place], is_shown[place] ^ minus, zero, zero]
    };
    let characters: Vec<_> = (0..width).map(character).collect();
    let from_the_left = (0..8 * width).map(|at| {
        let (byte, bit) = (at / 8, at % 8);
        (byte + 1..=width).fold(0, |sum, length| {
            sum ^ has_length(length).times(characters[length - 1 - byte][bit])
        })
    });
    let text = rounds.rows(&rounds.share(from_the_left).await);

    let mut last = [zero; 64];
    for (bit, plane) in last[LENGTH].iter_mut().enumerate() {
        *plane = xor_all((1..=width).filter(|length| length >> bit & 1 == 1).map(has_length));
    }
    last[63] = rounds.ones;
    let values = text.zip(&rounds.rows(&last), |text, last| {
        let mut values = vec![0; last.len() * words];
        for ((value, text), last) in
            values.chunks_mut(words).zip(text.chunks(width.div_ceil(8))).zip(last)
        {
            value[..text.len()].copy_from_slice(text);
            value[words - 1] ^= last;
        }
        values
    });
    (values, binary)
}
