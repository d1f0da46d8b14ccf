//! One row of a file, as a key and a value.

use serde::Serializer;
use veilram_error::{Error, Result};

/// One row of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The line in which the row starts, counted from 1.
    pub line: u64,
    /// The key column's cell, neither trimmed nor normalised.
    pub key: String,
    /// A compact JSON object of all columns, the key's too, as text and in the file's order.
    pub value: String,
}

impl Record {
    pub(crate) fn new<'a>(
        line: u64,
        key: &str,
        cells: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let mut json = serde_json::Serializer::new(Vec::with_capacity(128));
        let written = json.collect_map(cells).ok();
        let value = written.and_then(|()| String::from_utf8(json.into_inner()).ok());
        let value =
            value.ok_or_else(|| Error::other(format!("cannot write line {line} as JSON")))?;
        Ok(Self { line, key: key.to_owned(), value })
    }
}
