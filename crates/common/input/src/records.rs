//! Rows as keys and values, streamed, for loading a table.

use std::iter::FusedIterator;
use std::path::{Path, PathBuf};

use veilram_error::Result;

use crate::delimited::{DelimitedFile, RowRules};
use crate::header::{has_word, is_fence, looks_like_data};
use crate::json_lines::{JsonLines, is_json};
use crate::record::Record;
use crate::rows::{Row, Split};
use crate::source::{Progress, Source};
use crate::{Dialect, columns, fault, shown};

/// Words that make a first cell a heading, whatever else is in doubt.
const KEY_WORDS: &[&str] = &[
    "account", "address", "code", "domain", "email", "host", "id", "ip", "k", "key", "mail",
    "name", "number", "phone", "url", "user", "username",
];

/// A file of either format, and the column that the caller asked for: the keys of a load, or the
/// numbers of a sum.
pub(crate) enum KeyedFile {
    /// The number is the position of that column.
    Delimited(Box<DelimitedFile>, usize),
    JsonLines(Box<JsonLines>),
}

impl KeyedFile {
    pub fn open(
        source: Source,
        dialect: &Dialect,
        rules: RowRules,
        key: Option<&str>,
    ) -> Result<Self> {
        if is_json(&source) {
            return Ok(Self::JsonLines(JsonLines::open(source, key)?.into()));
        }
        let wanted = key.map(columns::folded).filter(|wanted| !wanted.is_empty());
        let has_key = |row: &Row| row.cells().any(|cell| Some(columns::folded(cell)) == wanted);
        let table = DelimitedFile::open(source, dialect, rules, &has_key)?;
        let column = match key {
            Some(wanted) => table.header.find(wanted),
            None if dialect.has_no_header => Ok(0),
            None => first_column(&table),
        };
        let column = column.map_err(|why| table.header_fault(why))?;
        Ok(Self::Delimited(table.into(), column))
    }
}

/// Chooses the column of the keys if the user has named none: the first one that does not hold row
/// numbers. It fails if the header might really be a title or data, since a wrong guess would
/// silently lose a row or use the wrong keys.
fn first_column(table: &DelimitedFile) -> Result<usize, String> {
    let header = &table.header;
    let body = table.sample();
    let mut headings = header.headings().peekable();
    // pandas adds another such column each time that it reads a file and saves it again.
    let is_unnamed = |(_, name): &(usize, &str)| {
        header.columns.len() > 1 && (name.trim().is_empty() || name.starts_with("Unnamed: "))
    };
    while let Some((column, _)) = headings.next_if(is_unnamed) {
        let numbers: Option<Vec<u64>> =
            body.iter().map(|row| row.cell(column).parse().ok()).collect();
        match numbers.as_deref() {
            None => return Ok(column),
            Some(numbers @ ([] | [0 | 1, ..]))
                if numbers.is_sorted_by(|a, b| *b == a.saturating_add(1)) => {}
            Some(_) => {
                return Err("the first column has no heading, and could be keys or row numbers; \
                            give --key-column with a heading, or with '' for that column"
                    .into());
            }
        }
    }
    let (column, heading) = headings.next().ok_or("there is no column")?;
    // A heading that also occurs in its own column is probably data.
    let recurs = |(at, name): (usize, &str)| body.iter().any(|row| row.cell(at) == name);
    let others_look_like_data = headings.any(|other| looks_like_data(other.1) || recurs(other));
    let is_key_word = |word: &str| {
        KEY_WORDS.iter().any(|key| matches!(word.strip_prefix(key), Some("" | "s" | "es")))
    };
    let is_doubtful = match header.columns.len() {
        1 if heading.starts_with("# ") || body.iter().any(|row| is_fence(row)) => true,
        1 if body.first().is_some_and(|first| first.gap > 0) => true,
        _ if header.has_corner() => false,
        _ if columns::folded(heading).split([' ', '_', '-']).all(is_key_word) => false,
        // `host-1` above `host-2` is data, though it has a key word.
        _ if has_word(heading, KEY_WORDS) => {
            others_look_like_data || body.iter().any(|row| has_word(row.cell(column), KEY_WORDS))
        }
        1 => true,
        _ => others_look_like_data,
    };
    if is_doubtful || looks_like_data(heading) {
        return Err(format!(
            "{} could be a heading, a title or data; name the keys' heading with --key-column, or \
             give --no-header",
            shown(heading)
        ));
    }
    let is_surely_key = |name: &str| ["key", "id", "email"].contains(&&*columns::folded(name));
    match header.headings().find(|&(_, name)| is_surely_key(name)) {
        Some((_, other))
            if !has_word(heading, KEY_WORDS) && !is_key_word(&columns::folded(heading)) =>
        {
            Err(format!(
                "the keys could be in the first column, {}, or in {}; say which with --key-column",
                shown(heading),
                shown(other)
            ))
        }
        _ => Ok(column),
    }
}

