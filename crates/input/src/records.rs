//! Rows as keys and values, streamed, for loading a table.

use std::iter::FusedIterator;
use std::path::Path;

use serde::Serializer;
use veilram_base::{Error, Result};

use crate::delimited::Delimited;
use crate::json_lines::{JsonLines, is_json};
use crate::remarks::{Remarks, Topic};
use crate::shown;
use crate::source::Source;

/// One row of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The line in which the row starts, counted from 1.
    pub line: u64,
    /// The key column's cell, neither trimmed nor normalised.
    pub key: String,
    /// A compact JSON object of all columns, the key's too, as text and in the file's order.
    pub value: String,
}

impl Record {
    pub(crate) fn new<'a>(
        line: u64,
        key: &str,
        cells: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let mut json = serde_json::Serializer::new(Vec::with_capacity(128));
        let written = json.collect_map(cells).ok();
        let value = written.and_then(|()| String::from_utf8(json.into_inner()).ok());
        let value =
            value.ok_or_else(|| Error::other(format!("cannot write line {line} as JSON")))?;
        Ok(Self { line, key: key.to_owned(), value })
    }
}

enum Format {
    Delimited(Box<Delimited>),
    JsonLines(JsonLines),
}

/// The rows of a CSV, TSV or JSON Lines file, in constant memory. Nothing follows an error.
///
/// Duplicate keys and the sizes of values are left to the caller.
pub struct Records {
    source: Source,
    format: Format,
    remarks: Remarks,
    has_ended: bool,
}

impl Records {
    /// Opens a file, or standard input for `-`, and finds its format and its header.
    ///
    /// The key is in the first column, unless one is named: exactly, or else ignoring case and
    /// outer spaces.
    pub fn open(path: &Path, key_column: Option<&str>) -> Result<Self> {
        let (mut source, mut remarks) = (Source::open(path)?, Remarks::default());
        let Some(starts_as_json) = source.peek_line()?.map(is_json) else {
            return Err(source.error("is empty"));
        };
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let format = if starts_as_json || matches!(&*extension, "jsonl" | "ndjson" | "json") {
            Format::JsonLines(JsonLines::open(&mut source, key_column)?)
        } else {
            let usual = if matches!(&*extension, "tsv" | "tab") { b'\t' } else { b',' };
            Format::Delimited(Delimited::open(&mut source, usual, key_column, &mut remarks)?.into())
        };
        let mut records = Self { source, format, remarks, has_ended: false };
        records.remark_on_encoding();
        Ok(records)
    }

    /// The bytes read so far, and the file's size unless it is a pipe.
    pub fn progress(&self) -> (u64, Option<u64>) {
        self.source.progress()
    }

    /// What the user should be told, such as a skipped title. Reading rows may append a few more.
    pub fn remarks(&self) -> &[String] {
        self.remarks.texts()
    }

    pub(crate) fn is_json(&self) -> bool {
        matches!(self.format, Format::JsonLines(_))
    }

    /// Whether commas are seen to separate the columns.
    pub(crate) fn has_commas(&self) -> bool {
        matches!(&self.format, Format::Delimited(rows) if rows.has_commas())
    }

    /// The next row, whatever its key is.
    pub(crate) fn next_row(&mut self) -> Result<Option<Record>> {
        let record = match &mut self.format {
            Format::Delimited(rows) => rows.next(&mut self.source, &mut self.remarks)?,
            Format::JsonLines(lines) => lines.next(&mut self.source)?,
        };
        self.remark_on_encoding();
        Ok(record)
    }

    fn read(&mut self) -> Result<Option<Record>> {
        let record = self.next_row()?;
        let key_column = match &self.format {
            Format::Delimited(rows) => rows.key_column(),
            Format::JsonLines(lines) => lines.key_column(),
        };
        if let Some(Record { line, key, .. }) = &record {
            if key.trim().is_empty() {
                let why = format!(
                    "the key, in column {}, is empty; fill it in, or choose another --key-column",
                    shown(key_column)
                );
                return Err(self.source.fault(*line, why));
            }
            if key.trim().len() < key.len() {
                let remark =
                    format_args!("the key in line {line} has spaces around it; keys keep theirs");
                self.remarks.add(Topic::SpacedKey, remark);
            }
        }
        Ok(record)
    }

    fn remark_on_encoding(&mut self) {
        if self.source.is_windows_1252() {
            let remark = "the file is not UTF-8, and is read as Windows-1252; if that is wrong, \
                save it as UTF-8";
            self.remarks.add(Topic::Encoding, remark);
        }
    }
}

impl Iterator for Records {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = if self.has_ended { None } else { self.read().transpose() };
        self.has_ended = !matches!(next, Some(Ok(_)));
        next
    }
}

impl FusedIterator for Records {}

/// The lines of a file, or of standard input for `-`: each one a key as it stands, but for blank
/// ones, which are skipped.
pub fn keys(path: &Path) -> Result<Vec<String>> {
    let (mut source, mut keys) = (Source::open(path)?, Vec::new());
    while let Some((_, key)) = source.next_line()? {
        keys.push(key.to_owned());
    }
    Ok(keys)
}
