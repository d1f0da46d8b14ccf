//! A column of numbers while it is still text, and which decimal mark it uses.

use std::borrow::Cow;
use std::path::Path;

use veilram_error::Result;

use crate::decimal::{Decimal, DecimalMark};
use crate::{clean, currency, fault, make_room, shown};

/// No number within the limits needs a longer cell.
const CELL_BYTES: usize = 128;
pub(crate) const MOST_ROWS: usize = 1 << 26;

/// A column's cells as text, which takes no more memory than it does in the file. They are kept
/// because no cell can be converted until the column has shown its decimal mark.
#[derive(Default)]
pub(crate) struct Cells {
    /// The cells, each followed by a NUL, which no cell contains.
    text: Vec<u8>,
    pub count: usize,
    /// The index and the line of each cell that does not stand in the line after its predecessor.
    jumps: Vec<(usize, u64)>,
    next_line: u64,
    /// The first currency, which has been taken off the cells.
    currency: Option<String>,
}

impl Cells {
    pub fn push(&mut self, path: &Path, line: u64, cell: &str) -> Result<()> {
        if self.count == MOST_ROWS {
            return Err(fault(path, line, format!("a table has at most {} rows", MOST_ROWS)));
        }
        let cell: Cow<str> = if cell.is_ascii() { cell.trim().into() } else { clean(cell).into() };
        if cell.len() > CELL_BYTES || cell.contains('\0') {
            return Err(fault(path, line, format!("{} is not a number", shown(&cell))));
        }
        let cell = match currency::split(&cell) {
            None => cell,
            Some((currency, amount)) => {
                match self.currency.get_or_insert_with(|| currency.into()) {
                    first if first == currency => amount.into(),
                    first => {
                        return Err(fault(
                            path,
                            line,
                            format!("this amount is in {currency}, and an earlier one in {first}"),
                        ));
                    }
                }
            }
        };
        if line != self.next_line {
            make_room(&mut self.jumps, 1)?;
            self.jumps.push((self.count, line));
        }
        make_room(&mut self.text, cell.len() + 1)?;
        self.text.extend_from_slice(cell.as_bytes());
        self.text.push(0);
        self.count += 1;
        self.next_line = line + 1;
        Ok(())
    }

    /// Lists each cell with its line.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        let mut jumps = self.jumps.iter().peekable();
        let mut line = 0;
        let text = str::from_utf8(&self.text).unwrap_or_default();
        text.split_terminator('\0').enumerate().map(move |(number, cell)| {
            line = jumps.next_if(|jump| jump.0 == number).map_or(line + 1, |jump| jump.1);
            (line, cell)
        })
    }
}

/// What a file's format says about its decimal mark.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Point {
    /// Nothing speaks for a point.
    Open,
    /// A point is usual, as it is between commas and in JSON.
    Usual,
    /// The file's own numbers have been written with a point, but it may hold others as text.
    OfNumbers,
}

/// Settles the decimal mark, unless it is `given`.
pub(crate) fn find_mark(
    path: &Path,
    cells: &Cells,
    given: Option<DecimalMark>,
    point: Point,
) -> Result<DecimalMark> {
    let mark = given.map_or_else(|| infer_mark(path, cells, point != Point::Open), Ok)?;
    let has_only_a_point = |(_, cell): &(u64, &str)| cell.contains('.') && !cell.contains(',');
    match cells
        .iter()
        .filter(|_| point == Point::OfNumbers && mark == DecimalMark::Comma)
        .find(has_only_a_point)
    {
        Some((line, _)) => Err(fault(
            path,
            line,
            "this may be a number among texts with a decimal comma; make all of them numbers",
        )),
        None => Ok(mark),
    }
}

/// Finds the decimal mark from the first cell that can be read in only one way. If there is no such
/// cell, `1.234` is taken to have a decimal point only where `point_is_usual`. `1,234` is never guessed at.
fn infer_mark(path: &Path, cells: &Cells, point_is_usual: bool) -> Result<DecimalMark> {
    let marked = || cells.iter().filter(|(_, cell)| cell.contains(['.', ',']));
    let only_reading = |(_, cell): (u64, &str)| match [DecimalMark::Point, DecimalMark::Comma]
        .map(|mark| Decimal::parse(cell, mark).map(|_| mark))
    {
        [None, None] => Some(DecimalMark::Point),
        [point, comma] => point.xor(comma),
    };
    let doubtful = marked().find(|(_, cell)| !point_is_usual || cell.contains(','));
    match (marked().find_map(only_reading), doubtful) {
        (Some(mark), _) => Ok(mark),
        (None, None) => Ok(DecimalMark::Point),
        (None, Some((line, cell))) => {
            let why = "is ambiguous: it could have a fraction or a group of thousands; say which \
                with --decimal point or --decimal comma";
            Err(fault(path, line, format!("{} {why}", shown(cell))))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_row_past_the_limit_is_refused_as_it_is_read() {
        let mut cells = Cells { count: MOST_ROWS - 1, ..Cells::default() };
        cells.push(Path::new("table"), 7, "1").unwrap();
        let refusal = cells.push(Path::new("table"), 8, "1").unwrap_err().to_string();
        assert_eq!(refusal, "table, line 8: a table has at most 67108864 rows");
    }
}
