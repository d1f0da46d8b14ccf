//! Finds the header among a file's first rows, and the columns that it names.

use crate::rows::RawRow;
use crate::{columns, shown};

/// The most rows above a header.
const TITLE_ROWS: usize = 32;

/// The header's position in a sample that is not empty.
pub(crate) fn position(sample: &[RawRow], key_column: Option<&str>) -> usize {
    let by_shape = below_titles(sample);
    let Some(wanted) = key_column.map(columns::folded) else { return by_shape };
    let has_key = |index: usize| sample[index].cells().any(|cell| columns::folded(cell) == wanted);
    // The name may also occur as data, but then a full row stands right above it.
    let may_be_header = |index: usize| {
        let (above, row) = (&sample[..index], &sample[index]);
        above.last().is_some_and(|last| last.line + 1 < row.line)
            || above.iter().all(|title| title.filled() < row.filled().max(2))
    };
    match has_key(by_shape) {
        true => by_shape,
        false => (0..sample.len().min(TITLE_ROWS + 1))
            .find(|&index| has_key(index) && may_be_header(index))
            .unwrap_or(by_shape),
    }
}

/// A title is a single cell or a comment, above rows of which most have several cells.
fn below_titles(sample: &[RawRow]) -> usize {
    let table_width = sample.last().map_or(0, RawRow::width);
    let is_title = |row: &&RawRow| {
        let is_corner_and_heading = row.width() == 2 && !row.has(0);
        let is_comment = row.written.starts_with("# ") && row.width() != table_width;
        is_comment || (row.filled() < 2 && !is_corner_and_heading)
    };
    let titles = sample.iter().take_while(is_title).count();
    let body = sample.get(titles + 1..).unwrap_or_default();
    let is_table = 2 * body.iter().filter(|row| row.filled() > 1).count() > body.len();
    if titles <= TITLE_ROWS && is_table { titles } else { 0 }
}

/// A number, a date, a phone number or an address of some kind.
fn looks_like_data(heading: &str) -> bool {
    let is_numeric =
        heading.contains(|c: char| c.is_ascii_digit()) && !heading.contains(char::is_alphabetic);
    let is_mail = heading.split_once('@').is_some_and(|(_, host)| host.contains('.'));
    is_numeric || is_mail || heading.contains("://")
}

/// Refuses a key's heading that could well be something else.
fn check_heading(row: &RawRow, key: usize, body: &[RawRow], columns: usize) -> Result<(), String> {
    let heading = row.cell(key);
    let stands_apart = match body {
        [first, second, ..] => first.line - row.line > second.line - first.line,
        _ => false,
    };
    let why = if looks_like_data(heading) {
        "looks like data; put a header above it, or name it with --key-column if it is a heading"
    } else if columns == 1 && (stands_apart || heading.starts_with("# ") || is_fence(row)) {
        "could be a title or the heading of the one column; name the heading with --key-column"
    } else {
        return Ok(());
    };
    Err(format!("{} {why}", shown(heading)))
}

/// Tables that were copied out of Markdown stand between two such lines.
pub(crate) fn is_fence(row: &RawRow) -> bool {
    row.written.starts_with("```") && row.filled() == 1
}

pub(crate) struct Header {
    pub row: RawRow,
    /// The positions that count. Margins, which have neither a heading nor data, do not.
    pub columns: Vec<usize>,
    pub key: usize,
    /// The most cells in a row. Rows may end in a separator that the header lacks, if all do.
    pub width: usize,
}

impl Header {
    pub fn new(row: &RawRow, body: &[RawRow], key_column: Option<&str>) -> Result<Self, String> {
        row.check_quotes()?;
        let first_heading = (0..row.width()).find(|&column| row.has(column)).unwrap_or(0);
        // Row names, as pandas and R write them, stand below an empty corner.
        let corner = first_heading.checked_sub(1).filter(|&at| body.iter().any(|row| row.has(at)));
        let columns: Vec<_> =
            (0..row.width()).filter(|&column| row.has(column) || Some(column) == corner).collect();
        let names: Vec<_> = columns.iter().map(|&column| row.cell(column)).collect();
        columns::check_distinct(&names)?;
        let key = match key_column {
            Some(wanted) => columns[columns::find(&names, wanted)?],
            None => corner.unwrap_or(first_heading),
        };
        if key_column.is_none() {
            check_heading(row, key, body, columns.len())?;
        }
        let narrowest = body.iter().map(RawRow::width).min().filter(|_| body.len() > 1);
        Ok(Self { row: row.clone(), columns, key, width: row.width().max(narrowest.unwrap_or(0)) })
    }

    pub fn names(&self) -> Vec<&str> {
        self.columns.iter().map(|&column| self.row.cell(column)).collect()
    }

    /// Whether the names may surprise: they might be a title or data, or are not as they look.
    pub fn is_doubtful(&self, body: &[RawRow]) -> bool {
        let body: Vec<_> = body.iter().filter(|row| !self.is_repeated_by(row)).collect();
        let is_odd = |&column: &usize| {
            let heading = self.row.cell(column);
            heading.is_empty()
                || heading.trim() != heading
                || looks_like_data(heading)
                || body.iter().any(|row| row.cell(column) == heading)
        };
        self.columns.len() == 1 || self.columns.iter().any(is_odd)
    }

    /// Pages and joined files repeat the header. In a single column, the same word may be data.
    pub fn is_repeated_by(&self, row: &RawRow) -> bool {
        let is_same = |&column: &usize| {
            row.cell(column).trim_start_matches('\u{feff}') == self.row.cell(column)
        };
        self.columns.len() > 1 && self.columns.iter().all(is_same)
    }
}
