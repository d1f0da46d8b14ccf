//! Records from CSV and TSV.

use veilram_base::Result;

use crate::header::{self, Header};
use crate::records::Record;
use crate::remarks::{Remarks, Topic};
use crate::rows::{RawRow, Splitter, sample};
use crate::source::Source;
use crate::{columns, separator, shown};

pub(crate) struct Delimited {
    splitter: Splitter,
    header: Header,
    row: RawRow,
    is_fenced: bool,
    separator: u8,
}

impl Delimited {
    /// Moves past the header. `usual` is the separator that the file's name suggests.
    pub fn open(
        source: &mut Source,
        usual: u8,
        key_column: Option<&str>,
        remarks: &mut Remarks,
    ) -> Result<Self> {
        let separator = find_separator(source, usual, key_column)?;
        let sample = sample(source, separator);
        let (mut splitter, mut row) = (Splitter::new(separator), RawRow::default());
        let (titles, table) = match sample.is_empty() {
            true => (&[][..], &[][..]),
            false => sample.split_at(header::position(&sample, key_column)),
        };
        let Some((top, body)) = table.split_first() else {
            while splitter.read(source, &mut row)? && row.is_blank() {}
            return Err(source.error("has no header at its top"));
        };
        // An open quotation mark in a title would take rows with it.
        for title in titles.iter().filter(|title| title.written.trim_end().contains(['\r', '\n'])) {
            title.check_quotes().map_err(|why| source.fault(title.line, why))?;
        }
        let header =
            Header::new(top, body, key_column).map_err(|why| source.fault(top.line, why))?;
        while splitter.read(source, &mut row)? && row.line < top.line {}

        if let Some(title) = titles.first() {
            let (text, line) = (shown(title.written.trim_end()), top.line);
            let remark = format_args!(
                "the header is in line {line}; skipped what is above it, from {text} on"
            );
            remarks.add(Topic::Title, remark);
        }
        if header.names().iter().any(|name| name.starts_with(' ')) {
            let remark = "there are spaces behind the separators; stored names and cells keep them";
            remarks.add(Topic::SpacedColumns, remark);
        }
        if key_column.is_none() && header.is_doubtful(body) {
            let names = columns::list(&header.names());
            let remark = format_args!(
                "line {} is taken as the header, so the columns are {names}",
                top.line
            );
            remarks.add(Topic::Header, remark);
        }
        Ok(Self {
            splitter,
            header,
            row,
            separator,
            is_fenced: titles.iter().any(header::is_fence),
        })
    }

    pub fn next(&mut self, source: &mut Source, remarks: &mut Remarks) -> Result<Option<Record>> {
        while self.splitter.read(source, &mut self.row)? {
            let (row, header, line) = (&self.row, &self.header, self.row.line);
            row.check_quotes().map_err(|why| source.fault(line, why))?;
            if row.is_blank() || (self.is_fenced && header::is_fence(row)) {
                continue;
            }
            self.check_width(source)?;
            if header.is_repeated_by(row) {
                let remark = format_args!("line {line} repeats the header; such lines are skipped");
                remarks.add(Topic::RepeatedHeader, remark);
                continue;
            }
            if header.columns.last().is_some_and(|&last| row.width() <= last) {
                let remark = format_args!(
                    "line {line} has fewer cells than the header; in such rows, the last columns \
                     are left empty"
                );
                remarks.add(Topic::ShortRow, remark);
            }
            let cells = header.columns.iter().map(|&at| (header.row.cell(at), row.cell(at)));
            return Record::new(line, row.cell(header.key), cells).map(Some);
        }
        Ok(None)
    }

    pub fn has_commas(&self) -> bool {
        self.separator == b',' && self.header.columns.len() > 1
    }

    pub fn key_column(&self) -> &str {
        self.header.row.cell(self.header.key)
    }

    fn check_width(&self, source: &Source) -> Result<()> {
        let (row, header) = (&self.row, &self.header);
        let is_stray =
            |column: &usize| row.has(*column) && header.columns.binary_search(column).is_err();
        let (width, headings, top) = (row.width(), header.row.width(), header.row.line);
        let why = match (0..width).find(is_stray) {
            None if width <= header.width => return Ok(()),
            Some(column) if width <= headings => {
                format!("column {} has data but no heading in line {top}; name it", column + 1)
            }
            _ => format!(
                "there are {width} cells, but the header in line {top} has {headings}; quote a \
                 cell that has the separator"
            ),
        };
        let hint = format_args!(
            "{why}. If line {top} is a title, remove it or name a column by its heading"
        );
        Err(source.fault(row.line, hint))
    }
}

/// Moves past a line that states it.
fn find_separator(source: &mut Source, usual: u8, key_column: Option<&str>) -> Result<u8> {
    if let Some(stated) = source.peek_line()?.and_then(separator::stated) {
        source.next_line()?;
        return Ok(stated);
    }
    let splits_header = |&separator: &u8| {
        let sample = sample(source, separator);
        !sample.is_empty() && sample[header::position(&sample, key_column)].width() > 1
    };
    let candidates: Vec<_> = separator::SEPARATORS.into_iter().filter(splits_header).collect();
    match candidates[..] {
        // There is one column, in whose cells other separators are plain characters.
        [] => Ok(usual),
        [only] => Ok(only),
        _ if usual == b'\t' && candidates.contains(&usual) => Ok(usual),
        _ => {
            let width = |row: &RawRow| Some(row.check_quotes().map_or(1, |()| row.width()));
            Ok(separator::guess(source, &candidates, width)?.unwrap_or(usual))
        }
    }
}
