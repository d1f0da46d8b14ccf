//! Dropping blank rows before the bottom level is built (Figure 4, Rebuild, step 3).
//!
//! The rows are shuffled, and the holders learn which to keep. That is safe only if the number
//! kept is public, so blanks are added to fill the kept rows up to the capacity.

use veilram_error::{Error, ErrorKind, Result};
use veilram_rep3::{BUILDER, Rep3, Replicated, bit_mask};

use super::row::{RowLayout, Rows, alibi};
use crate::matrix::bit_column;

/// Which rows hold an entry, and what is public about their number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Occupancy {
    /// The live rows hold the entries, and they are exactly the capacity.
    Full,
    /// The live rows hold the entries, and they are at most the capacity.
    Live,
    /// Only those live rows hold an entry whose value has its top bit set.
    Present,
}

/// Leaves `capacity` rows, with every entry among them. Their Alibi bits have to be clear, since
/// one of those marks the rows to keep. `number` names this cleansing for the audit.
pub(super) fn cleanse(
    engine: &mut Rep3,
    layout: RowLayout,
    occupancy: Occupancy,
    capacity: usize,
    rows: &mut Rows,
    number: u64,
) -> Result<()> {
    let live_bit = 64 * layout.head_words() - 1;
    let keep_flag = alibi(0);
    let mut keep = bit_column(&rows.half, layout.stride(), live_bit);
    let mut fillers = Vec::new();
    if occupancy != Occupancy::Full {
        let mut entries = engine.replicate(keep, rows.count.div_ceil(64))?;
        if occupancy == Occupancy::Present {
            let present = bit_column(&rows.half, layout.stride(), live_bit + layout.value_bits);
            let present = engine.replicate(present, entries.words())?;
            entries = engine.and_words(&entries, &present)?;
        }
        let count = count_ones(engine, entries.clone())?;
        let beyond = at_least(engine, &count, capacity + 1)?;
        // Safe to reveal: it is one unless the program has broken the capacity that it stated.
        match engine.open(&beyond.map(|bits| vec![bit_mask(bits, capacity) & 1]))?[0] {
            1 => {}
            0 if occupancy == Occupancy::Present => {
                let message = format!("the map holds more than its capacity of {capacity} entries");
                return Err(engine.net().fail(Error::new(ErrorKind::Full, message)));
            }
            _ => {
                let suspects: Vec<_> = engine.net().others().collect();
                return Err(engine
                    .net()
                    .protocol_violation(&suspects, "the count of entries is impossible"));
            }
        }
        keep = engine.halve(entries);
        fillers = engine.halve(beyond);
    }
    let real = rows.count;
    rows.append_blanks(engine, layout, if occupancy == Occupancy::Full { 0 } else { capacity });
    for (at, flags) in rows.flags_mut(layout).enumerate() {
        *flags ^=
            keep_flag & if at < real { bit_mask(&keep, at) } else { bit_mask(&fillers, at - real) };
    }

    engine.shuffle(&mut rows.half, rows.count, layout.stride())?;
    let mut keep = bit_column(
        &rows.half,
        layout.stride(),
        64 * layout.flags_word() + keep_flag.ilog2() as usize,
    );
    // Safe to reveal: a uniform set of a public size.
    engine.open_halves(&mut keep)?;
    let kept = || (0..64 * keep.len()).filter(|&at| bit_mask(&keep, at) != 0);
    engine.note("kept rows", number, rows.count as u128, kept().map(|at| at as u128));
    let count: usize = keep.iter().map(|word| word.count_ones() as usize).sum();
    if !engine.is_builder()
        && (count != capacity || keep[keep.len() - 1] >> ((rows.count - 1) % 64) > 1)
    {
        let suspects = [BUILDER, engine.partner()];
        return Err(engine
            .net()
            .protocol_violation(&suspects, "the number of entries has changed"));
    }
    rows.retain(layout, capacity, |at| bit_mask(&keep, at) != 0);
    rows.flags_mut(layout).for_each(|flags| *flags &= !keep_flag);
    rows.half.shrink_to_fit();
    Ok(())
}

/// Counts the set bits. Returns the count's binary digits from the lowest, each in the lowest bit
/// of a word. It adds one half of many numbers to the other, until one number is left.
fn count_ones(engine: &mut Rep3, bits: Replicated) -> Result<Vec<Replicated>> {
    let mut numbers = 64 * bits.words();
    let mut digits = vec![bits];
    while numbers > 1 {
        numbers = if numbers > 64 { (numbers / 64).div_ceil(2) * 64 } else { numbers / 2 };
        let words = numbers.div_ceil(64);
        let mut carry = Replicated::zeros(words);
        for digit in &mut digits {
            let mut other = if numbers >= 64 {
                digit.split_off(words)
            } else {
                digit.map_words(|word| word >> numbers)
            };
            other.append(&Replicated::zeros(words - other.words()));
            *digit ^= &carry;
            let both = engine.and_words(digit, &(carry.clone() ^ &other))?;
            *digit ^= &other;
            carry ^= &both;
        }
        digits.push(carry);
    }
    Ok(digits)
}

/// Returns for each number below `range` whether it is at least the secret one with these `digits`.
fn at_least(engine: &mut Rep3, digits: &[Replicated], range: usize) -> Result<Replicated> {
    let words = range.div_ceil(64);
    let mut so_far = engine.public(vec![!0; words]);
    for (weight, digit) in digits.iter().enumerate() {
        let digit = digit.map(|digit| vec![bit_mask(digit, 0); words]);
        let public_digits = |word: usize| match weight.checked_sub(6) {
            Some(above) => ((word >> above) as u64 & 1).wrapping_neg(),
            None => !(u64::MAX / ((1 << (1 << weight)) + 1)),
        };
        let both = engine.and_words(&so_far, &digit)?;
        let choose = |so_far: &[u64], clear: &[u64]| {
            (0..words)
                .map(|at| so_far[at] & !public_digits(at) | clear[at] & public_digits(at))
                .collect()
        };
        so_far = so_far.zip(&engine.not(&digit), choose) ^ &both;
    }
    Ok(so_far)
}
