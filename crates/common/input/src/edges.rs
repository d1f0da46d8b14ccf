//! A graph's edges.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use veilram_error::Result;
use veilram_system::machine::check_memory;

use crate::columns::{self, folded};
use crate::delimited::{DelimitedFile, RowRules};
use crate::header::{Header, has_word};
use crate::json_lines::as_csv;
use crate::rows::Row;
use crate::source::Source;
use crate::{Dialect, make_room};

const STARTS: &[&str] = &["from", "source", "src", "origin"];
const ENDS: &[&str] = &["to", "target", "dst", "dest", "destination"];
/// Each time that this many names have been added, the builder checks that as many more fit in
/// memory.
const NAMES_PER_CHECK: usize = 1 << 14;

/// A list of edges between names.
#[derive(Default)]
pub struct Edges {
    /// The vertices, sorted.
    pub names: Vec<String>,
    /// Each edge leads from its first vertex to its second. Vertices are given by their positions
    /// in `names`.
    pub pairs: Vec<[u32; 2]>,
    /// What the user should be told, such as a skipped title.
    pub remarks: Vec<String>,
}

/// Edges whose names are numbered as they come.
#[derive(Default)]
struct EdgesBuilder {
    numbers: BTreeMap<String, u32>,
    pairs: Vec<[u32; 2]>,
}

impl EdgesBuilder {
    fn push(&mut self, ends: [String; 2]) -> Result<()> {
        let before = self.numbers.len();
        let pair = ends.map(|name| {
            let next = self.numbers.len() as u32;
            *self.numbers.entry(name).or_insert(next)
        });
        if self.numbers.len() / NAMES_PER_CHECK > before / NAMES_PER_CHECK {
            check_memory((NAMES_PER_CHECK * crate::NAME_LIMIT + 32 * before) as f64)?;
        }
        make_room(&mut self.pairs, 1).map(|()| self.pairs.push(pair))
    }

    fn finish(mut self) -> Edges {
        let mut positions = vec![0; self.numbers.len()];
        (0..).zip(self.numbers.values()).for_each(|(at, &number)| positions[number as usize] = at);
        self.pairs.as_flattened_mut().iter_mut().for_each(|end| *end = positions[*end as usize]);
        Edges { names: self.numbers.into_keys().collect(), pairs: self.pairs, remarks: Vec::new() }
    }
}

/// Finds the two columns whose headings say that they are an edge's ends. The names in them are
/// sent to the other party, so this never guesses. A heading that merely contains such a word
/// counts only if there are just two columns: in a wider file, `valid_from` and `valid_to` may well
/// be dates.
fn named_ends(header: &Header) -> Option<[usize; 2]> {
    let is_pair = header.columns.len() == 2 + usize::from(header.has_corner());
    let only_column = |words: &[&str]| {
        let is_meant = |name| words.contains(&&*folded(name)) || (is_pair && has_word(name, words));
        let mut found = header.headings().filter(|&(_, name)| is_meant(name));
        found.next().filter(|_| found.next().is_none()).map(|(column, _)| column)
    };
    let exactly = |name| header.find(name).ok();
    let usual = exactly("from").zip(exactly("to"));
    let (start, end) = usual.or_else(|| only_column(STARTS).zip(only_column(ENDS)))?;
    (start != end).then_some([start, end])
}

fn find_ends(
    header: &Header,
    dialect: &Dialect,
    named: Option<[&str; 2]>,
) -> Result<[usize; 2], String> {
    let ends = match named {
        Some([start, end]) => Some([header.find(start)?, header.find(end)?]),
        None if dialect.has_no_header => (header.width == 2).then_some([0, 1]),
        None => named_ends(header),
    };
    let or_no_header =
        if dialect.has_no_header { "" } else { ", or --no-header if this line is an edge" };
    ends.filter(|[start, end]| start != end).ok_or_else(|| {
        format!(
            "which two of the columns {} are an edge's ends? Give --columns FROM,TO{or_no_header}",
            columns::list(&header.names())
        )
    })
}

impl Edges {
    /// The most edges in a list.
    pub const LIMIT: usize = 1 << 22;

    /// Makes a list from pairs of names.
    pub fn new(pairs: impl IntoIterator<Item = [String; 2]>) -> Result<Self> {
        let mut builder = EdgesBuilder::default();
        pairs.into_iter().try_for_each(|ends| builder.push(ends)).map(|()| builder.finish())
    }

    /// Reads the named columns, or else those with headings such as `from` and `to`.
    pub fn read(path: &Path, dialect: &Dialect, named: Option<[&str; 2]>) -> Result<Self> {
        let is_expected = |row: &Row| match named {
            Some(names) => {
                names.iter().all(|name| row.cells().any(|cell| folded(cell) == folded(name)))
            }
            None => named_ends(&Header::new(row, &[])).is_some(),
        };
        let mut table = DelimitedFile::open(
            as_csv(Source::open(path, dialect)?)?,
            dialect,
            RowRules::EdgeList,
            &is_expected,
        )?;
        let [start, end] =
            find_ends(&table.header, dialect, named).map_err(|why| table.header_fault(why))?;
        let mut builder = EdgesBuilder::default();
        while table.advance()? {
            if builder.pairs.len() == Self::LIMIT {
                return Err(table.fault(format_args!("a list has at most {} edges", Self::LIMIT)));
            }
            builder.push([table.name(start)?, table.name(end)?])?;
        }
        Ok(Self { remarks: table.remarks, ..builder.finish() })
    }

    /// Finds two names that differ only in letter case, which is often a slip.
    pub fn differ_in_case(names: &[String]) -> Option<[&str; 2]> {
        let mut seen = HashMap::new();
        let mut pairs =
            names.iter().map(|name| [*seen.entry(name.to_lowercase()).or_insert(&**name), name]);
        pairs.find(|[first, later]| first != later)
    }

    /// Finds two of the sorted names that are the same number, such as `7` and `7.0`. That happens
    /// when pandas has turned one column into floats.
    pub fn differ_in_zeros(names: &[String]) -> Option<[&str; 2]> {
        names.iter().find_map(|name| {
            let whole = name.strip_suffix(".0").filter(|_| crate::is_whole_float(name))?;
            names.binary_search_by(|other| other.as_str().cmp(whole)).ok().map(|_| [whole, name])
        })
    }
}
