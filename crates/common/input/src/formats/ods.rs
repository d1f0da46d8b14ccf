//! The cells of OpenDocument's workbooks. `calamine` drops the text that a number is shown with, and so an id's
//! leading zeros.

use std::collections::{HashMap, HashSet};
use std::io::BufReader;

use quick_xml::escape::{resolve_xml_entity, unescape};
use quick_xml::events::{BytesStart, Event};

use super::Failure;
use super::number::{INEXACT, clock, moment, plain, with_currency, with_decimals};
use super::workbook::{Archive, Cell, MOST_ROWS, Visit, Workbook, at};
use crate::{COLUMN_LIMIT, ROW_LIMIT};

pub(super) struct Ods(pub Archive);

type Attributes = HashMap<String, String>;

/// Returns the attributes by their local names.
fn attributes(tag: &BytesStart) -> Result<Attributes, Failure> {
    let mut all = Attributes::new();
    for attribute in tag.attributes() {
        let attribute = attribute?;
        all.entry(attribute.key.local_name().as_ref().into())
            .or_insert(unescape(&attribute.value)?.into());
    }
    Ok(all)
}

fn count(attributes: &Attributes, name: &str) -> u32 {
    attributes.get(name).and_then(|digits| digits.parse().ok()).unwrap_or(1)
}

fn number(value: &str, shown: &str, is_percentage: bool) -> Result<String, Failure> {
    let digits: String = shown.chars().filter(char::is_ascii_digit).collect();
    let text =
        match value.parse::<i128>() {
            _ if is_percentage => plain(value.parse::<f64>()? * 100.0),
            Ok(whole) => whole.to_string(),
            Err(_) if value.parse::<f64>()?.abs() >= INEXACT => return Err(
                "has a long number whose last digits the workbook has not kept; enter it as text"
                    .into(),
            ),
            Err(_) => plain(value.parse()?),
        };
    // Marks between the digits of a whole number are only groups, unless it has leading zeros or a dash too.
    let has_marks = shown.contains(['.', ',', '\'', '\u{a0}', '\u{202f}']);
    let is_pattern = text != "0" && (digits.starts_with('0') || shown.contains('-'));
    let has_its_digits =
        !digits.is_empty() && digits.trim_start_matches('0') == text.trim_start_matches('0');
    let is_id = has_its_digits && (!has_marks || is_pattern);
    if is_id && !is_percentage {
        return Ok(shown.trim().into());
    }
    let whole_digits = text.trim_start_matches('-').split('.').next().map_or(0, str::len);
    let is_padded = digits
        .strip_prefix(&text.replace(['-', '.'], ""))
        .is_some_and(|rest| rest.bytes().all(|digit| digit == b'0'));
    let decimals = if is_padded && !shown.contains('E') { digits.len() - whole_digits } else { 0 };
    Ok(with_currency(with_decimals(text, decimals), shown) + if is_percentage { "%" } else { "" })
}

fn text_of(cell: &Attributes, shown: String) -> Result<String, Failure> {
    let get = |name: &str| cell.get(name).map_or("", String::as_str);
    Ok(match get("value-type") {
        kind @ ("float" | "currency" | "percentage") if !get("value").is_empty() => {
            number(get("value"), &shown, kind == "percentage")?
        }
        "date" => moment(get("date-value")),
        "time" => clock(get("time-value").parse::<jiff::SignedDuration>()?.as_secs_f64()),
        "boolean" => get("boolean-value").to_uppercase(),
        "" if shown.is_empty() && cell.contains_key("formula") => {
            return Err(
                "has a formula without a result; open the workbook in a spreadsheet, and save it"
                    .into(),
            );
        }
        _ if shown.is_empty() => get("string-value").into(),
        _ => shown,
    })
}

