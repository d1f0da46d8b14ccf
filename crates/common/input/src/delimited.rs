//! The rows of CSV or TSV below their header, as a stream.

use std::collections::VecDeque;
use std::fmt::Display;

use veilram_error::{Error, Result};

use crate::cells::Point;
use crate::header::{self, Header, TITLE_ROWS};
use crate::rows::{Row, Rows, Split};
use crate::source::{SAMPLE_BYTES, SAMPLE_ROWS, Source, Text};
use crate::{Dialect, NAME_LIMIT, OddRow, clean, separator, shown};

/// The rules by which the rows of a file are judged.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum RowRules {
    /// Every row has the header's cells, and blank rows mean nothing.
    Plain,
    /// The rules are those of `Plain`, but spaces may also separate the columns.
    EdgeList,
    /// Rows are known by their numbers, so a row of empty cells counts.
    Numbered,
    /// Rows have any length.
    Ragged,
}

pub(crate) struct DelimitedFile {
    pub header: Header,
    /// What the user should be told.
    pub remarks: Vec<String>,
    pub separator: u8,
    rows: Rows<Text>,
    /// The rows that were read to judge the layout.
    ahead: VecDeque<Row>,
    row: Row,
    /// While blank rows are being handed out, this holds how many are left and the row of data that
    /// follows them.
    blanks_due: Option<(u64, Row)>,
    dialect: Dialect,
    rules: RowRules,
    /// Whether a Markdown code fence stands above the header, so that one below is no data.
    is_fenced: bool,
    pub point: Point,
}

impl DelimitedFile {
    /// Finds the separator and the header, and moves past the header. `is_expected` says whether a
    /// row has the headings that the caller is looking for.
    pub fn open(
        source: Source,
        dialect: &Dialect,
        rules: RowRules,
        is_expected: &dyn Fn(&Row) -> bool,
    ) -> Result<Self> {
        let find_top = |sample: &[Row]| match dialect.has_no_header {
            true => sample.iter().position(|row| !row.is_comment()).unwrap_or(0),
            false => header::position(sample, is_expected),
        };
        let separator = separator::find(&source, rules == RowRules::EdgeList, find_top)?;
        let is_converted = source.is_converted;
        let mut rows = source.rows(Split::At(separator));
        let mut ahead = read_ahead(&mut rows, separator)?;
        let sample: Vec<_> = ahead.iter().filter(|row| !row.is_blank()).cloned().collect();
        let (titles, table) = sample.split_at(find_top(&sample));
        let Some((top, body)) = table.split_first() else { return Err(rows.error("is empty")) };
        let (header, titles) = match dialect.has_no_header {
            true => (Header::numbered(top), &[][..]),
            false => (Header::new(top, body), titles),
        };
        if !dialect.has_no_header {
            // An open quotation mark in a title would take rows with it.
            let long_titles = titles.iter().filter(|title| title.written.contains(['\r', '\n']));
            for row in long_titles.chain([top]).filter(|_| separator != b' ') {
                row.check_quotes().map_err(|why| rows.fault(row.line, why))?;
            }
            ahead.retain(|row| row.line > top.line);
        }
        let remark = titles.first().map(|title| {
            let text = shown(&title.written);
            let line = top.line;
            format!("the header is in line {line}; skipped what is above it, from {text} on")
        });
        let point = match separator {
            _ if is_converted => Point::OfNumbers,
            b',' if header.columns.len() > 1 => Point::Usual,
            _ => Point::Open,
        };
        Ok(Self {
            point,
            header,
            remarks: Vec::from_iter(remark),
            separator,
            rows,
            ahead,
            row: Row::default(),
            blanks_due: None,
            dialect: dialect.clone(),
            rules,
            is_fenced: titles.iter().any(header::is_fence),
        })
    }

    /// Returns the first rows that are not blank. Call it before [`Self::advance`].
    pub fn sample(&self) -> Vec<&Row> {
        self.ahead
            .iter()
            .filter(|row| !row.is_blank() && !self.header.is_repeated_by(row))
            .collect()
    }

    /// The row that [`Self::advance`] has moved to.
    pub fn row(&self) -> &Row {
        &self.row
    }

    /// Moves to the next row of data, and returns false at the end of the file.
    pub fn advance(&mut self) -> Result<bool> {
        match self.blanks_due.take() {
            Some((0, row)) => self.row = row,
            Some((count, row)) => self.blanks_due = Some((count - 1, row)),
            None => return self.advance_in_file(),
        }
        Ok(true)
    }

