//! One unsigned integer a line.

use std::path::Path;

use veilram_error::Result;

use crate::header::TITLE_ROWS;
use crate::rows::{Row, Split};
use crate::source::Source;
use crate::{Dialect, OddRow, make_room};

/// A list of numbers.
pub struct Numbers {
    /// The numbers, in the file's order.
    pub values: Vec<u128>,
    /// What the user should be told, such as a skipped title.
    pub remarks: Vec<String>,
}

fn parse(text: &str, bits: usize) -> Result<u128, String> {
    let digits = text.strip_prefix(['+', '\'']).unwrap_or(text);
    // A spreadsheet may add zeros behind a point or comma. Three could be a group of thousands.
    let digits = [".0", ",0", ".00", ",00"]
        .iter()
        .find_map(|zeros| digits.strip_suffix(zeros))
        .unwrap_or(digits);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!(
            "{} is not an unsigned integer; write one a line, in digits alone",
            crate::shown(text)
        ));
    }
    let fits = |value: &u128| value.unbounded_shr(bits as u32) == 0;
    digits
        .parse()
        .ok()
        .filter(fits)
        .ok_or_else(|| format!("{text:.50} does not fit in {bits} bits"))
}

impl Numbers {
    /// The most numbers in a list.
    pub const LIMIT: usize = 1 << 26;

    /// Reads numbers of at most so many bits. If `sorted`, none may be less than the one before.
    pub fn read(path: &Path, dialect: &Dialect, bits: usize, sorted: bool) -> Result<Self> {
        let mut lines = Source::open(path, dialect)?.rows(Split::Lines);
        let mut values = Vec::new();
        let mut row = Row::default();
        let mut titles = Vec::new();
        let mut empty_cell = None;
        while lines.read_filled(&mut row)? {
            let is_margin = |c: char| c.is_whitespace() || ",;|\u{200b}\u{feff}".contains(c);
            let written = row.written.trim_matches(is_margin);
            let cell = written.trim_matches('"').trim();
            let may_be_title = values.is_empty() && !dialect.has_no_header;
            if written.is_empty() {
                continue;
            }
            // An empty cell between two titles is a blank row. Above a number, it is a missing value.
            if may_be_title && cell.is_empty() && !titles.is_empty() {
                empty_cell.get_or_insert(row.line);
                continue;
            }
            if may_be_title && (row.is_comment() || is_title(cell)) {
                empty_cell = None;
                if titles.len() == TITLE_ROWS {
                    return Err(lines.fault(row.line, "there is still no number"));
                }
                titles.push(crate::shown(cell));
                continue;
            }
            if let Some(line) = empty_cell {
                return Err(lines.fault(line, "the cell is empty; write one number a line"));
            }
            let at_line = |why| lines.fault(row.line, why);
            if row.is_comment() && !dialect.keeps(OddRow::Comment).map_err(at_line)? {
                continue;
            }
            let value = parse(cell, bits).map_err(at_line)?;
            if let Some(before) = values.last().filter(|&&before| sorted && value < before) {
                return Err(at_line(format!(
                    "{value} comes after {before}, but the list has to ascend"
                )));
            }
            if values.len() == Self::LIMIT {
                return Err(at_line(format!("a list has at most {} numbers", Self::LIMIT)));
            }
            make_room(&mut values, 1)?;
            values.push(value);
        }
        if values.is_empty() {
            return Err(lines.error("has no numbers"));
        }
        // A lone heading is usual, and needs no remark.
        let is_unusual = titles.len() > 1 || titles.concat().contains(|c: char| c.is_ascii_digit());
        let remark = format!("skipped {} above the first number", titles.join(", "));
        Ok(Self { values, remarks: Vec::from_iter(is_unusual.then_some(remark)) })
    }
}

/// Whether a cell above the first number is a title or a heading. Those start with a word, but
/// `ID7`, `ID-7` and `NaN` are values that went wrong.
fn is_title(cell: &str) -> bool {
    const GAPS: [&str; 9] =
        ["na", "n/a", "nan", "null", "none", "nil", "inf", "missing", "unknown"];
    let word = cell.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let rest = &cell[word.len()..];
    let number = rest.trim_start_matches(|c: char| !c.is_alphanumeric());
    let is_prefix = word.len() <= 3 || !rest.contains(' ');
    let is_id = is_prefix && !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    let is_gap = GAPS.contains(&&*cell.to_lowercase());
    !word.is_empty() && word.chars().all(char::is_alphabetic) && !is_gap && !is_id
}
