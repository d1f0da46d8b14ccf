//! A table's key, and those of some named columns that it has, for a join.

use std::path::{Path, PathBuf};

use veilram_error::{Error, Result};

use crate::cells::{Cells, MOST_ROWS, Point, find_mark};
use crate::decimal::{Decimal, DecimalMark};
use crate::delimited::RowRules;
use crate::records::KeyedFile;
use crate::source::Source;
use crate::{Dialect, clean, columns, fault, make_room, shown};

/// How programs write a value that is missing.
const ABSENT: [&str; 7] = ["na", "n/a", "#n/a", "nan", "null", "none", "<na>"];

/// A number's digits and how many of them are behind the mark, unless it is missing.
type Number = Option<(i128, u32)>;

/// What to read from a table.
pub struct TableQuery<'a> {
    /// The column of the keys, which has to be there.
    pub key: &'a str,
    /// Columns of text.
    pub texts: &'a [String],
    /// Columns of numbers.
    pub numbers: &'a [String],
    /// The decimal mark. Without it, each column has to show its own.
    pub mark: Option<DecimalMark>,
    /// Cells that stand for a missing value, beside the blank one.
    pub missing: &'a [String],
    /// Whether keys such as `2.0` and `NA` are taken as they are. Otherwise they are refused.
    pub has_exact_keys: bool,
}

/// The columns that were asked for. One that the table lacks is `None`, and a missing text is empty.
pub struct KeyedTable {
    /// Each row's key.
    pub keys: Vec<String>,
    /// The columns of text.
    pub texts: Vec<Option<Vec<String>>>,
    /// The columns of numbers.
    pub numbers: Vec<Option<Vec<Number>>>,
    /// What the user should be told.
    pub remarks: Vec<String>,
}

/// The rows so far.
struct Reader<'a> {
    query: &'a TableQuery<'a>,
    path: PathBuf,
    keys: Vec<String>,
    /// Each column that the table has, with its position there.
    texts: Vec<Option<(usize, Vec<String>)>>,
    numbers: Vec<Option<(usize, Cells)>>,
}

