//! A JSON array as JSON Lines, with one item on each line.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, BufWriter, Read, Write};

use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use crate::ROW_LIMIT;
use crate::formats::{Failure, Text};

/// Counts the bytes of the current item, so that one without an end cannot fill the memory.
struct Bounded<'a> {
    text: Text,
    taken: &'a Cell<usize>,
}

impl Read for Bounded<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.text.read(buffer)?;
        match self.taken.replace(self.taken.get() + count) > 2 * ROW_LIMIT {
            true => Err(io::Error::other("an item is longer than the 8 MiB that a row may have")),
            false => Ok(count),
        }
    }
}

struct Items<'a, W> {
    to: W,
    taken: &'a Cell<usize>,
}

impl<'de, W: Write> Visitor<'de> for Items<'_, W> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.taken.set(0);
            // JSON has line ends only between its tokens.
            let line: String =
                item.get().split(['\r', '\n']).map(|part| part.trim_matches([' ', '\t'])).collect();
            writeln!(self.to, "{line}").map_err(de::Error::custom)?;
        }
        self.to.flush().map_err(de::Error::custom)
    }
}

pub(crate) fn write_lines(text: Text, to: impl Write) -> Result<(), Failure> {
    let taken = &Cell::new(0);
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(Bounded { text, taken }));
    let read =
        json.deserialize_seq(Items { to: BufWriter::new(to), taken }).and_then(|()| json.end());
    read.map_err(|cause| format!("bad JSON ({cause})").into())
}
