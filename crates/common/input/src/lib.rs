//! Lists and tables as people save them. Internal: depend on `veilram` instead.
//!
//! Any line end and separator, titles and blank rows give the same result as a clean file. What is
//! ambiguous is an error that names the file, the line and the option that settles it.
//!
//! `formats` unpacks a file, `source` decodes it, `rows` splits it, and `delimited` finds its header and judges its rows.
//! The other modules each read one kind of file through those.

mod amounts;
mod cells;
mod columns;
mod currency;
mod decimal;
mod delimited;
mod dialect;
mod edges;
mod formats;
mod header;
mod json_array;
mod json_lines;
mod numbers;
mod preferences;
mod record;
mod records;
mod rows;
mod separator;
mod source;
mod table;

use std::fmt::Display;
use std::path::Path;

pub use amounts::Amounts;
pub use decimal::DecimalMark;
pub use dialect::{Dialect, OddRow};
pub use edges::Edges;
pub use encoding_rs::Encoding;
pub use numbers::Numbers;
pub use preferences::Preferences;
pub use record::Record;
pub use records::{Records, keys, lines};
pub use table::{KeyedTable, TableQuery, is_whole_float};
use unicode_normalization::UnicodeNormalization;
use veilram_error::{Error, Result};
use veilram_system::machine::check_memory;

/// The most bytes in a row, as UTF-8 and without its line end.
pub const ROW_LIMIT: usize = 8 << 20;
/// The most cells in a row.
pub const COLUMN_LIMIT: usize = 1 << 16;
/// The most bytes in a name.
pub const NAME_LIMIT: usize = 1024;

/// Returns a name in the form in which names are compared: without spaces around it, and in Unicode
/// NFC.
pub fn clean(text: &str) -> String {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'))
        .nfc()
        .collect()
}

/// Makes room in a list that grows with a file, or fails while there is still memory to say so.
fn make_room<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    if list.capacity() - list.len() < more {
        let more = more.max(list.len() / 2).max(1 << 10);
        if list.len() + more > 1 << 16 {
            // While a list moves to a larger allocation, it takes up both.
            check_memory(((list.len() + more) * size_of::<T>()) as f64)?;
        }
        list.reserve_exact(more);
    }
    Ok(())
}

fn fault(path: &Path, line: u64, why: impl Display) -> Error {
    Error::invalid(format!("{}, line {line}: {why}", path.display()))
}

/// Quotes the start of a cell for a message, so that it is safe to print on a terminal.
fn shown(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
