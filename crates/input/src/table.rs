//! A whole table of names, for the programs: cells are cleaned, and comments left out.

use std::iter;
use std::path::Path;

use veilram_base::{Error, Result, text};

use crate::rows::{RawRow, Splitter};
use crate::source::Source;
use crate::{FILE_LIMIT, NAME_LIMIT, clean, fault, separator};

/// The rows among which a known header is sought.
const TITLE_ROWS: usize = 8;

pub(crate) struct Row {
    pub line: u64,
    /// Cleaned, and without the empty ones at the end.
    pub cells: Vec<String>,
}

impl Row {
    pub fn filled(&self) -> impl Iterator<Item = &String> {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    /// The column with this heading, which is in lower case.
    pub fn column(&self, heading: &str) -> Option<usize> {
        self.cells.iter().position(|cell| cell.to_lowercase() == heading)
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }
}

pub(crate) struct Table {
    pub header: Row,
    pub rows: Vec<Row>,
}

/// `None` for a blank row or a comment. A space may stand before a quoted cell.
fn cleaned(row: &RawRow) -> Option<Row> {
    let unquote = |cell: &str| {
        let quoted = cell.strip_prefix(" \"").and_then(|rest| rest.trim_end().strip_suffix('"'));
        clean(quoted.unwrap_or(cell))
    };
    let mut cells: Vec<_> = row.cells().map(unquote).collect();
    cells.truncate(cells.iter().rposition(|cell| !cell.is_empty())? + 1);
    let is_comment = ["# ", "```"].iter().any(|mark| row.written.starts_with(mark));
    (!is_comment).then_some(Row { line: row.line, cells })
}

fn find_separator(source: &mut Source) -> Result<u8> {
    if let Some(stated) = separator::stated(source.text()) {
        return Ok(stated);
    }
    let guess =
        separator::guess(source, &separator::SEPARATORS, |row| Some(cleaned(row)?.cells.len()))?;
    guess.ok_or_else(|| {
        source
            .error("has no columns; separate them with commas, semicolons or tabs, below a header")
    })
}

impl Table {
    /// `is_header` knows the usual headings. Without such a row near the top, the first row of
    /// several cells is the header.
    pub fn read(path: &Path, limit: usize, is_header: impl Fn(&Row) -> bool) -> Result<Self> {
        let text = text::read(path, FILE_LIMIT)?;
        let has_odd_quotes = text.matches('"').count() % 2 == 1;
        let mut source = Source::whole(path, text);
        let (mut splitter, mut raw) =
            (Splitter::new(find_separator(&mut source)?), RawRow::default());
        let mut rows = iter::from_fn(|| {
            let found = splitter.read(&mut source, &mut raw);
            found.map(|found| found.then(|| cleaned(&raw))).transpose()
        })
        .filter_map(Result::transpose);
        // A title is one cell, but an empty corner and one heading are a header.
        let is_title = |row: &Row| row.filled().count() < 2 && row.cells.len() != 2;
        let below_titles = rows.by_ref().skip_while(|row| row.as_ref().is_ok_and(is_title));
        let top: Vec<_> = below_titles.take(TITLE_ROWS).collect::<Result<_>>()?;
        let above_header = top.iter().position(is_header).unwrap_or(0);
        let mut rows = top.into_iter().skip(above_header).map(Ok).chain(rows);
        let no_header =
            || Error::invalid(format!("{} has no header of two or more columns", path.display()));
        let header = rows.next().ok_or_else(no_header)??;
        // Pages and joined files repeat it.
        let rows = rows.filter(|row| !row.as_ref().is_ok_and(|row| row.cells == header.cells));
        let rows: Vec<_> = rows.take(limit + 1).collect::<Result<_>>()?;
        if let Some(row) = rows.get(limit) {
            return Err(fault(path, row.line, format!("such a file has at most {limit} rows")));
        }
        let is_open =
            |row: &&Row| has_odd_quotes && row.cells.iter().any(|cell| cell.contains('\n'));
        match rows.last().filter(is_open) {
            Some(row) => Err(fault(path, row.line, "a quotation mark is never closed")),
            None => Ok(Self { header, rows }),
        }
    }

    /// The first column that counts. A table may start behind empty columns or, if `may_be_numbered`,
    /// behind row numbers that have no heading.
    pub fn first_column(&self, may_be_numbered: bool) -> usize {
        let is_margin =
            |cell: &str| cell.bytes().all(|byte| may_be_numbered && byte.is_ascii_digit());
        let unheaded = self.header.cells.iter().take_while(|cell| cell.is_empty()).count();
        (0..unheaded)
            .take_while(|&column| self.rows.iter().all(|row| is_margin(row.cell(column))))
            .count()
    }

    /// Without a header, the first row would be lost in silence.
    pub fn check_header(
        &self,
        path: &Path,
        columns: &[usize],
        is_name: impl Fn(&str) -> bool,
    ) -> Result<()> {
        let is_number = |cell: &str| cell.parse::<f64>().is_ok();
        let headings = || columns.iter().map(|&column| self.header.cell(column));
        match headings().any(is_name) || headings().all(is_number) {
            true => {
                Err(fault(path, self.header.line, "this looks like data; put a header above it"))
            }
            false => Ok(()),
        }
    }
}

pub(crate) fn name(path: &Path, row: &Row, cell: &str) -> Result<String> {
    match cell.len() {
        // Stray quotation marks can swallow whole rows, and a name is sent in the clear.
        _ if cell.contains('\n') => {
            Err(fault(path, row.line, "a name runs over several lines; check the quotation marks"))
        }
        0 => Err(fault(path, row.line, "a name is missing")),
        1..=NAME_LIMIT => Ok(cell.to_owned()),
        _ => Err(fault(path, row.line, format!("a name has more than {NAME_LIMIT} bytes"))),
    }
}
