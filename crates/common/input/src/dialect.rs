//! What the user says about a file, where the file cannot say it.

use encoding_rs::Encoding;

/// How to read a file.
#[derive(Clone, Debug, Default)]
pub struct Dialect {
    /// The encoding of a file that has no byte-order mark. It is UTF-8 unless this names another.
    pub encoding: Option<&'static Encoding>,
    /// Whether the first row is data. The columns are then named 1, 2, 3 and so on.
    pub has_no_header: bool,
    /// The sheet of a workbook that has several.
    pub sheet: Option<String>,
    /// The odd rows to leave out.
    pub skip: Vec<OddRow>,
    /// The odd rows to take for data. Those that are in neither list are refused.
    pub keep: Vec<OddRow>,
}

/// A row that may or may not be meant as data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OddRow {
    /// The row starts with `# `, and stands below the header.
    Comment,
    /// An empty line in a single column whose rows are numbered, where it may be an empty cell.
    BlankLine,
    /// The row equals the header, as happens in printed pages and joined files.
    RepeatedHeader,
    /// The row has fewer cells than the header. If it is kept, its last cells are empty.
    Short,
}

impl OddRow {
    /// Every kind.
    pub const ALL: [Self; 4] = [Self::Comment, Self::BlankLine, Self::RepeatedHeader, Self::Short];

    /// Returns the name that `--skip` and `--keep` take for this kind.
    pub fn name(self) -> &'static str {
        match self {
            Self::Comment => "comments",
            Self::BlankLine => "blank-lines",
            Self::RepeatedHeader => "repeated-headers",
            Self::Short => "short-rows",
        }
    }
}

impl Dialect {
    /// Whether such a row is data. The error says what the doubt is.
    pub(crate) fn keeps(&self, row: OddRow) -> Result<bool, String> {
        if self.skip.contains(&row) || self.keep.contains(&row) {
            return Ok(self.keep.contains(&row));
        }
        let doubt = match row {
            OddRow::Comment => "this could be a comment or data",
            OddRow::BlankLine => "this blank line could be an empty cell, which has a row number",
            OddRow::RepeatedHeader => "this repeats the header",
            OddRow::Short => "this row has too few cells",
        };
        Err(format!("{doubt}; give --skip {0} or --keep {0}", row.name()))
    }
}
