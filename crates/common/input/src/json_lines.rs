//! Records from JSON Lines, or from an array of objects.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use veilram_error::Result;

use crate::record::Record;
use crate::rows::{Row, Rows, Split};
use crate::source::{Source, Text, extension};
use crate::{COLUMN_LIMIT, columns, json_array, shown};

/// Whether a first line opens an object, or an array of them.
fn opens_json(line: &str) -> bool {
    let inside = line.trim_start_matches(['[', ' ', '\t']);
    let is_members = |rest: &str| rest.is_empty() || rest.starts_with(['"', '}']);
    inside.is_empty() || inside.strip_prefix('{').is_some_and(|rest| is_members(rest.trim()))
}

pub(crate) fn is_json(source: &Source) -> bool {
    let starts_as_json =
        source.sample(Split::Lines).first().is_some_and(|line| opens_json(&line.written));
    !source.is_converted
        && (starts_as_json || matches!(&*extension(&source.name), "jsonl" | "ndjson" | "json"))
}

fn without_array(source: Source) -> Result<Source> {
    match source.starts_with(b'[') {
        true => source.convert(false, |source, to| json_array::write_lines(source.text(), to)),
        false => Ok(source),
    }
}

/// Turns JSON into CSV with the first object's members as its columns. Any other source stays as it is.
pub(crate) fn as_csv(source: Source) -> Result<Source> {
    if !is_json(&source) {
        return Ok(source);
    }
    without_array(source)?.convert(true, |source, to| {
        let (mut lines, mut line, mut names) =
            (source.rows(Split::Lines), Row::default(), Vec::new());
        let mut csv =
            csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(to);
        while lines.read_filled(&mut line)? {
            let at_line = |why: String| format!("line {}: {why}", line.line);
            let object = Object::parse(&line.written).map_err(at_line)?;
            if names.is_empty() {
                names.extend(object.names().into_iter().map(String::from));
                csv.write_record(&names)?;
            }
            let mut cells = vec![Cow::default(); names.len()];
            for (name, value) in object.0.iter().filter(|(_, value)| value.get() != "null") {
                let place = names.iter().position(|known| known == name);
                let place = place
                    .ok_or_else(|| at_line(format!("the first object has no {}", shown(name))))?;
                cells[place] = as_text(value)
                    .ok_or_else(|| at_line(format!("{} is not text", shown(name))))?;
            }
            csv.write_record(cells.iter().map(|cell| cell.as_bytes()))?;
        }
        Ok(csv.flush()?)
    })
}

pub(crate) struct JsonLines {
    pub key_column: String,
    lines: Rows<Text>,
    line: Row,
    /// Whether `line` has yet to be handed out.
    is_due: bool,
}

impl JsonLines {
    /// Reads the first object, and settles the name of the key by it.
    pub fn open(source: Source, key_column: Option<&str>) -> Result<Self> {
        let mut lines = without_array(source)?.rows(Split::Lines);
        let mut line = Row::default();
        if !lines.read_filled(&mut line)? {
            return Err(lines.error("is empty"));
        }
        let name = || {
            let object = Object::parse(&line.written)?;
            let names = object.names();
            let column = key_column.map_or(Ok(0), |wanted| columns::find(&names, wanted))?;
            Ok((*names.get(column).ok_or("the object is empty, so it has no key")?).to_owned())
        };
        let key_column = name().map_err(|why: String| lines.fault(line.line, why))?;
        Ok(Self { key_column, lines, line, is_due: true })
    }

    pub fn next(&mut self) -> Result<Option<Record>> {
        if !std::mem::take(&mut self.is_due) && !self.lines.read_filled(&mut self.line)? {
            return Ok(None);
        }
        let line = self.line.line;
        let (key, cells) =
            self.cells(&self.line.written).map_err(|why| self.lines.fault(line, why))?;
        let pairs = cells.iter().map(|(name, cell)| (name.as_str(), cell.as_ref()));
        Record::new(line, &cells[key].1, pairs).map(Some)
    }

    /// Returns the key's position among an object's members, and all members as text.
    fn cells<'a>(&self, text: &'a str) -> Result<(usize, Vec<Cell<'a>>), String> {
        let Object(members) = Object::parse(text)?;
        let key = members
            .iter()
            .position(|(name, value)| *name == self.key_column && value.get() != "null")
            .ok_or_else(|| format!("the key, {}, is missing or null", shown(&self.key_column)))?;
        let cell = |(name, value): (String, &'a RawValue)| match as_text(value) {
            Some(text) => Ok((name, text)),
            None => Err(format!("{} has half a surrogate pair, which is not text", shown(&name))),
        };
        Ok((key, members.into_iter().map(cell).collect::<Result<_, _>>()?))
    }
}

type Cell<'a> = (String, Cow<'a, str>);

/// Returns a string's content, or any other value as it is written. A string that is not valid
/// Unicode gives `None`.
fn as_text(value: &RawValue) -> Option<Cow<'_, str>> {
    let written = value.get();
    match written.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inside) if inside.contains('\\') => serde_json::from_str(written).ok().map(Cow::Owned),
        inside => Some(inside.unwrap_or(written).into()),
    }
}

/// An object's members in their order. A map would hide a name that comes twice.
struct Object<'a>(Vec<(String, &'a RawValue)>);

impl<'a> Object<'a> {
    fn parse(line: &'a str) -> Result<Self, String> {
        let advice = "write one whole object a line, or one array of objects";
        // Joined files have a byte-order mark at each seam.
        let line = line.trim_start_matches('\u{feff}');
        if !line.trim_start().starts_with('{') {
            return Err(format!("this is not a JSON object; {advice}"));
        }
        let object: Self = serde_json::from_str(line).map_err(|cause| {
            let why = cause.to_string().replace(" at line 1 column ", " at byte ");
            format!("bad JSON ({why}); {advice}")
        })?;
        columns::check_distinct(&object.names())?;
        Ok(object)
    }

    fn names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name.as_str()).collect()
    }
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(member) = map.next_entry()? {
            if self.0.len() == COLUMN_LIMIT {
                return Err(de::Error::custom(format_args!("more than {COLUMN_LIMIT} members")));
            }
            self.0.push(member);
        }
        Ok(self)
    }
}