    /// Blank rows count only above a row of data, so they are held back until one comes.
    fn advance_in_file(&mut self) -> Result<bool> {
        let mut empty_rows = Blanks::default();
        let mut empty_lines = Blanks::default();
        while self.read_row()? {
            let row = &self.row;
            empty_lines.add(row.line - row.gap, row.gap);
            if row.is_blank() && !row.written.contains('"') {
                if row.width() > 1 { &mut empty_rows } else { &mut empty_lines }.add(row.line, 1);
                continue;
            }
            if !self.is_data().map_err(|why| self.fault(why))? {
                continue;
            }
            if self.rules != RowRules::Numbered {
                return Ok(true);
            }
            if self.header.width == 1 && empty_lines.count > 0 {
                let line = empty_lines.first_line;
                let keeps = self.dialect.keeps(OddRow::BlankLine);
                if keeps.map_err(|why| self.rows.fault(line, why))? {
                    empty_rows.add(line, empty_lines.count);
                }
            }
            if empty_rows.count > 0 {
                let row = std::mem::replace(&mut self.row, Row::empty(empty_rows.first_line));
                self.blanks_due = Some((empty_rows.count - 1, row));
            }
            return Ok(true);
        }
        Ok(false)
    }

    fn read_row(&mut self) -> Result<bool> {
        match self.ahead.pop_front() {
            Some(row) => self.row = row,
            None => return read_row(&mut self.rows, &mut self.row, self.separator),
        }
        Ok(true)
    }

    /// Whether the current row is data. A row that is in doubt is an error, unless the dialect
    /// settles it.
    fn is_data(&self) -> Result<bool, String> {
        let row = &self.row;
        let header = &self.header;
        let keeps = |odd| self.dialect.keeps(odd);
        if (self.is_fenced && header::is_fence(row))
            || (row.is_comment() && !keeps(OddRow::Comment)?)
        {
            return Ok(false);
        }
        if self.separator != b' ' {
            row.check_quotes()?;
        }
        let is_repeat = !self.dialect.has_no_header && header.is_repeated_by(row);
        if is_repeat && !keeps(OddRow::RepeatedHeader)? {
            return Ok(false);
        }
        if self.rules == RowRules::Ragged {
            return Ok(true);
        }
        self.check_width()?;
        let is_short = header.columns.last().is_some_and(|&last| row.width() <= last);
        if is_short && !row.is_blank() { keeps(OddRow::Short) } else { Ok(true) }
    }

    fn check_width(&self) -> Result<(), String> {
        let row = &self.row;
        let header = &self.header;
        let width = row.width();
        let expected = header.width;
        let top = header.line;
        if width == header.columns.len() && width == expected {
            return Ok(());
        }
        let is_stray =
            |column: &usize| row.has(*column) && header.columns.binary_search(column).is_err();
        let why = match (0..width).find(is_stray) {
            None if width <= expected => return Ok(()),
            Some(column) if width <= expected => {
                format!("column {} has data but no heading in line {top}; name it", column + 1)
            }
            _ => format!(
                "there are {width} cells, but line {top} has {expected}; quote a cell that has the \
                 separator"
            ),
        };
        Err(format!("{why}. If line {top} is a title, remove it"))
    }

    /// Returns a cell of the row as a name. It is checked strictly, because the other parties will
    /// see it.
    pub fn name(&self, column: usize) -> Result<String> {
        let name = clean(self.row.cell(column));
        match name.len() {
            // Stray quotation marks can swallow whole rows.
            _ if name.contains(['\r', '\n']) => {
                Err(self.fault("a name runs over several lines; check the quotation marks"))
            }
            0 => Err(self.fault("a name is missing")),
            1..=NAME_LIMIT => Ok(name),
            _ => Err(self.fault(format_args!("a name has more than {NAME_LIMIT} bytes"))),
        }
    }

    /// Makes an error that names the line of the current row.
    pub fn fault(&self, why: impl Display) -> Error {
        self.rows.fault(self.row.line, why)
    }

    /// Makes an error that names the line of the header.
    pub fn header_fault(&self, why: impl Display) -> Error {
        self.rows.fault(self.header.line, why)
    }
}

#[derive(Default)]
struct Blanks {
    count: u64,
    first_line: u64,
}

impl Blanks {
    fn add(&mut self, line: u64, count: u64) {
        if self.count == 0 {
            self.first_line = line;
        }
        self.count += count;
    }
}

fn read_row(rows: &mut Rows<Text>, row: &mut Row, separator: u8) -> Result<bool> {
    let is_there = rows.read(row)?;
    if separator == b' ' {
        row.drop_empty_cells();
    }
    Ok(is_there)
}

/// Reads the rows by which the layout is judged. A first line that states the separator is left
/// out.
fn read_ahead(rows: &mut Rows<Text>, separator: u8) -> Result<VecDeque<Row>> {
    let mut ahead = VecDeque::new();
    let mut row = Row::default();
    let mut filled = 0;
    let mut bytes = 0;
    while filled < SAMPLE_ROWS
        && (bytes < SAMPLE_BYTES || (filled < 3 && ahead.len() <= TITLE_ROWS))
        && read_row(rows, &mut row, separator)?
    {
        if filled > 0 || separator::stated(&row).is_none() {
            filled += usize::from(!row.is_blank());
            bytes += row.written.len();
            ahead.push_back(row.clone());
        }
    }
    Ok(ahead)
}
