//! One column of a table as exact numbers.

use std::path::Path;

use num_bigint::{BigInt, Sign};
use veilram_base::{Error, Result};

use crate::decimal::{self, DIGITS, Decimal, DecimalMark};
use crate::{Records, clean, fault, shown};

/// No number within the limits needs a longer cell.
const CELL_BYTES: usize = 128;

/// A column's numbers, one for each row that is not blank.
pub struct Amounts {
    /// Each in units of 10^-24, little-endian and in two's complement.
    pub values: Vec<[u8; Self::BYTES]>,
    /// What the user should be told.
    pub remarks: Vec<String>,
}

impl Amounts {
    /// The size of a value. It also holds the sum of any `LIMIT` of them.
    pub const BYTES: usize = 24;
    /// The most rows.
    pub const LIMIT: usize = 1 << 26;

    /// An empty cell counts as zero. Without a `mark`, the column itself has to show which it uses.
    pub fn read(path: &Path, column: &str, mark: Option<DecimalMark>) -> Result<Self> {
        let (mut records, mut cells) = (Records::open(path, Some(column))?, Vec::new());
        let (mut next_line, mut gap) = (u64::MAX, None);
        while let Some(record) = records.next_row()? {
            gap = gap.or((record.line > next_line).then_some(next_line));
            next_line = record.line + 1 + record.value.matches("\\n").count() as u64;
            let cell = clean(&record.key);
            if cells.len() == Self::LIMIT {
                return Err(fault(
                    path,
                    record.line,
                    format!("a table has at most {} rows", Self::LIMIT),
                ));
            }
            if cell.len() > CELL_BYTES {
                return Err(fault(path, record.line, format!("{} is not a number", shown(&cell))));
            }
            cells.push((record.line, cell.into_boxed_str()));
        }
        if cells.is_empty() {
            return Err(Error::invalid(format!("{} has no rows", path.display())));
        }
        let point_is_usual = records.is_json() || records.has_commas();
        let mark = mark.map_or_else(|| find_mark(path, &cells, point_is_usual), Ok)?;
        if records.is_json() && mark == DecimalMark::Comma {
            let why = "is JSON, whose numbers need a decimal point, also in quotes";
            return Err(Error::invalid(format!("{} {why}", path.display())));
        }
        let values = cells
            .iter()
            .map(|(line, cell)| value(cell, mark).map_err(|why| fault(path, *line, why)));
        let mut remarks = records.remarks().to_vec();
        remarks.extend(gap.map(|line| {
            format!("line {line} has no row; such lines have no row number, so later rows move up")
        }));
        let empty = cells.iter().find(|(_, cell)| cell.is_empty());
        remarks.extend(
            empty.map(|(line, _)| {
                format!("the cell in line {line} is empty; such cells count as 0")
            }),
        );
        Ok(Self { values: values.collect::<Result<_>>()?, remarks })
    }

    /// A value, or a sum of some, in plain decimal.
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

/// By the first cell that can be read in one way only. Where there is none, `1.234` has a decimal
/// point only between commas or in JSON, and `1,234` is never guessed at.
fn find_mark(path: &Path, cells: &[(u64, Box<str>)], point_is_usual: bool) -> Result<DecimalMark> {
    let marked = || cells.iter().filter(|(_, cell)| cell.contains(['.', ',']));
    let only_reading = |(_, cell): &(u64, Box<str>)| match [DecimalMark::Point, DecimalMark::Comma]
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
            Err(fault(path, *line, format!("{} {why}", shown(cell))))
        }
    }
}
