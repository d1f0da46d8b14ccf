//! Lists and tables as people save them. Internal: depend on `veilram` instead.
//!
//! Any encoding, line end and separator, blank rows and titles give the same result as a clean
//! file. What is ambiguous is an error that names the file and the line.

mod amounts;
mod columns;
mod decimal;
mod delimited;
mod edges;
mod header;
mod json_lines;
mod numbers;
mod preferences;
mod records;
mod remarks;
mod rows;
mod separator;
mod source;
mod table;

use std::fmt::Display;
use std::path::Path;

pub use amounts::Amounts;
pub use decimal::DecimalMark;
pub use edges::Edges;
pub use numbers::Numbers;
pub use preferences::Preferences;
pub use records::{Record, Records, keys};
use unicode_normalization::UnicodeNormalization;
use veilram_base::Error;

/// The most bytes in a file that is read whole.
const FILE_LIMIT: u64 = 1 << 30;
/// The most bytes in a row, as UTF-8 and without its line end.
pub const ROW_LIMIT: usize = 8 << 20;
/// The most cells in a row.
pub const COLUMN_LIMIT: usize = 1 << 16;
/// The most bytes in a name.
pub const NAME_LIMIT: usize = 1024;

/// A name as it is compared: without spaces around it, and in Unicode NFC.
pub fn clean(text: &str) -> String {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
        .nfc()
        .collect()
}

fn fault(path: &Path, line: u64, why: impl Display) -> Error {
    Error::invalid(format!("{}, line {line}: {why}", path.display()))
}

/// The start of a cell for a message, in quotes and safe to print on a terminal.
fn shown(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
