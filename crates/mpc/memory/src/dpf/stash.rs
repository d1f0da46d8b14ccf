//! The differences that were written since the last folding, found in the rounds of the main read.
//!
//! An index is split into two digits. One table has a row for each value of the high digit, with a bit for
//! each write that says whether it has that digit. The other has a row for each value of the low digit, with
//! each write's difference or zero. The inner product of an index's two rows is all that was added to it.

use veilram_kernel::Isa;
use veilram_rep3::{Replicated, bit_mask};

use super::plan::DpfPlan;
use super::planes::{Selection, add_outer, add_selected, parities};

pub(super) struct Stash {
    width: usize,
    /// The rows of the table of matches, and of the table of differences.
    pub rows: [usize; 2],
    /// Each table is a list of planes. A write adds one to the first, and `width` to the second.
    tables: [Replicated; 2],
    pub writes: usize,
}

impl Stash {
    pub fn new(plan: DpfPlan, entries: usize, width: usize) -> Self {
        let rows = [entries.div_ceil(1 << plan.low_bits), 1 << plan.low_bits];
        Self { width, rows, tables: Default::default(), writes: 0 }
    }

    /// Returns the words that a write adds to each table.
    fn column_words(&self) -> [usize; 2] {
        [self.rows[0].div_ceil(64), self.rows[1].div_ceil(64) * self.width]
    }

    /// Returns an additive share of a write's planes. The difference counts only where its bit is set.
    pub fn column(
        &self,
        isa: Isa,
        digits: &[Selection],
        counts: &Replicated,
        difference: &Replicated,
    ) -> Vec<u64> {
        let [matches, differences] = self.column_words();
        let mut planes = vec![0; matches + differences];
        let (first, second) = planes.split_at_mut(matches);
        add_outer(isa, first, digits[0].each_ref().map(Vec::as_slice), counts);
        add_outer(isa, second, digits[1].each_ref().map(Vec::as_slice), difference);
        planes
    }

    /// Adds the reshared result of [`Self::column`], which is taken from the front of `shares`.
    pub fn push(&mut self, shares: &Replicated, front: &mut usize) {
        for (words, table) in self.column_words().into_iter().zip(&mut self.tables) {
            table.append(&shares.slice(*front..*front + words));
            *front += words;
        }
        self.writes += 1;
    }

    pub fn clear(&mut self) {
        (self.tables, self.writes) = Default::default();
    }

    /// Returns the words in the result of [`Self::rows_of`].
    pub fn row_words(&self) -> usize {
        self.writes.div_ceil(64) + (self.writes * self.width).div_ceil(64)
    }

    /// Returns an additive share of an index's two rows.
    pub fn rows_of(&self, isa: Isa, digits: &[Selection]) -> Vec<u64> {
        let mut rows = Vec::with_capacity(self.row_words());
        for ((table, digit), planes) in
            self.tables.iter().zip(digits).zip([self.writes, self.writes * self.width])
        {
            let mut sums = vec![0; planes];
            add_selected(
                isa,
                [&table.own, &table.next],
                digit.each_ref().map(Vec::as_slice),
                &mut sums,
            );
            rows.extend(parities(&sums));
        }
        rows
    }

    /// Returns an additive share of the inner product of two reshared rows.
    pub fn correction(&self, mut matches: Replicated) -> Vec<u64> {
        let differences = matches.split_off(self.writes.div_ceil(64));
        let stride = self.width.div_ceil(64);
        let mut sum = differences.product(&matches, stride, |differences, matches, sum| {
            let word = |at: usize| differences.get(at).copied().map_or(0, u128::from);
            for write in 0..self.writes {
                let (first, shift) = (write * self.width / 64, write * self.width % 64);
                for (at, sum) in (first..).zip(sum.iter_mut()) {
                    *sum ^= ((word(at) | word(at + 1) << 64) >> shift) as u64
                        & bit_mask(matches, write);
                }
            }
        });
        sum[stride - 1] &= !0 >> (self.width.wrapping_neg() % 64);
        sum
    }
}
