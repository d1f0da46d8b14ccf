//! Finding an index in the stashes of all levels at once. Nobody learns anything.
//!
//! Gates take 32 bytes for each bit of each stashed index. With *digits*, each value of a digit has
//! a *plane*: a shared bit for every stashed block, set where its index has that value. The sought
//! digit selects its plane, and gates only join the digits. That takes one more round trip.

use std::ops::Range;

use veilram_circuit::{Party, Uint, Wire};
use veilram_error::Result;
use veilram_yao::Yao;

use super::level::{Level, bits_for};
use super::position_map::PACK_BITS;

/// Cuts an index into equal digits of at most `most` bits.
pub(super) fn digits(bits: usize, most: usize) -> impl ExactSizeIterator<Item = Range<usize>> {
    let count = bits.div_ceil(most);
    (0..count).map(move |at| at * bits / count..(at + 1) * bits / count)
}

pub(super) struct Search {
    digit_bits: Option<usize>,
    /// The planes, ordered by level, then digit, then value.
    planes: Vec<Vec<u64>>,
}

impl Search {
    pub fn new(digit_bits: Option<usize>) -> Self {
        Self { digit_bits, planes: Vec::new() }
    }

    /// Returns for each level, from the data down, which block in its stash belongs to `index`.
    /// Between two calls each stash has to gain one block, or all have to be emptied.
    pub fn run(
        &mut self,
        party: &Party,
        levels: &[&Level],
        index: &Uint,
    ) -> Result<Vec<Vec<Wire>>> {
        let sought: Vec<_> = (levels.iter().zip((0..).step_by(PACK_BITS)))
            .map(|(level, first)| index.slice(first..first + bits_for(level.count)))
            .collect();
        let sought: Vec<_> = sought.iter().map(Uint::wires).collect();
        match self.digit_bits {
            Some(most) if levels[0].stashed() > 0 => self.by_digits(party, levels, &sought, most),
            _ => {
                self.planes.clear();
                let each = levels.iter().zip(sought);
                Ok(each.map(|(level, key)| party.matches(key, &level.indexes, key.len())).collect())
            }
        }
    }

    fn by_digits(
        &mut self,
        party: &Party,
        levels: &[&Level],
        sought: &[&[Wire]],
        most: usize,
    ) -> Result<Vec<Vec<Wire>>> {
        let one_hot = |index: &[Wire]| {
            let decode =
                |digit: Range<usize>| party.decode(&index[digit.clone()], 1 << digit.len());
            digits(index.len(), most).flat_map(decode).collect::<Vec<_>>()
        };
        let stashed = levels[0].stashed();
        let stride = levels[0].stashed().div_ceil(64);
        let newest: Vec<_> = (levels.iter().zip(sought))
            .flat_map(|(level, key)| one_hot(&level.indexes[(stashed - 1) * key.len()..]))
            .collect();
        self.planes.resize(newest.len(), Vec::new());
        for (plane, wire) in self.planes.iter_mut().zip(newest) {
            plane.resize(stride, 0);
            plane[stride - 1] |= (wire as u64 & 1) << ((stashed - 1) % 64);
        }

        let picks: Vec<_> = sought.iter().flat_map(|key| one_hot(key)).collect();
        let agreeing = party.with(|engine: &mut Yao| {
            let masking = engine.begin_masking(&picks, &self.planes.concat(), stride)?;
            let products = engine.finish_masking(masking)?;
            let mut products = products.chunks_exact(stride);
            let mut shares = Vec::new();
            for digit in sought.iter().flat_map(|key| digits(key.len(), most)) {
                let mut sum = vec![0; stride];
                for product in products.by_ref().take(1 << digit.len()) {
                    sum.iter_mut().zip(product).for_each(|(sum, word)| *sum ^= word);
                }
                shares.extend((0..stashed).map(|at| sum[at / 64] >> (at % 64) & 1));
            }
            let word = |bits: &[u64]| bits.iter().rev().fold(0, |word, bit| word << 1 | bit);
            engine.to_wires(&shares.chunks(64).map(word).collect::<Vec<_>>(), 0..shares.len())
        })?;
        let mut agreeing = agreeing.into_iter();
        let join = |key: &&[Wire]| {
            let wires = digits(key.len(), most).len() * stashed;
            party.all(agreeing.by_ref().take(wires).collect(), stashed)
        };
        Ok(sought.iter().map(join).collect())
    }
}
