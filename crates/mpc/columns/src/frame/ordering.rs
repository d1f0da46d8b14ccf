//! Sorting a frame, and keeping its first rows.

use veilram_circuit::Uint;
use veilram_error::{Error, Result};

use super::lazy::Lazy;
use super::series::{cell_of, in_order, masked, parts};
use super::table::{Field, Frame, moved};
use crate::bulk::Bulk;
use crate::column::Column;
use crate::permutation::Permutation;

/// Returns each column's cells as they are revealed and sorted: a text by its bytes, not its hash.
pub(super) fn shown_cells(bulk: &Bulk, fields: &[&Field]) -> Result<Vec<Column>> {
    let wanted = fields.iter().flat_map(|field| std::iter::once(&field.cells).chain(&field.text));
    let mut forced = Lazy::force(bulk, wanted)?.into_iter();
    let mut shown = |field: &&Field| {
        let cells = forced.next()?;
        Some(if field.text.is_some() {
            Column::join([&forced.next()?, &cells.top()])
        } else {
            cells
        })
    };
    Ok(fields.iter().filter_map(&mut shown).collect())
}

impl Frame {
    fn permuted(&self, order: Permutation, is_ordered: bool) -> Result<Self> {
        let valid = self.valid.as_ref().map(|valid| order.apply(&self.bulk, valid)).transpose()?;
        let columns = moved(&self.columns, move |bulk, column| order.apply(bulk, column));
        Ok(Self::new(&self.bulk, self.rows, valid, is_ordered, columns))
    }

    /// Sorts by these columns, each ascending if its flag is set. Missing values come last. Rows that tie
    /// keep their order, and after a merge or a grouping they get a random one.
    pub fn sort(&self, by: &[(&str, bool)]) -> Result<Self> {
        self.note(("sort", by), &[])?;
        if by.is_empty() {
            return Err(Error::invalid("a sort needs a column to sort by"));
        }
        let bulk = &self.bulk;
        let frame = match self.is_ordered {
            true => self.clone(),
            false => self.permuted(Permutation::random(bulk, self.rows)?, true)?,
        };
        let fields = by.iter().map(|(name, _)| frame.field(name)).collect::<Result<Vec<_>>>()?;
        let keys = bulk.map(&Vec::from_iter(&shown_cells(bulk, &fields)?), |x| {
            let key = |at: usize| {
                let (value, is_present) = parts(&x[at]);
                let value = in_order(&fields[at].kind, &value);
                cell_of(masked(&if by[at].1 { value } else { !value }, &is_present), &!is_present)
            };
            Uint::join(x[0].party(), &(0..by.len()).rev().map(key).collect::<Vec<_>>())
        })?;
        frame.permuted(bulk.sort(&keys)?.order, true)
    }

    /// Keeps the first rows of a frame that has an order.
    pub fn head(&self, count: usize) -> Result<Self> {
        self.note(("head", count), &[])?;
        if !self.is_ordered {
            return Err(Error::invalid(
                "after a merge or a grouping, rows have no order until they are sorted",
            ));
        }
        let ranks = self.bulk.running_count(&self.valid_rows())?;
        let last = self.bulk.constant(count.min(self.rows) as u128, self.rows, ranks.width());
        self.keeping(&self.bulk.map(&[&ranks, &last], |x| x[0].at_most(&x[1]).to_uint())?)
    }
}
