//! Many accesses to a table at secret indexes, all known at once. One sort puts each request below its
//! entry, and a scan then carries values between them.

use veilram_circuit::Uint;
use veilram_error::Result;

use crate::bulk::Bulk;
use crate::column::Column;
use crate::permutation::Permutation;
use crate::scan::{Combine, first};

/// Secret indexes into a table, sorted. They can be used again and again, on tables of one length. An index
/// out of range reads zero and changes nothing.
pub struct Requests {
    bulk: Bulk,
    entries: usize,
    order: Permutation,
    /// For each sorted row, whether it has the index of the row above.
    repeats: Column,
}

impl Requests {
    /// Sorts the indexes among those of so many entries.
    pub fn new(bulk: &Bulk, entries: usize, indexes: &Column) -> Result<Self> {
        let own = bulk.positions(entries);
        let bits = own.width();
        // All that matters of the higher bits is whether any is set.
        let indexes = match indexes.width() > bits + 1 {
            true => bulk.map(&[indexes], |x| {
                Uint::join(
                    x[0].party(),
                    &[x[0].resize(bits), (!(&x[0] >> bits).is_zero()).to_uint()],
                )
            })?,
            false => bulk.resize(indexes, indexes.width().max(bits)),
        };
        let sorted = bulk.sort(&Column::stack(&[&bulk.resize(&own, indexes.width()), &indexes]))?;
        Ok(Self {
            bulk: bulk.clone(),
            entries,
            repeats: bulk.repeats(&sorted.keys)?,
            order: sorted.order,
        })
    }

    /// Returns the entry at each index.
    pub fn read(&self, table: &Column) -> Result<Column> {
        let (bulk, rows) = (&self.bulk, self.repeats.rows);
        let all = Column::stack(&[table, &bulk.constant(0, rows - self.entries, table.width())]);
        let found = bulk.scan_down(&self.order.apply(bulk, &all)?, &self.repeats, &first)?;
        Ok(self.order.undo(bulk, &found)?.slice(self.entries..rows))
    }

    /// Combines each entry with the values at its index. `combine` gets the later value first, and the
    /// entry last.
    pub fn combine(&self, table: &Column, values: &Column, combine: Combine<'_>) -> Result<Column> {
        let bulk = &self.bulk;
        let all = self
            .order
            .apply(bulk, &Column::stack(&[table, &bulk.resize(values, table.width())]))?;
        let combined = bulk.scan_up(&all, &self.repeats.below(), combine)?;
        Ok(self.order.undo(bulk, &combined)?.slice(0..self.entries))
    }

    /// Writes the values as if in order, where their bit is set.
    pub fn write(&self, table: &Column, values: &Column, when: &Column) -> Result<Column> {
        let width = table.width();
        let marked = Column::join([&self.bulk.resize(values, width), when]);
        let last = |later: &Uint, earlier: &Uint| later.bit(width).select(later, earlier);
        Ok(self.combine(&self.bulk.resize(table, width + 1), &marked, &last)?.bits(0..width))
    }
}
