//! Splits delimited text into rows of exact cells.

use std::iter;

use csv_core::{ReadRecordResult, Reader, ReaderBuilder};
use veilram_base::Result;

use crate::source::{LINE_ENDS, Source};
use crate::{COLUMN_LIMIT, ROW_LIMIT};

/// The rows by which a file's layout is judged.
const SAMPLE_ROWS: usize = 200;

#[derive(Clone, Default)]
pub(crate) struct RawRow {
    /// Where it starts.
    pub line: u64,
    /// As it stands in the file, with its quotation marks and line end.
    pub written: String,
    /// The cells, one after the other.
    joined: String,
    ends: Vec<usize>,
}

impl RawRow {
    pub fn width(&self) -> usize {
        self.ends.len()
    }

    /// Empty beyond the row's end.
    pub fn cell(&self, column: usize) -> &str {
        let Some(&end) = self.ends.get(column) else { return "" };
        &self.joined[column.checked_sub(1).map_or(0, |before| self.ends[before])..end]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        (0..self.width()).map(|column| self.cell(column))
    }

    /// Whether the cell has more than spaces.
    pub fn has(&self, column: usize) -> bool {
        !self.cell(column).trim_start().is_empty()
    }

    pub fn filled(&self) -> usize {
        (0..self.width()).filter(|&column| self.has(column)).count()
    }

    pub fn is_blank(&self) -> bool {
        self.joined.trim_start().is_empty()
    }

    /// The parser makes something of any quotation marks, so this checks that the cells, written
    /// out again, give the row. A mark in the midst of a cell without quotes is a plain character.
    pub fn check_quotes(&self) -> Result<(), &'static str> {
        if !self.written.contains('"') {
            return Ok(());
        }
        let mut rest = self.written.as_str();
        for cell in self.cells() {
            let after = match rest.strip_prefix('"') {
                Some(inside) => after_quoted(inside, cell)?,
                None if cell.trim_start_matches(' ').starts_with('"') => {
                    return Err("a space stands before an opening quotation mark; remove it");
                }
                None => rest.get(cell.len()..).unwrap_or_default(),
            };
            rest = after.get(1..).unwrap_or_default();
        }
        Ok(())
    }
}

/// What follows the closing mark of `cell`, given what follows its opening mark.
fn after_quoted<'a>(inside: &'a str, cell: &str) -> Result<&'a str, &'static str> {
    let garbled = "a quoted cell goes on after its closing quotation mark; close every quoted \
        cell, and double the marks inside it";
    let mut rest = inside;
    for (index, part) in cell.split('"').enumerate() {
        let marks = if index == 0 { "" } else { "\"\"" };
        rest = rest.strip_prefix(marks).and_then(|rest| rest.strip_prefix(part)).ok_or(garbled)?;
    }
    match rest {
        "" => Err("a quotation mark is never closed"),
        _ => rest.strip_prefix('"').ok_or(garbled),
    }
}

pub(crate) struct Splitter {
    parser: Reader,
    output: Vec<u8>,
    ends: Vec<usize>,
}

impl Splitter {
    pub fn new(separator: u8) -> Self {
        let mut parser = ReaderBuilder::new().delimiter(separator).build();
        // On its first call the parser would drop a U+FEFF, which `check_quotes` would then miss.
        parser.read_record(b"\n", &mut [0], &mut [0]);
        Self { parser, output: vec![0; 1024], ends: vec![0; 64] }
    }

    /// Reads the next row into `row`, unless the file has ended. Empty lines are no rows.
    pub fn read(&mut self, source: &mut Source, row: &mut RawRow) -> Result<bool> {
        if !source.skip_line_ends()? {
            return Ok(false);
        }
        let (mut used, mut written, mut width) = (0, 0, 0);
        loop {
            // To the parser, no input means the end of the file.
            while used == source.text().len() && source.extend()? {}
            let (state, more_used, more_written, more_width) = self.parser.read_record(
                &source.text().as_bytes()[used..],
                &mut self.output[written..],
                &mut self.ends[width..],
            );
            (used, written, width) = (used + more_used, written + more_written, width + more_width);
            check_size(source, used, width)?;
            match state {
                ReadRecordResult::InputEmpty => {}
                ReadRecordResult::OutputFull => self.output.resize(self.output.len() * 2, 0),
                ReadRecordResult::OutputEndsFull => self.ends.resize(self.ends.len() * 2, 0),
                ReadRecordResult::Record | ReadRecordResult::End => break,
            }
        }
        row.line = source.line();
        source.consume(used).clone_into(&mut row.written);
        // Taking ASCII marks and separators out of UTF-8 leaves UTF-8, so nothing is replaced.
        String::from_utf8_lossy(&self.output[..written]).as_ref().clone_into(&mut row.joined);
        self.ends[..width].clone_into(&mut row.ends);
        Ok(true)
    }
}

fn check_size(source: &Source, bytes: usize, width: usize) -> Result<()> {
    let is_line_end = |byte: u8| LINE_ENDS.contains(&byte.into());
    let why = if width > COLUMN_LIMIT {
        format!("a row has more than {COLUMN_LIMIT} cells")
    } else if bytes > ROW_LIMIT
        && bytes - usize::from(is_line_end(source.text().as_bytes()[bytes - 1])) > ROW_LIMIT
    {
        format!("a row has more than {} MiB, or a quotation mark is never closed", ROW_LIMIT >> 20)
    } else {
        return Ok(());
    };
    Err(source.fault(source.line(), why))
}

/// The first rows that are not blank, without moving past them. A failure ends the sample: if the
/// separator is the right one, it comes again when the rows are read.
pub(crate) fn sample(source: &mut Source, separator: u8) -> Vec<RawRow> {
    source.look_ahead(|source| {
        let (mut splitter, mut row) = (Splitter::new(separator), RawRow::default());
        iter::from_fn(|| splitter.read(source, &mut row).ok()?.then(|| row.clone()))
            .filter(|row| !row.is_blank())
            .take(SAMPLE_ROWS)
            .collect()
    })
}
