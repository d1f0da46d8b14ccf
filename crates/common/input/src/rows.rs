//! Splits text into rows of exact cells, each with its line.

use std::fmt::Display;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use csv::{Reader, ReaderBuilder, StringRecord};
use veilram_error::{Error, Result};

use crate::formats::unreadable;
use crate::{COLUMN_LIMIT, ROW_LIMIT, fault};

/// Room for the line ends around a row that has the most bytes.
const LINE_END_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Split {
    /// Each line is one cell, as it stands.
    Lines,
    /// CSV with this separator.
    At(u8),
}

#[derive(Clone, Default)]
pub(crate) struct Row {
    /// The line in which the row starts.
    pub line: u64,
    /// How many empty lines stand right above it.
    pub gap: u64,
    /// The row as it stands in the file, with its quotation marks and without its line end.
    pub written: String,
    cells: StringRecord,
}

impl Row {
    /// A row whose one cell is empty.
    pub fn empty(line: u64) -> Self {
        Self { line, ..Self::default() }
    }

    pub fn width(&self) -> usize {
        self.cells.len()
    }

    /// Returns a cell, which is empty beyond the row's end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter()
    }

    /// Whether the cell has more than spaces.
    pub fn has(&self, column: usize) -> bool {
        !self.cell(column).trim_start().is_empty()
    }

    pub fn filled(&self) -> usize {
        (0..self.width()).filter(|&column| self.has(column)).count()
    }

    pub fn is_blank(&self) -> bool {
        self.cells.as_slice().trim_start().is_empty()
    }

    pub fn is_comment(&self) -> bool {
        self.written.starts_with("# ")
    }

    /// Removes the empty cells, for columns that are lined up with any number of spaces.
    pub fn drop_empty_cells(&mut self) {
        self.cells = self.cells.iter().filter(|cell| !cell.is_empty()).collect();
    }

    /// Refuses misplaced quotation marks. The parser accepts any, so this checks that the cells,
    /// written out again, give the row. A mark in the midst of an unquoted cell is a plain
    /// character.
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

/// Takes the text behind the opening quotation mark of `cell`, and returns the text behind its
/// closing mark.
fn after_quoted<'a>(inside: &'a str, cell: &str) -> Result<&'a str, &'static str> {
    let garbled = "a quoted cell goes on after its closing quotation mark; close every quoted \
        cell, and double the marks inside it";
    let mut rest = inside;
    for (index, part) in cell.split('"').enumerate() {
        let marks = if index == 0 { "" } else { "\"\"" };
        rest = rest.strip_prefix(marks).ok_or(garbled)?;
        // A cell that runs to the end of the file takes in the last line end.
        rest = rest.strip_prefix(part).or(part.starts_with(rest).then_some("")).ok_or(garbled)?;
    }
    match rest {
        "" => Err("a quotation mark is never closed"),
        _ => rest.strip_prefix('"').ok_or(garbled),
    }
}

/// Keeps the bytes that the parser has been given since the last row. The parser hands out only
/// cells, and messages and checks need the row as it was written.
struct Recorder<R> {
    text: R,
    kept: Vec<u8>,
    /// How many bytes at the start of `kept` belong to rows that have been handed out.
    used: usize,
}

impl<R: Read> Read for Recorder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.kept.drain(..std::mem::take(&mut self.used));
        if self.kept.len() > ROW_LIMIT + LINE_END_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.text.read(buffer).inspect(|&count| self.kept.extend_from_slice(&buffer[..count]))
    }
}

pub(crate) struct Rows<R> {
    pub name: PathBuf,
    parser: Reader<Recorder<R>>,
    /// Where the last row ends, before its line end.
    offset: u64,
    line: u64,
    is_transcoded: bool,
}

fn is_line_end(byte: &u8) -> bool {
    matches!(byte, b'\r' | b'\n')
}

/// Counts line ends of any style. Python on Windows writes `\r\r\n`, which counts once.
fn count_line_ends(bytes: &[u8]) -> u64 {
    let mut count = 0;
    let mut is_before_newline = false;
    for &byte in bytes.iter().rev() {
        count += u64::from(byte == b'\n' || (byte == b'\r' && !is_before_newline));
        is_before_newline = byte == b'\n' || (byte == b'\r' && is_before_newline);
    }
    count
}

