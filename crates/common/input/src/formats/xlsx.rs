//! The cells of Excel's workbooks.

use std::collections::HashMap;
use std::io::{BufReader, Cursor};

use bytes::Bytes;
use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible};
use quick_xml::events::Event;

use super::Failure;
use super::number::{INEXACT, clock, formatted, moment};
use super::workbook::{Archive, Cell, Visit, Workbook, at, name};

/// For a cell's name and its value in floating point, the digits in the file. They are `None` if two sheets differ.
type LongNumbers = HashMap<(String, u64), Option<String>>;

pub(super) struct Xlsx {
    book: calamine::Xlsx<Cursor<Bytes>>,
    archive: Archive,
    long_numbers: Option<LongNumbers>,
}

impl Xlsx {
    pub fn open(bytes: Bytes, archive: Archive) -> Result<Self, Failure> {
        Ok(Self { book: calamine::Xlsx::new(Cursor::new(bytes))?, archive, long_numbers: None })
    }

    /// A formula that no spreadsheet has computed would pass for an empty cell.
    fn check_formulas(&mut self, sheet: &str) -> Result<(), Failure> {
        let mut cells = self.book.worksheet_cells_reader(sheet)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata()? {
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                return Err(at(
                    cell.pos.0,
                    cell.pos.1,
                    "has a formula without a result; open the workbook in a spreadsheet, and save it",
                ));
            }
        }
        Ok(())
    }
}

/// Finds the whole numbers that `calamine` rounds.
fn long_numbers(archive: &mut Archive) -> Result<LongNumbers, Failure> {
    let mut found = LongNumbers::new();
    for index in 0..archive.len() {
        let part = archive.by_index(index)?;
        if !part
            .enclosed_name()
            .is_some_and(|name| name.parent().is_some_and(|folder| folder.ends_with("worksheets")))
        {
            continue;
        }
        let (mut xml, mut buffer, mut name) =
            (quick_xml::Reader::from_reader(BufReader::new(part)), Vec::new(), String::new());
        let mut is_value = false;
        loop {
            buffer.clear();
            match xml.read_event_into(&mut buffer)? {
                Event::Start(tag) => {
                    is_value = tag.local_name().as_ref() == "v";
                    if let Some(place) = tag.try_get_attribute("r")? {
                        name = place.value.into();
                    }
                }
                Event::Text(text) if is_value => {
                    let digits = text.xml10_content();
                    let Some(number) =
                        digits.parse::<f64>().ok().filter(|number| number.abs() >= INEXACT)
                    else {
                        continue;
                    };
                    let digits = digits.parse::<i128>().ok().map(|whole| whole.to_string());
                    let known =
                        found.entry((name.clone(), number.to_bits())).or_insert(digits.clone());
                    known.take_if(|known| Some(&*known) != digits.as_ref());
                }
                Event::Eof => break,
                _ => is_value = false,
            }
        }
    }
    Ok(found)
}

fn date(value: ExcelDateTime) -> String {
    if value.is_duration() || value.as_f64() < 1.0 {
        return clock(value.as_f64() * 86_400.0);
    }
    let (year, month, day, hour, minute, second, milli) = value.to_ymd_hms_milli();
    moment(&format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{milli:03}"))
}

impl Workbook for Xlsx {
    fn sheets(&mut self) -> Result<Vec<(String, bool)>, Failure> {
        let mut sheets = Vec::new();
        for sheet in self
            .book
            .sheets_metadata()
            .to_vec()
            .into_iter()
            .filter(|sheet| sheet.typ == SheetType::WorkSheet)
        {
            let mut cells = self.book.worksheet_cells_reader(&sheet.name)?;
            let mut all = std::iter::from_fn(|| cells.next_cell().transpose());
            let has_cell = all
                .find(|cell| !cell.as_ref().is_ok_and(|cell| *cell.get_value() == DataRef::Empty))
                .is_some();
            sheets.push((sheet.name, has_cell && sheet.visible == SheetVisible::Visible));
        }
        Ok(sheets)
    }

    fn cells(&mut self, sheet: &str, visit: Visit) -> Result<(), Failure> {
        self.check_formulas(sheet)?;
        let merged = self.book.merge_cells_by_sheet_name(sheet)?;
        let merged: HashMap<_, _> =
            merged.into_iter().map(|area| (area.start, area.end.0)).collect();
        let mut cells = self.book.worksheet_cells_reader(sheet)?;
        while let Some((cell, style)) = cells.next_cell_with_style_id()? {
            let (row, column) = cell.get_position();
            let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
            let text = match cell.get_value() {
                DataRef::Empty => continue,
                DataRef::Float(number) if number.abs() >= INEXACT => {
                    let known = match &mut self.long_numbers {
                        Some(known) => known,
                        unknown => unknown.insert(long_numbers(&mut self.archive)?),
                    };
                    let digits =
                        known.get(&(name(row, column), number.to_bits())).cloned().flatten();
                    digits.ok_or_else(|| at(row, column, "has a long number whose last digits the workbook has not kept; enter it as text"))?
                }
                DataRef::Float(number) => {
                    formatted(*number, format.map_or("", |format| &format.format_code))
                }
                DataRef::Int(number) => number.to_string(),
                DataRef::String(text) | DataRef::DurationIso(text) => text.clone(),
                DataRef::SharedString(text) => (*text).into(),
                DataRef::Bool(truth) => truth.to_string().to_uppercase(),
                DataRef::DateTime(value) => date(*value),
                DataRef::DateTimeIso(text) => moment(text),
                DataRef::Error(error) => error.to_string(),
            };
            if !text.is_empty() {
                visit(Cell {
                    row,
                    column,
                    last_row: merged.get(&(row, column)).map_or(row, |&last| last),
                    text: &text,
                })?;
            }
        }
        Ok(())
    }
}
