//! Combining the rows of a column in logarithmically many steps: to one row, or cumulatively.

use veilram_circuit::Uint;
use veilram_error::Result;

use crate::bulk::Bulk;
use crate::column::{Column, bits_for};

/// Among three, a scan of so few rows takes log n times the gates in order to halve its rounds.
const SHORT_SCAN: usize = 2048;

/// An associative function of an earlier number and a later one, whose result is as wide as they are.
pub type Combine<'a> = &'a dyn Fn(&Uint, &Uint) -> Uint;

/// Returns the lesser number.
pub(crate) fn least(a: &Uint, b: &Uint) -> Uint {
    b.less_than(a).select(b, a)
}

impl Bulk {
    fn combine(&self, earlier: &Column, later: &Column, combine: Combine<'_>) -> Result<Column> {
        self.map(&[earlier, later], |x| combine(&x[0], &x[1]))
    }

    /// Combines all rows into one, in any order. No rows give none.
    pub(crate) fn reduce(&self, column: &Column, combine: Combine<'_>) -> Result<Column> {
        let mut column = column.clone();
        while let rows @ 2.. = column.rows {
            let half = rows / 2;
            let pairs =
                self.combine(&column.slice(0..half), &column.slice(half..2 * half), combine)?;
            column = Column::stack(&[&pairs, &column.slice(2 * half..rows)]);
        }
        Ok(column)
    }

    /// Returns one row with the exact sum. Each step turns three rows into two, in one round and with one
    /// gate a bit, which is less than it would take to convert them to arithmetic shares.
    pub(crate) fn sum(&self, column: &Column) -> Result<Column> {
        let width = column.width() + bits_for(column.rows);
        let mut column = Column::stack(&[column, &self.constant(0, 1, column.width())]);
        while let rows @ 3.. = column.rows {
            let (third, wider) = (rows / 3, width.min(column.width() + 1));
            let [a, b, c] = [0, 1, 2].map(|part| column.slice(part * third..(part + 1) * third));
            let both = self.map(&[&a, &b, &c], |x| {
                let carries = ((&x[0] ^ &x[2]) & (&x[1] ^ &x[2])) ^ &x[2];
                Uint::join(
                    x[0].party(),
                    &[(&x[0] ^ &x[1] ^ &x[2]).resize(wider), carries.resize(wider) << 1],
                )
            })?;
            let rest = self.resize(&column.slice(3 * third..rows), wider);
            column = Column::stack(&[&both.bits(0..wider), &both.bits(wider..2 * wider), &rest]);
        }
        self.reduce(&self.resize(&column, width), &|a, b| a + b)
    }

    /// Combines each row with all above it (Brent and Kung, 1982; for few rows Hillis and Steele, 1986).
    pub(crate) fn scan(&self, column: &Column, combine: Combine<'_>) -> Result<Column> {
        let rows = column.rows;
        if rows <= if self.setting.parties == 3 { SHORT_SCAN } else { 2 } {
            let mut steps = (0..).map(|level| 1 << level).take_while(|&step| step < rows);
            return steps.try_fold(column.clone(), |column, step| {
                let lower = self.combine(
                    &column.slice(0..rows - step),
                    &column.slice(step..rows),
                    combine,
                )?;
                Ok(Column::stack(&[&column.slice(0..step), &lower]))
            });
        }
        let [even, odd] = column.alternating();
        let odd = self.scan(&self.combine(&even.slice(0..odd.rows), &odd, combine)?, combine)?;
        let lower =
            self.combine(&odd.slice(0..even.rows - 1), &even.slice(1..even.rows), combine)?;
        Ok(Column::interleave(&Column::stack(&[&even.slice(0..1), &lower]), &odd))
    }

    /// Combines each row with those above it in its run. A row whose bit `continues` is in the run of the
    /// row above.
    pub fn scan_down(
        &self,
        column: &Column,
        continues: &Column,
        combine: Combine<'_>,
    ) -> Result<Column> {
        let width = column.width();
        let scanned = self.scan(&Column::join([column, continues]), &|earlier, later| {
            let (own, continues) = (later.resize(width), later.bit(width));
            let value = continues.select(&combine(&earlier.resize(width), &own), &own);
            Uint::join(later.party(), &[value, (continues & earlier.bit(width)).to_uint()])
        })?;
        Ok(scanned.bits(0..width))
    }

    /// Does the same from the bottom up. Here the bit joins a row to the one below, which counts as earlier.
    pub(crate) fn scan_up(
        &self,
        column: &Column,
        goes_on: &Column,
        combine: Combine<'_>,
    ) -> Result<Column> {
        Ok(self.scan_down(&column.reversed(), &goes_on.reversed(), combine)?.reversed())
    }

    /// Returns for each row whether it equals the row above.
    pub fn repeats(&self, column: &Column) -> Result<Column> {
        let has_above = self.constant(1, column.rows, 1).above();
        self.map(&[column, &column.above(), &has_above], |x| {
            (x[0].equals(&x[1]) & x[2].bit(0)).to_uint()
        })
    }

    /// Returns for each row how many bits are set in it and above it.
    pub(crate) fn running_count(&self, bits: &Column) -> Result<Column> {
        self.scan(&self.resize(bits, bits_for(bits.rows)), &|a, b| a + b)
    }
}

/// Keeps the earlier number, so that a scan copies the first row of each run.
pub(crate) fn first(earlier: &Uint, _: &Uint) -> Uint {
    earlier.clone()
}