impl<R: Read> Rows<R> {
    pub fn new(name: &Path, text: R, split: Split, is_transcoded: bool) -> Self {
        let mut builder = ReaderBuilder::new();
        builder.has_headers(false).flexible(true);
        match split {
            Split::Lines => builder.delimiter(0).quoting(false),
            Split::At(separator) => builder.delimiter(separator),
        };
        let parser = builder.from_reader(Recorder { text, kept: Vec::new(), used: 0 });
        Self { name: name.to_owned(), parser, offset: 0, line: 1, is_transcoded }
    }

    /// Reads the next row into `row`, unless the file has ended. Empty lines are no rows.
    pub fn read(&mut self, row: &mut Row) -> Result<bool> {
        let is_cut_off =
            match self.parser.read_record(&mut row.cells).map_err(csv::Error::into_kind) {
                Ok(false) => return Ok(false),
                Err(csv::ErrorKind::Io(cause)) if cause.kind() == io::ErrorKind::FileTooLarge => {
                    true
                }
                Err(csv::ErrorKind::Io(cause)) => return Err(unreadable(&self.name, cause)),
                // Bad UTF-8 is found again below, with its line.
                Ok(true) | Err(_) => false,
            };
        let length = (self.parser.position().byte() - self.offset) as usize;
        let recorder = self.parser.get_ref();
        let bytes = &recorder.kept[recorder.used..][..length];
        let (ends, written) = bytes.split_at(bytes.iter().take_while(|b| is_line_end(b)).count());
        let written =
            &written[..written.len() - usize::from(written.last().is_some_and(is_line_end))];
        row.line = self.line + count_line_ends(ends);
        row.gap = (row.line - self.line).saturating_sub(u64::from(self.offset > 0));
        if is_cut_off || written.len() > ROW_LIMIT {
            let why = "MiB, or a quotation mark is never closed";
            return Err(
                self.fault(row.line, format!("a row has more than {} {why}", ROW_LIMIT >> 20))
            );
        }
        self.as_text(written, row.line)?.clone_into(&mut row.written);
        if row.width() > COLUMN_LIMIT {
            return Err(self.fault(row.line, format!("a row has more than {COLUMN_LIMIT} cells")));
        }
        let used = ends.len() + written.len();
        self.line = row.line + count_line_ends(written);
        self.offset += used as u64;
        self.parser.get_mut().used += used;
        Ok(true)
    }

    /// Checks that a row is text. The decoder leaves U+FFFD in place of bytes that it cannot
    /// convert, and a NUL is a sign of UTF-16 without a mark.
    fn as_text<'a>(&self, bytes: &'a [u8], line: u64) -> Result<&'a str> {
        let is_bad = |letter| letter == '\0' || (letter == '\u{fffd}' && self.is_transcoded);
        let bad_at = match str::from_utf8(bytes) {
            Ok(text) if let Some(at) = text.find(is_bad) => at,
            Ok(text) => return Ok(text),
            Err(cause) => cause.valid_up_to(),
        };
        let why = match self.is_transcoded {
            true => "this is not text in the encoding that --encoding names",
            false => {
                "this is not text in UTF-8; save the file as that, or name its encoding, as in \
                 --encoding windows-1252 or --encoding utf-16le"
            }
        };
        Err(self.fault(line + count_line_ends(&bytes[..bad_at]), why))
    }

    /// Like [`Self::read`], but passes over rows that have nothing but spaces.
    pub fn read_filled(&mut self, row: &mut Row) -> Result<bool> {
        while self.read(row)? {
            if !row.is_blank() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes an error that names the file and this line.
    pub fn fault(&self, line: u64, why: impl Display) -> Error {
        fault(&self.name, line, why)
    }

    /// Makes an error about the whole file. `predicate` follows the file's name in the message.
    pub fn error(&self, predicate: impl Display) -> Error {
        Error::invalid(format!("{} {predicate}", self.name.display()))
    }
}
