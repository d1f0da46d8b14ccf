//! Secret numbers. Each is the sum, modulo 2^128, of the holders' *summands*, so that adding takes no message.
//! Nobody learns anything.

use std::num::Wrapping;

use veilram_error::Result;
use veilram_kernel::transpose;
use veilram_rep3::{BUILDER, HOLDERS, Rep3, Replicated, bit_mask};

use super::rounds::{Bits, Rounds};

/// This party's summand. The builder's is zero.
pub(super) type Number = Wrapping<u128>;

/// Enough bits for any count of entries, and a sign.
pub(super) const COUNT_BITS: usize = 32;
const ZERO: Number = Wrapping(0);

/// Returns this party's summand of a public number.
pub(super) fn public(engine: &Rep3, number: i128) -> Number {
    if engine.me() == HOLDERS[0] { Wrapping(number as u128) } else { ZERO }
}

/// Draws numbers that this party and `peer` both know.
fn draw(engine: &mut Rep3, peer: usize, count: usize) -> Vec<Number> {
    engine.pair(peer).blocks(count).into_iter().map(Wrapping).collect()
}

/// Gives the holders summands of so many numbers that the builder knows.
fn deal(engine: &mut Rep3, count: usize, known: impl Fn(usize) -> Number) -> Result<Vec<Number>> {
    let [drawing, receiving] = HOLDERS;
    match engine.me() {
        BUILDER => {
            let drawn = draw(engine, drawing, count).into_iter().enumerate();
            let rest: Vec<_> = drawn.map(|(at, drawn)| known(at) - drawn).collect();
            engine.net().send(receiving, &rest);
            engine.net().try_flush();
            Ok(vec![ZERO; count])
        }
        me if me == drawing => Ok(draw(engine, BUILDER, count)),
        _ => engine.net().receive_vec(BUILDER, count),
    }
}

fn bit(words: &[u64], at: usize) -> Number {
    Wrapping((bit_mask(words, at) & 1).into())
}

/// Returns a summand of `(a ^ b) x`, which is `b x + (1 - 2b) a x`. The builder knows `a`, and the holders `b`.
fn split_product(b: Number, x: Number, a_times_x: Number) -> Number {
    b * x + (Wrapping(1) - b - b) * a_times_x
}

/// Turns so many bits into numbers. `place` says where each is.
pub(super) fn summands(
    engine: &mut Rep3,
    bits: Replicated,
    count: usize,
    place: impl Fn(usize) -> usize,
) -> Result<Vec<Number>> {
    let known = engine.split(bits);
    let one = public(engine, 1);
    let dealt = deal(engine, count, |at| bit(&known, place(at)))?.into_iter().enumerate();
    Ok(dealt.map(|(at, dealt)| split_product(bit(&known, place(at)), one, dealt)).collect())
}

/// Returns the number of set bits among the first `count`.
pub(super) fn count(engine: &mut Rep3, bits: &Replicated, count: usize) -> Result<Number> {
    const CHUNK: usize = 1 << 18;
    let mut total = ZERO;
    for first in (0..count).step_by(CHUNK) {
        let some = CHUNK.min(count - first);
        let bits = bits.slice(first / 64..(first + some).div_ceil(64));
        total += summands(engine, bits, some, |at| at)?.into_iter().sum::<Number>();
        engine.net().flush()?;
    }
    Ok(total)
}

/// Returns for each operation the sum of the weights whose planes have its bit set.
pub(super) fn weigh(rounds: &Rounds, planes: &[Bits], weights: &[i128]) -> Result<Vec<Number>> {
    let each = planes.len();
    let place = |at: usize| 64 * (at % each) + at / each;
    let bits = summands(&mut rounds.engine(), Bits::join(planes), rounds.count * each, place)?;
    let sum = |bits: &[Number]| {
        bits.iter().zip(weights).map(|(bit, &weight)| bit * Wrapping(weight as u128)).sum()
    };
    Ok(bits.chunks(each).map(sum).collect())
}