fn is_absent(cell: &str) -> bool {
    ABSENT.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// Whether it is a whole number as pandas writes it in a column that has a missing value.
pub fn is_whole_float(name: &str) -> bool {
    name.strip_suffix(".0").is_some_and(|whole| whole.parse::<i128>().is_ok())
}

impl KeyedTable {
    /// Reads CSV or TSV with a header, or JSON Lines.
    pub fn read(path: &Path, dialect: &Dialect, query: &TableQuery<'_>) -> Result<Self> {
        let source = Source::open(path, dialect)?;
        let path = source.name.clone();
        match KeyedFile::open(source, dialect, RowRules::Plain, Some(query.key))? {
            KeyedFile::Delimited(mut table, key) => {
                let mut reader = Reader::new(query, path, &table.header.names())
                    .map_err(|why| table.header_fault(why))?;
                while table.advance()? {
                    let row = table.row();
                    reader.add(row.line, row.cell(key), |at| row.cell(table.header.columns[at]))?;
                }
                reader.finish(table.point, table.remarks)
            }
            KeyedFile::JsonLines(mut lines) => {
                // An object may lack any member, so the table has a column if any row does.
                let wanted: Vec<_> =
                    query.texts.iter().chain(query.numbers).map(String::as_str).collect();
                let mut reader =
                    Reader::new(query, path.clone(), &wanted).map_err(Error::invalid)?;
                let mut is_there = vec![false; wanted.len()];
                while let Some(record) = lines.next()? {
                    let members: serde_json::Map<_, _> =
                        serde_json::from_str(&record.value).unwrap_or_default();
                    let (names, values): (Vec<_>, Vec<_>) =
                        members.iter().map(|(name, value)| (name.as_str(), value.as_str())).unzip();
                    let find = |name: &&str| {
                        columns::find_any(&names, name)
                            .map_err(|why| fault(&path, record.line, why))
                    };
                    let places = wanted.iter().map(find).collect::<Result<Vec<_>>>()?;
                    is_there
                        .iter_mut()
                        .zip(&places)
                        .for_each(|(is_there, place)| *is_there |= place.is_some());
                    reader.add(record.line, &record.key, |at| {
                        places[at].and_then(|at| values[at]).unwrap_or_default()
                    })?;
                }
                reader
                    .texts
                    .iter_mut()
                    .for_each(|column| drop(column.take_if(|(at, _)| !is_there[*at])));
                reader
                    .numbers
                    .iter_mut()
                    .for_each(|column| drop(column.take_if(|(at, _)| !is_there[*at])));
                reader.finish(Point::Usual, Vec::new())
            }
        }
    }
}

impl<'a> Reader<'a> {
    fn new(query: &'a TableQuery<'a>, path: PathBuf, names: &[&str]) -> Result<Self, String> {
        fn found<T: Default>(
            names: &[&str],
            wanted: &[String],
        ) -> Result<Vec<Option<(usize, T)>>, String> {
            wanted
                .iter()
                .map(|name| Ok(columns::find_any(names, name)?.map(|at| (at, T::default()))))
                .collect()
        }
        Ok(Self {
            query,
            path,
            keys: Vec::new(),
            texts: found(names, query.texts)?,
            numbers: found(names, query.numbers)?,
        })
    }

    fn add<'r>(&mut self, line: u64, key: &str, cell: impl Fn(usize) -> &'r str) -> Result<()> {
        let cleaned = |cell: &str| {
            Some(clean(cell)).filter(|cell| !self.query.missing.contains(cell)).unwrap_or_default()
        };
        let key = cleaned(key);
        let why = match key {
            _ if self.keys.len() == MOST_ROWS => {
                Some(format!("a table has at most {MOST_ROWS} rows"))
            }
            _ if self.query.has_exact_keys => None,
            _ if is_absent(&key) => Some(format!(
                "the key {} may be a missing one; give --missing {key} or --exact-keys",
                shown(&key)
            )),
            _ if is_whole_float(&key) => Some(format!(
                "the key {key} would not match one without .0; remove that, or give --exact-keys"
            )),
            _ => None,
        };
        why.map_or(Ok(()), |why| Err(fault(&self.path, line, why)))?;
        make_room(&mut self.keys, 1)?;
        self.keys.push(key);
        self.texts.iter_mut().flatten().for_each(|(at, texts)| texts.push(cleaned(cell(*at))));
        self.numbers.iter_mut().flatten().try_for_each(|(at, cells)| {
            let number = cleaned(cell(*at));
            cells.push(&self.path, line, if is_absent(&number) { "" } else { &number })
        })
    }

    fn finish(self, point: Point, mut remarks: Vec<String>) -> Result<KeyedTable> {
        if let Some(text) =
            self.texts.iter().flatten().flat_map(|(_, texts)| texts).find(|text| is_absent(text))
        {
            remarks.push(format!(
                "{} counts as a name; if it stands for a missing one, give --missing {text}",
                shown(text)
            ));
        }
        let numbers = |(_, cells): (usize, Cells)| {
            let mark = find_mark(&self.path, &cells, self.query.mark, point)?;
            let style = if mark == DecimalMark::Point { "point" } else { "comma" };
            let number = |(line, cell): (u64, &str)| match Decimal::parse(cell, mark)
                .and_then(|number| number.units())
            {
                None if !cell.is_empty() => Err(fault(
                    &self.path,
                    line,
                    format!("{} is not a number with a decimal {style}", shown(cell)),
                )),
                number => Ok(number),
            };
            cells.iter().map(number).collect::<Result<Vec<_>>>()
        };
        Ok(KeyedTable {
            numbers: self
                .numbers
                .into_iter()
                .map(|column| column.map(numbers).transpose())
                .collect::<Result<_>>()?,
            texts: self.texts.into_iter().map(|column| column.map(|(_, texts)| texts)).collect(),
            keys: self.keys,
            remarks,
        })
    }
}
