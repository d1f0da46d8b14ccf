//! One column of a table as exact numbers.

use std::borrow::Cow;
use std::path::Path;

use num_bigint::{BigInt, Sign};
use veilram_error::{Error, Result};

use crate::decimal::{self, DIGITS, Decimal, DecimalMark};
use crate::delimited::RowRules;
use crate::records::KeyedFile;
use crate::source::Source;
use crate::{Dialect, clean, fault, make_room, shown};

/// No number within the limits needs a longer cell.
const CELL_BYTES: usize = 128;

/// A column's numbers, one for each row.
pub struct Amounts {
    /// Each number counts units of 10^-24, and is little-endian in two's complement.
    pub values: Vec<[u8; Self::BYTES]>,
    /// What the user should be told.
    pub remarks: Vec<String>,
}

impl Amounts {
    /// The size of a value in bytes. It is large enough for the sum of any `LIMIT` values.
    pub const BYTES: usize = 24;
    /// The most rows.
    pub const LIMIT: usize = 1 << 26;

    /// Reads the named column. An empty cell counts as zero. If no `mark` is given, the column
    /// itself has to show which decimal mark it uses.
    pub fn read(
        path: &Path,
        dialect: &Dialect,
        column: &str,
        mark: Option<DecimalMark>,
    ) -> Result<Self> {
        let source = Source::open(path, dialect)?;
        let name = source.name.clone();
        let mut cells = Cells::default();
        let mut remarks = Vec::new();
        let mut is_json = false;
        let point_is_usual =
            match KeyedFile::open(source, dialect, RowRules::Numbered, Some(column))? {
                KeyedFile::Delimited(mut table, column) => {
                    while table.advance()? {
                        cells.push(&name, table.row().line, table.row().cell(column))?;
                    }
                    remarks = table.remarks;
                    table.separator == b',' && table.header.columns.len() > 1
                }
                KeyedFile::JsonLines(mut lines) => {
                    while let Some(record) = lines.next()? {
                        cells.push(&name, record.line, &record.key)?;
                    }
                    is_json = true;
                    true
                }
            };
        if cells.count == 0 {
            return Err(Error::invalid(format!("{} has no rows", name.display())));
        }
        let mark = mark.map_or_else(|| find_mark(&name, &cells, point_is_usual), Ok)?;
        if is_json && mark == DecimalMark::Comma {
            let why = "is JSON, whose numbers need a decimal point, also in quotes";
            return Err(Error::invalid(format!("{} {why}", name.display())));
        }
        let mut values = Vec::new();
        make_room(&mut values, cells.count)?;
        for (line, cell) in cells.iter() {
            values.push(value(cell, mark).map_err(|why| fault(&name, line, why))?);
        }
        if let Some((line, _)) = cells.iter().find(|(_, cell)| cell.is_empty()) {
            remarks.push(format!("the cell in line {line} is empty; such cells count as 0"));
        }
        Ok(Self { values, remarks })
    }

    /// Writes a value, or a sum of values, in plain decimal.
    pub fn to_text(value: &[u8]) -> String {
        decimal::to_text(&BigInt::from_signed_bytes_le(value))
    }
}

/// A column's cells as text, which takes no more memory than it does in the file. They are kept
/// because no cell can be converted until the column has shown its decimal mark.
#[derive(Default)]
struct Cells {
    /// The cells, each followed by a NUL, which no cell contains.
    text: Vec<u8>,
    count: usize,
    /// The index and the line of each cell that does not stand in the line after its predecessor.
    jumps: Vec<(usize, u64)>,
    next_line: u64,
}

impl Cells {
    fn push(&mut self, path: &Path, line: u64, cell: &str) -> Result<()> {
        if self.count == Amounts::LIMIT {
            return Err(fault(path, line, format!("a table has at most {} rows", Amounts::LIMIT)));
        }
        let cell: Cow<str> = if cell.is_ascii() { cell.trim().into() } else { clean(cell).into() };
        if cell.len() > CELL_BYTES || cell.contains('\0') {
            return Err(fault(path, line, format!("{} is not a number", shown(&cell))));
        }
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
    fn iter(&self) -> impl Iterator<Item = (u64, &str)> {
        let mut jumps = self.jumps.iter().peekable();
        let mut line = 0;
        let text = str::from_utf8(&self.text).unwrap_or_default();
        text.split_terminator('\0').enumerate().map(move |(number, cell)| {
            line = jumps.next_if(|jump| jump.0 == number).map_or(line + 1, |jump| jump.1);
            (line, cell)
        })
    }
}

fn value(cell: &str, mark: DecimalMark) -> Result<[u8; Amounts::BYTES], String> {
    let style = if mark == DecimalMark::Point { "point" } else { "comma" };
    let number = Decimal::parse(if cell.is_empty() { "0" } else { cell }, mark)
        .ok_or_else(|| format!("{} is not a number with a decimal {style}", shown(cell)))?;
    let scaled = number.scaled().ok_or_else(|| {
        format!("{} has more than {DIGITS} digits before or behind the {style}", shown(cell))
    })?;
    let mut bytes = [if scaled.sign() == Sign::Minus { 0xff } else { 0 }; Amounts::BYTES];
    bytes.iter_mut().zip(scaled.to_signed_bytes_le()).for_each(|(to, byte)| *to = byte);
    Ok(bytes)
}

/// Finds the decimal mark from the first cell that can be read in only one way. If there is no such
/// cell, `1.234` is taken to have a decimal point only where `point_is_usual`, which is between
/// commas and in JSON. `1,234` is never guessed at.
fn find_mark(path: &Path, cells: &Cells, point_is_usual: bool) -> Result<DecimalMark> {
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
        let mut cells = Cells { count: Amounts::LIMIT - 1, ..Cells::default() };
        cells.push(Path::new("table"), 7, "1").unwrap();
        let refusal = cells.push(Path::new("table"), 8, "1").unwrap_err().to_string();
        assert_eq!(refusal, "table, line 8: a table has at most 67108864 rows");
    }
}
