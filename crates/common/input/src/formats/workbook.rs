//! What the readers of workbooks have in common.

use std::io::Cursor;

use bytes::Bytes;
use zip::ZipArchive;

use super::Failure;

pub(super) type Archive = ZipArchive<Cursor<Bytes>>;

/// The most rows, with those that are empty.
pub(super) const MOST_ROWS: u32 = 1 << 24;

/// A cell that is not empty. Rows and columns are counted from 0.
pub(super) struct Cell<'a> {
    pub row: u32,
    pub column: u32,
    /// The last of the rows that it is merged over.
    pub last_row: u32,
    pub text: &'a str,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(Cell<'_>) -> Result<(), Failure>;

pub(super) trait Workbook {
    /// Returns each sheet's name, and whether it is visible and has a cell.
    fn sheets(&mut self) -> Result<Vec<(String, bool)>, Failure>;
    /// Visits a sheet's cells, row by row.
    fn cells(&mut self, sheet: &str, visit: Visit) -> Result<(), Failure>;
}

/// Returns a cell's name, such as `B7`.
pub(super) fn name(row: u32, column: u32) -> String {
    let letters = std::iter::successors(Some(column), |rest| (rest / 26).checked_sub(1));
    let letters: Vec<_> = letters.map(|rest| char::from(b'A' + (rest % 26) as u8)).collect();
    format!("{}{}", String::from_iter(letters.iter().rev()), u64::from(row) + 1)
}

/// Returns the complaint about a cell.
pub(super) fn at(row: u32, column: u32, why: &str) -> Failure {
    format!("the cell {} {why}", name(row, column)).into()
}