/// Returns for each operation the sum of the amounts, up to its own, whose `picks` have its bit set.
///
/// The holders open each amount under a mask that the builder knows, and the builder deals the products of its bits
/// with that mask (Beaver, 1991).
pub(super) fn running_sums(
    engine: &mut Rep3,
    picks: &[Bits],
    amounts: &[Number],
) -> Result<Vec<Number>> {
    let count = amounts.len();
    let known = engine.split(Bits::join(picks));
    let pairs: Vec<_> = (0..count).flat_map(|to| (0..=to).map(move |from| (from, to))).collect();
    let mut masks = vec![ZERO; count];
    for peer in if engine.is_builder() { &HOLDERS[..] } else { &[BUILDER] } {
        masks.iter_mut().zip(draw(engine, *peer, count)).for_each(|(mask, drawn)| *mask += drawn);
    }
    let dealt = deal(engine, 2 * pairs.len(), |at| {
        let (from, to) = pairs[at / 2];
        bit(&known, 64 * from + to) * [Wrapping(1), masks[from]][at % 2]
    })?;
    let mut sums = vec![ZERO; count];
    if engine.is_builder() {
        return Ok(sums);
    }
    // Safe to reveal: the other holder lacks this one's part of the mask.
    let own: Vec<_> = amounts.iter().zip(masks).map(|(amount, mask)| amount - mask).collect();
    let partner = engine.partner();
    engine.net().send(partner, &own);
    let theirs: Vec<Number> = engine.net().receive_vec(partner, count)?;
    for ((from, to), dealt) in pairs.into_iter().zip(dealt.chunks_exact(2)) {
        let product = dealt[0] * (own[from] + theirs[from]) + dealt[1];
        sums[to] += split_product(bit(&known, 64 * from + to), amounts[from], product);
    }
    Ok(sums)
}

/// Takes in the low `bits` of numbers that one holder knows, as planes.
pub(super) async fn input(
    rounds: &Rounds<'_>,
    holder: usize,
    numbers: &[u128],
    bits: usize,
) -> Vec<Bits> {
    let (me, isa) = {
        let engine = rounds.engine();
        (engine.me(), engine.isa())
    };
    let planes = match me == holder {
        true => transpose(isa, bytemuck::cast_slice(numbers), numbers.len(), bits),
        false => vec![0; bits],
    };
    rounds.share(planes).await
}

/// Returns the planes of a sum, and of the carry that leaves each.
pub(super) async fn add(rounds: &Rounds<'_>, left: &[Bits], right: &[Bits]) -> [Vec<Bits>; 2] {
    let both = || left.iter().zip(right);
    let digits: Vec<_> = both().map(|(&a, &b)| a ^ b).collect();
    let generates = rounds.share(both().map(|(&a, &b)| a.times(b))).await;
    let carries = rounds.carries(generates, digits.clone()).await;
    let arriving = std::iter::once(Bits::default()).chain(carries.iter().copied());
    [digits.into_iter().zip(arriving).map(|(digit, carry)| digit ^ carry).collect(), carries]
}

/// Returns the planes of the low `bits` of up to 64 numbers.
pub(super) async fn to_binary(
    rounds: &Rounds<'_>,
    numbers: impl IntoIterator<Item = Number>,
    bits: usize,
) -> Vec<Bits> {
    let own: Vec<_> = numbers.into_iter().map(|number| number.0).collect();
    let [left, right] = HOLDERS.map(|holder| input(rounds, holder, &own, bits));
    let (left, right) = futures_util::future::join(left, right).await;
    let [sum, _] = add(rounds, &left, &right).await;
    sum
}

/// Returns the sign of up to 64 numbers that fit in `bits`.
pub(super) async fn are_negative(
    rounds: &Rounds<'_>,
    numbers: impl IntoIterator<Item = Number>,
    bits: usize,
) -> Bits {
    to_binary(rounds, numbers, bits).await[bits - 1]
}
