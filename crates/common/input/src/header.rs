//! Finds the header among a file's first rows, and the columns that it names.

use crate::columns;
use crate::rows::Row;

/// The most rows above a header.
pub(crate) const TITLE_ROWS: usize = 32;

/// Returns the header's position in a sample of rows. `is_expected` says whether a row has the
/// headings that the caller is looking for. If no row has, the shape of the rows decides.
pub(crate) fn position(sample: &[Row], is_expected: &dyn Fn(&Row) -> bool) -> usize {
    let by_shape = below_titles(sample);
    // A heading may also occur as data, but then a full row stands right above it.
    let may_be_header = |index: usize| {
        let above = &sample[..index];
        let row = &sample[index];
        let is_title = |title: &Row| {
            title.is_comment()
                || title.filled() < row.filled().max(2)
                || title.width() < row.width()
        };
        // Above a blank line, labels such as `Account:` and one other row may be as wide as the
        // table.
        let is_labelled = |title: &Row| title.cell(0).trim_end().ends_with(':');
        let full_rows = above.iter().filter(|title| !is_title(title) && !is_labelled(title));
        let is_set_apart = above.last().is_some_and(|last| last.line + 1 < row.line);
        (is_set_apart && full_rows.count() < 2) || above.iter().all(is_title)
    };
    match sample.get(by_shape).is_some_and(is_expected) {
        true => by_shape,
        false => (0..sample.len().min(TITLE_ROWS + 1))
            .find(|&index| is_expected(&sample[index]) && may_be_header(index))
            .unwrap_or(by_shape),
    }
}

/// Returns the position of the first row below any titles. A title is a single cell or a comment,
/// above rows of which most have several cells.
fn below_titles(sample: &[Row]) -> usize {
    let table_width = sample.last().map_or(0, Row::width);
    let is_title = |row: &&Row| {
        let is_corner_and_heading = row.width() == 2 && !row.has(0);
        let is_comment = row.is_comment() && row.width() != table_width;
        is_comment || (row.filled() < 2 && !is_corner_and_heading)
    };
    let titles = sample.iter().take_while(is_title).count();
    let body = sample.get(titles + 1..).unwrap_or_default();
    let is_table = 2 * body.iter().filter(|row| row.filled() > 1).count() > body.len();
    if titles <= TITLE_ROWS && is_table { titles } else { 0 }
}

/// Whether a cell looks like a number, a date, a phone number, a mail address or a URL.
pub(crate) fn looks_like_data(cell: &str) -> bool {
    let is_numeric =
        cell.contains(|c: char| c.is_ascii_digit()) && !cell.contains(char::is_alphabetic);
    let is_mail = cell.split_once('@').is_some_and(|(_, host)| host.contains('.'));
    is_numeric || is_mail || cell.contains("://")
}

/// Whether one of these is among a heading's words, in any letter case.
pub(crate) fn has_word(heading: &str, words: &[&str]) -> bool {
    columns::folded(heading).split([' ', '_', '-']).any(|word| words.contains(&word))
}

/// Whether a row is a code fence. Tables that were copied out of Markdown stand between two of
/// them.
pub(crate) fn is_fence(row: &Row) -> bool {
    row.written.starts_with("```") && row.filled() == 1
}

pub(crate) struct Header {
    pub line: u64,
    /// The name of each column that counts. Margins, which have neither a heading nor data, do not.
    names: Vec<String>,
    /// The positions of those columns in a row.
    pub columns: Vec<usize>,
    /// The most cells in a row. Rows may end in a separator that the header lacks, if all do.
    pub width: usize,
}

impl Header {
    pub fn new(row: &Row, body: &[Row]) -> Self {
        let first_heading = (0..row.width()).find(|&column| row.has(column)).unwrap_or(0);
        // Row names, as pandas and R write them, stand below an empty corner.
        let corner = first_heading.checked_sub(1).filter(|&at| body.iter().any(|row| row.has(at)));
        let columns: Vec<_> =
            (0..row.width()).filter(|&column| row.has(column) || Some(column) == corner).collect();
        let names = columns.iter().map(|&column| row.cell(column).to_owned()).collect();
        let narrowest = body.iter().map(Row::width).min().filter(|_| body.len() > 1);
        Self { line: row.line, names, columns, width: row.width().max(narrowest.unwrap_or(0)) }
    }

    /// Names the columns 1, 2, 3 and so on, for a file that has no header and starts with this row.
    pub fn numbered(first: &Row) -> Self {
        let line = first.line;
        let width = first.width();
        let names = (1..=width).map(|number| number.to_string()).collect();
        Self { line, names, columns: (0..width).collect(), width }
    }

    pub fn names(&self) -> Vec<&str> {
        self.names.iter().map(String::as_str).collect()
    }

    /// Lists each column's position and name.
    pub fn headings(&self) -> impl Iterator<Item = (usize, &str)> + Clone {
        self.columns.iter().copied().zip(self.names.iter().map(String::as_str))
    }

    /// Returns the position in a row of the column with this name.
    pub fn find(&self, wanted: &str) -> Result<usize, String> {
        columns::find(&self.names(), wanted).map(|at| self.columns[at])
    }

    /// Whether the first column has no name of its own, as the row names that pandas writes.
    pub fn has_corner(&self) -> bool {
        self.names.len() > 1 && ["", "Unnamed: 0"].contains(&self.names[0].trim())
    }

    /// Whether a row repeats the header. That is never assumed of a single column, where the
    /// heading's word may well be data.
    pub fn is_repeated_by(&self, row: &Row) -> bool {
        let is_same = |(column, name)| row.cell(column).trim_start_matches('\u{feff}') == name;
        self.columns.len() > 1 && self.headings().all(is_same)
    }
}
