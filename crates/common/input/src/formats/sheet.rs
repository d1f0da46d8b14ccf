//! Choosing a workbook's sheet, and writing its cells as CSV whose lines are the sheet's rows.

use std::io::{self, BufWriter, Cursor, Read, Write};
use std::ops::RangeInclusive;

use bytes::Bytes;
use veilram_system::machine::check_memory;

use super::ods::Ods;
use super::workbook::{Archive, Cell, MOST_ROWS, Workbook, at};
use super::xlsx::Xlsx;
use super::{Failure, MOST_BYTES};
use crate::{COLUMN_LIMIT, ROW_LIMIT, columns, shown};

/// Refuses an archive that unpacks to too much, whatever sizes it states.
fn check_size(archive: &mut Archive) -> Result<(), Failure> {
    let mut total = 0u64;
    for index in 0..archive.len() {
        let part = archive.by_index(index)?;
        let size = part.size();
        total = total.saturating_add(size);
        if total > MOST_BYTES || io::copy(&mut part.take(size + 1), &mut io::sink())? > size {
            return Err(
                "it unpacks to more than 2 GiB, or more than it states; save it as CSV".into()
            );
        }
    }
    Ok(check_memory(total as f64 / 2.0)?)
}

fn choose(sheets: &[(String, bool)], wanted: Option<&str>) -> Result<String, Failure> {
    let names: Vec<_> = sheets
        .iter()
        .filter(|(_, is_used)| *is_used || wanted.is_some())
        .map(|(name, _)| name.as_str())
        .collect();
    let list = Vec::from_iter(names.iter().take(20).map(|name| shown(name))).join(", ");
    match (wanted, &names[..]) {
        (Some(wanted), _) => match columns::find_any(&names, wanted) {
            Ok(Some(at)) => Ok(names[at].into()),
            _ => Err(format!("it has no sheet {}, but {list}", shown(wanted)).into()),
        },
        (None, []) => Err("it has no visible sheet with a cell".into()),
        (None, [only]) => Ok((*only).into()),
        (None, _) => Err(format!("it has the sheets {list}; choose one with --sheet").into()),
    }
}

/// Returns the columns that are in use.
fn measure(workbook: &mut dyn Workbook, sheet: &str) -> Result<RangeInclusive<u32>, Failure> {
    let (mut first, mut last) = (u32::MAX, 0);
    let (mut previous, mut merged) = (None, None::<(u32, u32, u32)>);
    workbook.cells(sheet, &mut |Cell { row, column, last_row, text }| {
        if previous.replace((row, column)) >= Some((row, column)) {
            return Err(at(row, column, "is out of order"));
        }
        if row >= MOST_ROWS || column as usize >= COLUMN_LIMIT || text.len() > ROW_LIMIT {
            return Err(at(row, column, "is beyond the limits of rows, columns or a row's size"));
        }
        if let Some((top, left, _)) = merged.filter(|&(top, _, bottom)| top < row && row <= bottom) {
            return Err(at(top, left, "is merged over several rows, and could count for one of them or for each; unmerge it"));
        }
        if last_row > merged.map_or(row, |(.., bottom)| bottom.max(row)) {
            merged = Some((row, column, last_row));
        }
        (first, last) = (first.min(column), last.max(column));
        Ok(())
    })?;
    Ok(first..=last)
}

pub(super) fn write(bytes: Bytes, wanted: Option<&str>, to: impl Write) -> Result<(), Failure> {
    let mut archive = Archive::new(Cursor::new(bytes.clone()))?;
    check_size(&mut archive)?;
    let mut workbook: Box<dyn Workbook> =
        match ["content.xml", "xl/workbook.xml"].map(|part| archive.index_for_name(part)) {
            [Some(_), _] => Box::new(Ods(archive)),
            [_, Some(_)] => Box::new(Xlsx::open(bytes, archive)?),
            _ => return Err("it is an archive, but no .xlsx or .ods workbook; unpack it".into()),
        };
    let sheet = choose(&workbook.sheets()?, wanted)?;
    let columns = measure(&mut *workbook, &sheet)?;
    let (mut to, mut place) = (BufWriter::new(to), (0, *columns.start()));
    let mut move_to = |to: &mut BufWriter<_>, goal: (u32, u32)| {
        while place < goal {
            let is_last = place.1 >= *columns.end();
            to.write_all(if is_last { b"\n" } else { b"," })?;
            place = if is_last { (place.0 + 1, *columns.start()) } else { (place.0, place.1 + 1) };
        }
        io::Result::Ok(())
    };
    let mut rows = 0;
    workbook.cells(&sheet, &mut |Cell { row, column, text, .. }| {
        rows = row + 1;
        move_to(&mut to, (row, column))?;
        Ok(write!(to, "\"{}\"", text.replace('"', "\"\""))?)
    })?;
    move_to(&mut to, (rows, *columns.start()))?;
    Ok(to.flush()?)
}
