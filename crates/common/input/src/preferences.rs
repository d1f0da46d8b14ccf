//! The preference lists of one side of a matching: whom each member would like, best first.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use veilram_error::Result;

use crate::columns::folded;
use crate::delimited::{DelimitedFile, RowRules};
use crate::header::{Header, has_word};
use crate::json_lines::as_csv;
use crate::rows::Row;
use crate::source::Source;
use crate::{Dialect, fault};

const NAME_WORDS: &[&str] = &["name", "proposer", "reviewer"];
const CHOICE_WORDS: &[&str] = &["choice", "choices", "pref", "preference", "preferences", "rank"];
const ORDINALS: [&str; 6] = ["first", "second", "third", "fourth", "fifth", "sixth"];

/// The rank that a heading such as `2`, `2nd`, `choice2` or `second` gives.
fn rank(heading: &str) -> Option<usize> {
    let is_letter = |c: char| !c.is_ascii_digit();
    let ordinal = ORDINALS.iter().position(|word| has_word(heading, &[word])).map(|at| at + 1);
    ordinal.or_else(|| heading.trim_matches(is_letter).parse().ok())
}

/// Returns the column of the names, if the header clearly has the names first and then the choices
/// in their order.
fn name_column(header: &Header) -> Result<usize, &'static str> {
    let mut headings: Vec<_> = header.headings().collect();
    // Numbers below an empty heading are the names, unless the names have a heading.
    if header.has_corner() && NAME_WORDS.contains(&&*folded(headings[1].1)) {
        headings.remove(0);
    }
    let [(column, first), choices @ ..] = &headings[..] else { return Err("there is no column") };
    if choices.iter().any(|(_, heading)| folded(heading) == "name") {
        return Err("the names have to come first, and then the choices");
    }
    let is_choice = |heading| {
        let is_rank = |word: &str| ORDINALS.contains(&word) || word == "1st";
        let word = folded(heading);
        is_rank(&word) || has_word(word.trim_end_matches(char::is_numeric), CHOICE_WORDS)
    };
    let is_header = first.is_empty()
        || has_word(first, NAME_WORDS)
        || choices.iter().any(|(_, heading)| is_choice(heading));
    if !is_header {
        return Err("this could be a header or data; give --no-header, or head the first column \
                    \"name\"");
    }
    if is_choice(first) && !has_word(first, NAME_WORDS) {
        return Err("the names have to come first, and then the choices");
    }
    let ranked =
        choices.iter().filter(|(_, heading)| is_choice(heading) || rank(heading).is_some());
    if (1..choices.len()).contains(&ranked.count()) {
        return Err("some columns are not headed as choices; keep only the names and the choices");
    }
    match choices.iter().filter_map(|(_, heading)| rank(heading)).is_sorted() {
        true => Ok(*column),
        false => Err("the choices have to stand in their order, best first"),
    }
}

/// One side of a matching.
pub struct Preferences {
    path: PathBuf,
    /// For each name, the line of its row and its choices.
    lists: BTreeMap<String, (u64, Vec<String>)>,
    /// What the user should be told, such as a skipped title.
    pub remarks: Vec<String>,
}

impl Preferences {
    /// The most names on a side.
    pub const LIMIT: usize = 4096;

    /// Reads rows of a name and then its choices. A list may leave out those who are unacceptable.
    pub fn read(path: &Path, dialect: &Dialect) -> Result<Self> {
        let is_expected =
            |row: &Row| row.width() > 1 && name_column(&Header::new(row, &[])).is_ok();
        let mut table = DelimitedFile::open(
            as_csv(Source::open(path, dialect)?)?,
            dialect,
            RowRules::Ragged,
            &is_expected,
        )?;
        if !dialect.has_no_header && table.header.width < 2 {
            return Err(
                table.header_fault("there are no columns of choices; separate them with commas")
            );
        }
        let first = if dialect.has_no_header { Ok(0) } else { name_column(&table.header) };
        let first = first.map_err(|why| table.header_fault(why))?;
        let mut lists = BTreeMap::new();
        while table.advance()? {
            let row = table.row();
            let own = table.name(first)?;
            let mut seen = HashSet::new();
            let columns = (first + 1..row.width()).filter(|&column| row.has(column));
            if lists.len() == Self::LIMIT || columns.clone().count() > Self::LIMIT {
                return Err(table.fault(format_args!("a side has at most {} names", Self::LIMIT)));
            }
            let choices: Vec<_> =
                columns.map(|column| table.name(column)).collect::<Result<_>>()?;
            if let Some(again) = choices.iter().find(|&choice| !seen.insert(choice)) {
                return Err(table.fault(format_args!("{own} chooses {again:.80} twice")));
            }
            if let Some((line, _)) = lists.insert(own.clone(), (row.line, choices)) {
                return Err(table.fault(format_args!("{own} has a row already, in line {line}")));
            }
        }
        match lists.is_empty() {
            true => Err(table.header_fault("there are no names below this header")),
            false => Ok(Self { path: path.to_owned(), lists, remarks: table.remarks }),
        }
    }

    /// Returns the names on this side, sorted.
    pub fn names(&self) -> Vec<String> {
        self.lists.keys().cloned().collect()
    }

    /// Returns each name's choices, as positions among the other side's sorted names.
    pub fn choices_among(&self, others: &[String]) -> Result<Vec<Vec<usize>>> {
        let list = |(line, choices): &(u64, Vec<String>)| {
            let unknown = |choice| {
                fault(&self.path, *line, format!("the other side has nobody named {choice:.80}"))
            };
            choices
                .iter()
                .map(|choice| others.binary_search(choice).map_err(|_| unknown(choice)))
                .collect()
        };
        self.lists.values().map(list).collect()
    }
}
