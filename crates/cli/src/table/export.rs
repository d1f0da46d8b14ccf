//! An export: JSON Lines with one entry on each.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};
use serde_json::json;
use veilram_destination::{Destination, Guard, is_stdout, signals};
use veilram_error::{Error, Result};
use veilram_input::Dialect;
use veilram_table::Key;

use super::client::Connection;
use crate::output::{Output, count, note, with_progress};

const OTHER_FORMATS: [&str; 7] = ["csv", "tsv", "xlsx", "ods", "parquet", "gz", "zst"];

/// A row's line, its key and its value.
pub(super) type Entry = (u64, Key, Vec<u8>);

/// It has one of the first two members, and one of the last two.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
struct Line {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key_hash: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

impl Line {
    fn new(key: Key, value: Vec<u8>) -> Self {
        let mut line = Self::default();
        match key {
            Key::Text(text) => line.key = Some(text),
            Key::Hash(hash) => line.key_hash = Some(hex::encode(hash)),
        }
        match String::from_utf8(value) {
            Ok(text) => line.value = Some(text),
            Err(bytes) => line.value_base64 = Some(BASE64_STANDARD.encode(bytes.as_bytes())),
        }
        line
    }

    fn parse(text: &str) -> Option<(Key, Vec<u8>)> {
        let line: Self = serde_json::from_str(text).ok()?;
        let key = match (line.key, line.key_hash) {
            (Some(text), None) => text.as_str().into(),
            (None, Some(digits)) => Key::Hash(hex::decode(digits).ok()?.try_into().ok()?),
            _ => return None,
        };
        match (line.value, line.value_base64) {
            (Some(text), None) => Some((key, text.into())),
            (None, Some(digits)) => Some((key, BASE64_STANDARD.decode(digits).ok()?)),
            _ => None,
        }
    }
}

pub(super) fn is_line(text: &[u8]) -> bool {
    str::from_utf8(text).ok().and_then(Line::parse).is_some()
}

pub(super) fn read(
    path: &Path,
    dialect: &Dialect,
) -> Result<impl Iterator<Item = Result<Entry>> + use<>> {
    let name = path.display().to_string();
    Ok(veilram_input::lines(path, dialect)?.map(move |line| {
        let (number, text) = line?;
        let why =
            "this is no line of an export, which has key or key_hash, and value or value_base64";
        let (key, value) = Line::parse(&text)
            .ok_or_else(|| Error::invalid(format!("{name}, line {number}: {why}")))?;
        Ok((number, key, value))
    }))
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    connection: Connection,
    /// Where to write the JSON Lines; - is standard output
    file: PathBuf,
    /// Replace the file if it is there
    #[arg(long)]
    force: bool,
}

impl Export {
    pub fn run(self, output: Output) -> Result<()> {
        if output.json && is_stdout(&self.file) {
            return Err(Error::invalid("--json and the export cannot share standard output"));
        }
        let extension = self.file.extension().unwrap_or_default().to_ascii_lowercase();
        if OTHER_FORMATS.iter().any(|other| extension == *other) {
            return Err(Error::invalid("an export is plain JSON Lines, so end its name in .jsonl"));
        }
        let guard = Guard::default().protect(&self.connection.client, "the client's file");
        let destination = Destination::open(&self.file, self.force, guard)?;
        signals::remove_partial_copies_on_signal()?;
        let client = self.connection.open()?;
        let mut export = with_progress("the servers are taking a snapshot", |_| client.export())?;
        let (mut entries, mut hashes) = (0, 0);
        destination.fill(0o600, |to| {
            with_progress("fetching", |show| {
                let mut to = BufWriter::new(to);
                while let Some((key, value)) = export.next().transpose()? {
                    (entries, hashes) =
                        (entries + 1, hashes + u64::from(matches!(key, Key::Hash(_))));
                    if let Err(cause) = writeln!(to, "{}", json!(Line::new(key, value))) {
                        return Ok(Err(cause));
                    }
                    if entries % 4096 == 0 {
                        let (done, total) = export.progress();
                        show(done, total);
                    }
                }
                Ok(to.flush())
            })
        })?;
        if hashes > 0 {
            note(format!(
                "{} came as key_hash, since the table has not kept the text",
                count(hashes, "key")
            ));
        }
        if is_stdout(&self.file) {
            return Ok(());
        }
        output.done(
            &json!({"rows": entries, "hashed_keys": hashes}),
            format!("Exported {}.", count(entries, "row")),
        )
    }
}