/// The rows of a CSV, TSV or JSON Lines file, in constant memory. Nothing follows an error.
///
/// Duplicate keys and the sizes of values are left to the caller.
pub struct Records {
    name: PathBuf,
    progress: Progress,
    file: KeyedFile,
    remarks: Vec<String>,
    has_spaced_key: bool,
    has_ended: bool,
}

impl Records {
    /// Opens a file, or standard input for `-`, and finds its format and its header.
    ///
    /// The key is in the first column, unless one is named: exactly, or else ignoring case and
    /// outer spaces.
    pub fn open(path: &Path, dialect: &Dialect, key_column: Option<&str>) -> Result<Self> {
        let source = Source::open(path, dialect)?;
        let name = source.name.clone();
        let progress = source.progress.clone();
        let mut file = KeyedFile::open(source, dialect, RowRules::Plain, key_column)?;
        let mut remarks = Vec::new();
        if let KeyedFile::Delimited(table, _) = &mut file {
            remarks.append(&mut table.remarks);
            let names = table.header.names();
            columns::check_distinct(&names).map_err(|why| table.header_fault(why))?;
            if names.iter().any(|name| name.starts_with(' ')) {
                remarks.push(
                    "there are spaces behind the separators; names and cells keep them".into(),
                );
            }
        }
        Ok(Self { name, progress, file, remarks, has_spaced_key: false, has_ended: false })
    }

    /// Returns how many bytes have been read, and the file's size unless it is a pipe.
    pub fn progress(&self) -> (u64, Option<u64>) {
        self.progress.get()
    }

    /// Whether the file is JSON, whose rows have no header.
    pub fn is_json(&self) -> bool {
        matches!(self.file, KeyedFile::JsonLines(_))
    }

    /// What the user should be told, such as a skipped title. Reading rows may add to it.
    pub fn remarks(&self) -> &[String] {
        &self.remarks
    }

    fn read(&mut self) -> Result<Option<Record>> {
        let record = match &mut self.file {
            KeyedFile::JsonLines(lines) => lines.next()?,
            KeyedFile::Delimited(table, key) => match table.advance()? {
                true => {
                    let row = table.row();
                    let cells = table.header.headings().map(|(at, name)| (name, row.cell(at)));
                    Some(Record::new(row.line, row.cell(*key), cells)?)
                }
                false => None,
            },
        };
        let Some(Record { line, key, .. }) = &record else { return Ok(None) };
        if key.trim().is_empty() {
            let why = "the key is empty; fill it in, or choose another --key-column";
            return Err(fault(&self.name, *line, why));
        }
        if key.trim().len() < key.len() && !std::mem::replace(&mut self.has_spaced_key, true) {
            self.remarks
                .push(format!("the key in line {line} has spaces around it; keys keep theirs"));
        }
        Ok(record)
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

/// Reads one key from each line of a file, or of standard input for `-`. Keys are taken as they
/// stand, and blank lines are skipped.
pub fn keys(path: &Path, dialect: &Dialect) -> Result<Vec<String>> {
    let mut keys = Vec::new();
    for line in lines(path, dialect)? {
        crate::make_room(&mut keys, 1)?;
        keys.push(line?.1);
    }
    Ok(keys)
}

/// Reads the lines that are not blank, each with its number. A workbook or a Parquet file has to have one column.
pub fn lines(
    path: &Path,
    dialect: &Dialect,
) -> Result<impl Iterator<Item = Result<(u64, String)>> + use<>> {
    let source = Source::open(path, &Dialect { has_no_header: true, ..dialect.clone() })?;
    let is_converted = source.is_converted;
    let (mut rows, mut row) =
        (source.rows(if is_converted { Split::At(b',') } else { Split::Lines }), Row::default());
    let mut next = move || match (rows.read_filled(&mut row)?, is_converted) {
        (false, _) => Ok(None),
        (true, true) if row.width() > 1 => Err(rows.fault(row.line, "a list has only one column")),
        (true, true) => Ok(Some((row.line, row.cell(0).into()))),
        (true, false) => Ok(Some((row.line, row.written.clone()))),
    };
    Ok(std::iter::from_fn(move || next().transpose()))
}
