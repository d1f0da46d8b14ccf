//! Opening a frame. Whatever is not part of the result is blanked first, and the rows are shuffled, since
//! their places would show the keys' order and the groups' sizes.

use veilram_circuit::{Audience, Uint};
use veilram_error::{Error, Result};

use super::kind::{Cell, Kind};
use super::ordering::shown_cells;
use super::series::{cell_of, masked, parts};
use super::table::{Frame, Named};
use crate::bits::{self, words_for};
use crate::column::Column;
use crate::permutation::Permutation;

/// A frame in the clear.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    /// Each column's name and kind.
    pub schema: Vec<(String, Kind)>,
    /// The cells of each row.
    pub rows: Vec<Vec<Cell>>,
}

/// A cell in a form that sorts as its column does.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Opened {
    Number(i128),
    Bytes(Vec<u8>),
    Missing,
}

impl Frame {
    /// Returns the rows, if this party is in the audience. After a merge or a grouping they are sorted by
    /// their columns from left to right.
    #[doc(hidden)]
    pub fn reveal(&self, to: Audience) -> Result<Option<Table>> {
        self.note("reveal", &[])?;
        let (bulk, valid) = (&self.bulk, self.valid_rows());
        let cells =
            shown_cells(bulk, &self.columns.iter().map(|(_, field)| field).collect::<Vec<_>>())?;
        let is_in_place = self.is_ordered && self.valid.is_none();
        // A rank is zero for a row that does not count. It tells no more than the result's own order.
        let ranks = if self.is_ordered && !is_in_place {
            bulk.running_count(&valid)?
        } else {
            valid.clone()
        };
        let mut all =
            bulk.map(&Vec::from_iter([&valid, &ranks].into_iter().chain(&cells)), |x| {
                let blanked = |cell: &Uint| {
                    let (value, is_present) = parts(cell);
                    let is_shown = is_present & x[0].bit(0);
                    cell_of(masked(&value, &is_shown), &is_shown)
                };
                let cells: Vec<_> = x[2..].iter().map(blanked).collect();
                Uint::join(x[0].party(), [&masked(&x[1], &x[0].bit(0))].into_iter().chain(&cells))
            })?;
        if !is_in_place {
            let shuffled = Permutation::random(bulk, self.rows)?.apply(bulk, &all)?;
            all = bulk.hooks.rows_to_open(all, shuffled);
        }
        let Some(words) = bulk.reveal(&all, to)? else { return Ok(None) };

        let mut rows = Vec::new();
        for row in words.chunks(words_for(all.width())) {
            if let rank @ 1.. = row[0] & !(!0 << ranks.width()) {
                rows.push((rank, self.read_row(row, ranks.width(), &cells)?));
            }
        }
        if !is_in_place {
            rows.sort_unstable();
        }
        let schema = self.schema();
        let typed = |(_, row): (u64, Vec<Opened>)| {
            row.into_iter().zip(&schema).map(|(one, (_, kind))| one.into_cell(kind)).collect()
        };
        Ok(Some(Table { rows: rows.into_iter().map(typed).collect(), schema }))
    }

    fn read_row(&self, row: &[u64], mut end: usize, cells: &[Column]) -> Result<Vec<Opened>> {
        let read = |((name, field), column): (&Named, &Column)| {
            let width = column.width() - 1;
            end += width + 1;
            let mut words = bits::slice(row, end - 1 - width..end - 1);
            bits::clear_tail(&mut words, width);
            match field.kind {
                _ if !bits::get(row, end - 1) => Ok(Opened::Missing),
                Kind::Text { length, .. } => {
                    let bytes = (0..length).rev().map(|at| (words[at / 8] >> (at % 8 * 8)) as u8);
                    Ok(Opened::Bytes(bytes.take_while(|&byte| byte != 0).collect()))
                }
                _ => to_number(&words, width, field.kind.is_signed())
                    .map(Opened::Number)
                    .ok_or_else(|| {
                        Error::invalid(format!(
                            "a number in the column {name:?} has more than 38 digits"
                        ))
                    }),
            }
        };
        self.columns.iter().zip(cells).map(read).collect()
    }
}

fn to_number(words: &[u64], width: usize, is_signed: bool) -> Option<i128> {
    let is_negative = is_signed && bits::get(words, width - 1);
    let low = words.iter().take(2).rfold(0, |number, &word| number << 64 | u128::from(word));
    let sign = u128::from(is_negative).wrapping_neg().unbounded_shl(width as u32);
    (127..width).all(|at| bits::get(words, at) == is_negative).then_some((low | sign) as i128)
}

impl Opened {
    fn into_cell(self, kind: &Kind) -> Cell {
        match (self, kind) {
            (Self::Missing, _) => Cell::Missing,
            (Self::Bytes(bytes), _) => Cell::Text(String::from_utf8_lossy(&bytes).into_owned()),
            (Self::Number(truth), Kind::Boolean) => Cell::Boolean(truth == 1),
            (Self::Number(code), Kind::Category(names)) => {
                names.get(code as usize).cloned().map_or(Cell::Missing, Cell::Text)
            }
            (Self::Number(units), kind) => {
                Cell::Number { units, places: kind.places().unwrap_or(0) }
            }
        }
    }
}