impl Ods {
    /// Reads the document, visits the cells of the `wanted` sheet, and lists all sheets.
    fn scan(&mut self, wanted: Option<&str>, visit: Visit) -> Result<Vec<(String, bool)>, Failure> {
        let mut xml =
            quick_xml::Reader::from_reader(BufReader::new(self.0.by_name("content.xml")?));
        xml.config_mut().expand_empty_elements = true;
        let (mut buffer, mut skipped) = (Vec::new(), Vec::new());
        let (mut sheets, mut hidden_styles, mut style) =
            (Vec::<(String, bool)>::new(), HashSet::new(), String::new());
        let (mut is_wanted, mut is_visible) = (false, true);
        let (mut row, mut column, mut row_repeats) = (0u32, 0u32, 1);
        // The row's cells so far, each with its column, its text and the rows that it spans.
        let mut cells = Vec::<(u32, String, u32)>::new();
        let (mut cell, mut shown, mut paragraphs, mut is_in_paragraph) =
            (Attributes::new(), String::new(), 0, false);
        let mut row_bytes = 0;
        loop {
            buffer.clear();
            match xml.read_event_into(&mut buffer)? {
                Event::Start(tag) => {
                    let mut found = attributes(&tag)?;
                    match tag.local_name().as_ref() {
                        "style" => style = found.remove("name").unwrap_or_default(),
                        "table-properties"
                            if found.get("display").is_some_and(|shows| shows == "false") =>
                        {
                            hidden_styles.extend([style.clone()])
                        }
                        "table" => {
                            let name = found.remove("name").unwrap_or_default();
                            is_visible = !found
                                .get("style-name")
                                .is_some_and(|style| hidden_styles.contains(style));
                            (is_wanted, row) = (wanted == Some(&name), 0);
                            sheets.push((name, false));
                        }
                        "table-row" => {
                            (column, row_bytes, row_repeats) =
                                (0, 0, count(&found, "number-rows-repeated"))
                        }
                        "table-cell" | "covered-table-cell" => {
                            (cell, shown, paragraphs) = (found, String::new(), 0)
                        }
                        "annotation" | "frame" | "shapes" | "tracked-changes" | "custom-shape" => {
                            xml.read_to_end_into(tag.name(), &mut skipped)?;
                            skipped.clear();
                        }
                        "p" => {
                            shown.extend((paragraphs > 0).then_some('\n'));
                            (paragraphs, is_in_paragraph) = (paragraphs + 1, true);
                        }
                        "s" if shown.len() <= ROW_LIMIT => {
                            shown += &" ".repeat((count(&found, "c") as usize).min(ROW_LIMIT + 1))
                        }
                        "tab" => shown.push('\t'),
                        "line-break" => shown.push('\n'),
                        _ => {}
                    }
                }
                Event::Text(text) if is_in_paragraph => shown += &text.xml10_content(),
                Event::GeneralRef(name) if is_in_paragraph => match name.resolve_char_ref()? {
                    Some(character) => shown.push(character),
                    None => {
                        shown += resolve_xml_entity(&name.xml10_content())
                            .ok_or("it has an unknown entity")?
                    }
                },
                Event::End(tag) => match tag.local_name().as_ref() {
                    "p" => is_in_paragraph = false,
                    kind @ ("table-cell" | "covered-table-cell") => {
                        let end = column.saturating_add(count(&cell, "number-columns-repeated"));
                        let is_filled = kind == "table-cell"
                            && (!shown.is_empty()
                                || cell.contains_key("value-type")
                                || cell.contains_key("formula"));
                        if let Some((_, is_used)) =
                            sheets.last_mut().filter(|_| is_filled && is_visible)
                        {
                            *is_used = true;
                        }
                        if is_filled && is_wanted {
                            let text = text_of(&cell, std::mem::take(&mut shown))
                                .map_err(|why| at(row, column, &why.to_string()))?;
                            row_bytes += text.len() * (end - column) as usize;
                            if end as usize > COLUMN_LIMIT
                                || row_bytes > ROW_LIMIT
                                || row_repeats > MOST_ROWS
                            {
                                return Err(at(
                                    row,
                                    column,
                                    "is beyond the limits of rows, columns or a row's size",
                                ));
                            }
                            let spanned = count(&cell, "number-rows-spanned");
                            cells.extend(
                                (column..end)
                                    .filter(|_| !text.is_empty())
                                    .map(|column| (column, text.clone(), spanned)),
                            );
                        }
                        column = end;
                    }
                    "table-row" => {
                        let end = row.saturating_add(row_repeats);
                        for row in (row..end).take_while(|_| !cells.is_empty()) {
                            for (column, text, spanned) in &cells {
                                visit(Cell {
                                    row,
                                    column: *column,
                                    last_row: row.saturating_add(spanned.saturating_sub(1)),
                                    text,
                                })?;
                            }
                        }
                        cells.clear();
                        row = end;
                    }
                    _ => {}
                },
                Event::Eof => return Ok(sheets),
                _ => {}
            }
        }
    }
}

impl Workbook for Ods {
    fn sheets(&mut self) -> Result<Vec<(String, bool)>, Failure> {
        self.scan(None, &mut |_| Ok(()))
    }

    fn cells(&mut self, sheet: &str, visit: Visit) -> Result<(), Failure> {
        self.scan(Some(sheet), visit).map(drop)
    }
}
