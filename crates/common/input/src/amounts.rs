//! One column of a table as exact numbers.

use std::path::Path;

use num_bigint::{BigInt, Sign};
use veilram_error::{Error, Result};

use crate::cells::{Cells, MOST_ROWS, Point, find_mark};
use crate::decimal::{self, DIGITS, Decimal, DecimalMark};
use crate::delimited::RowRules;
use crate::records::KeyedFile;
use crate::source::Source;
use crate::{Dialect, fault, make_room, shown};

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
    pub const LIMIT: usize = MOST_ROWS;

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
        let point = match KeyedFile::open(source, dialect, RowRules::Numbered, Some(column))? {
            KeyedFile::Delimited(mut table, column) => {
                while table.advance()? {
                    cells.push(&name, table.row().line, table.row().cell(column))?;
                }
                remarks = table.remarks;
                table.point
            }
            KeyedFile::JsonLines(mut lines) => {
                while let Some(record) = lines.next()? {
                    cells.push(&name, record.line, &record.key)?;
                }
                is_json = true;
                Point::Usual
            }
        };
        if cells.count == 0 {
            return Err(Error::invalid(format!("{} has no rows", name.display())));
        }
        let mark = find_mark(&name, &cells, mark, point)?;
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
