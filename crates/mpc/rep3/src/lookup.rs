//! Choosing among candidates by tables that the builder deals. The builder receives nothing.
//!
//! A difference is zero if its masked form equals its mask, which is if the two differ in no bit. The holders
//! count those bits on shares modulo 128, and look the count up in a table that is one at zero alone. Each of the
//! four values that they open has a fresh mask, of which either holder knows only its own part.

use veilram_channels::Flow;
use veilram_error::Result;

use crate::{BUILDER, Candidate, HOLDERS, Rep3, bit_mask};

/// The most bits that can be compared. Their count has to stay below 128.
const MAX_BITS: usize = 80;
const COUNT_BITS: usize = 7;
const MASK_WORDS: usize = 3;
const TABLE_WORDS: usize = 12;

/// The masks of one candidate, or a holder's part of them.
#[derive(Clone, Copy)]
struct Masks {
    difference: u128,
    value: u64,
    /// The parts of this one add up modulo 128. Those of the others are XOR shares.
    count: u32,
    /// This is all ones or zero.
    outcome: u64,
}

impl Masks {
    fn new([low, high, value]: [u64; MASK_WORDS], compared: u128) -> Self {
        Self {
            difference: wide(low, high) & compared,
            value,
            count: (high >> 32) as u32 & 127,
            outcome: (high >> 63).wrapping_neg(),
        }
    }

    fn join(self, other: Self) -> Self {
        Self {
            difference: self.difference ^ other.difference,
            value: self.value ^ other.value,
            count: (self.count + other.count) & 127,
            outcome: self.outcome ^ other.outcome,
        }
    }
}

/// A holder's share of what the builder works out from one candidate's masks.
struct Table {
    /// Each bit of the difference's mask as a number modulo 128. A plane has one binary digit of them all.
    planes: [u128; COUNT_BITS],
    /// Only the bit at the count's mask is set.
    at_zero: u128,
    /// The AND of the masks of the outcome and the value.
    product: u64,
}

impl Table {
    fn read(words: &[u64; TABLE_WORDS]) -> Self {
        let tops = wide(words[7], words[8]);
        Self {
            planes: std::array::from_fn(|at| wide(words[at], (tops >> (16 * at)) as u16 as u64)),
            at_zero: wide(words[9], words[10]),
            product: words[11],
        }
    }

    /// Turns one holder's random share into the other's. The bits that `read` passes over stay random.
    fn complete(words: &mut [u64; TABLE_WORDS], masks: Masks) {
        let drawn = Self::read(words);
        let mut tops = wide(words[7], words[8]);
        let (mut digit, mut borrow) = (masks.difference, 0);
        for (at, plane) in drawn.planes.into_iter().enumerate() {
            let change = digit ^ borrow;
            words[at] ^= change as u64;
            tops ^= change >> 64 << (16 * at);
            borrow = !digit & (plane | borrow) | plane & borrow;
            digit = 0;
        }
        [words[7], words[8]] = halves(tops);
        [words[9], words[10]] = halves(drawn.at_zero ^ 1 << masks.count);
        words[11] ^= masks.outcome & masks.value;
    }

    /// Returns a share of the number of bits in which the mask differs from `masked`, less the bits that are set
    /// in `masked`.
    fn distance(&self, masked: u128, compared: u128) -> u32 {
        self.planes.iter().rfold(0u32, |sum, plane| {
            let [added, taken] =
                [compared ^ masked, masked].map(|bits| (plane & bits).count_ones());
            sum.wrapping_mul(2).wrapping_add(added).wrapping_sub(taken)
        })
    }
}

fn wide(low: u64, high: u64) -> u128 {
    u128::from(low) | u128::from(high) << 64
}

fn halves(block: u128) -> [u64; 2] {
    [block as u64, (block >> 64) as u64]
}

impl Rep3 {
    /// Does what [`Self::choose`] does.
    pub(crate) fn choose_by_lookup(
        &mut self,
        candidates: &[Candidate],
        bits: usize,
    ) -> Result<Vec<u64>> {
        assert!(bits <= MAX_BITS);
        let count = candidates.len();
        let compared = !(!0 << bits);
        let [receiving, drawing] = HOLDERS;
        let mut tables = match self.me() == receiving {
            true => self.channels.receive_vec(BUILDER, count * TABLE_WORDS)?,
            false => self.pads(drawing).words(count * TABLE_WORDS),
        };
        let mut chosen = Vec::new();
        if self.is_builder() {
            let [first, second] = HOLDERS.map(|holder| self.draw_masks(holder, count, compared));
            for ((table, first), second) in
                tables.as_chunks_mut().0.iter_mut().zip(first).zip(second)
            {
                Table::complete(table, first.join(second));
            }
            self.send_ahead(receiving, &tables)?;
        } else {
            let masks = self.draw_masks(BUILDER, count, compared);
            chosen = self.look_up(candidates, &masks, tables.as_chunks().0, compared)?;
        }
        self.replicate(chosen, count).map(|chosen| self.split(chosen))
    }

    fn draw_masks(&mut self, peer: usize, count: usize, compared: u128) -> Vec<Masks> {
        let words = self.pair(peer).words(count * MASK_WORDS);
        words.as_chunks().0.iter().map(|&words| Masks::new(words, compared)).collect()
    }

    /// Returns a holder's halves of the chosen values.
    fn look_up(
        &mut self,
        candidates: &[Candidate],
        masks: &[Masks],
        tables: &[[u64; TABLE_WORDS]],
        compared: u128,
    ) -> Result<Vec<u64>> {
        // One holder adds what both know.
        let is_first = self.me() == HOLDERS[0];
        let hide = |(candidate, masks): (&Candidate, &Masks)| {
            let [low, high] = halves(candidate.difference & compared ^ masks.difference);
            [low, high, candidate.on_match ^ masks.value]
        };
        let mut opened: Vec<_> = candidates.iter().zip(masks).map(hide).collect();
        self.open_halves(opened.as_flattened_mut())?;

        let mut counts = vec![0; candidates.len()];
        self.isa.run(
            #[inline(always)]
            || {
                for (at, count) in counts.iter_mut().enumerate() {
                    let masked = wide(opened[at][0], opened[at][1]) & compared;
                    let known = masks[at].count + u32::from(is_first) * masked.count_ones();
                    let distance = Table::read(&tables[at]).distance(masked, compared);
                    *count = distance.wrapping_add(known) as u8 & 127;
                }
            },
        );
        self.channels.send(self.partner(), &counts);
        let theirs: Vec<u8> = self.channels.receive_vec(self.partner(), counts.len())?;
        counts
            .iter_mut()
            .zip(theirs)
            .for_each(|(own, theirs)| *own = own.wrapping_add(theirs) & 127);
        self.channels.transcribe(Flow::Opened, &counts);

        let mut outcomes = vec![0; counts.len().div_ceil(64)];
        for (at, &count) in counts.iter().enumerate() {
            let outcome = (Table::read(&tables[at]).at_zero >> count) as u64 ^ masks[at].outcome;
            outcomes[at / 64] |= (outcome & 1) << (at % 64);
        }
        self.open_halves(&mut outcomes)?;

        let product = |at: usize| {
            let (outcome, value, masks) = (bit_mask(&outcomes, at), opened[at][2], masks[at]);
            let known = value & u64::from(is_first).wrapping_neg();
            outcome & (known ^ masks.value)
                ^ masks.outcome & value
                ^ Table::read(&tables[at]).product
        };
        Ok((0..candidates.len()).map(|at| product(at) ^ candidates[at].always).collect())
    }
}
