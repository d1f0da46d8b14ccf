//! What a client does to a table.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use veilram_error::{Error, ErrorKind, Result};
use veilram_input::{Record, Records};
use veilram_table::Client;

use crate::dialect::DialectArgs;
use crate::output::{Output, count, note, printable};
use crate::units;

#[derive(clap::Args)]
pub(super) struct Connection {
    /// A client.toml
    pub client: PathBuf,
    /// How long a server may be missing or silent
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = units::time)]
    pub timeout: Duration,
}

impl Connection {
    pub fn open(&self) -> Result<Client> {
        Client::connect(&self.client, self.timeout).map_err(as_bad_input)
    }
}

/// Turns a missing file into bad input, because exit code 3 has to mean that a key is absent.
pub(super) fn as_bad_input(error: Error) -> Error {
    if error.kind() == ErrorKind::NotFound {
        Error::invalid(error.to_string()).with_source(error)
    } else {
        error
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    connection: Connection,
    /// The keys. Each gives one line, which is empty if it is absent
    #[arg(value_name = "KEY", required_unless_present = "keys_file")]
    keys: Vec<String>,
    /// More keys, one a line, which keeps them out of the list of processes
    #[arg(long, value_name = "FILE")]
    keys_file: Option<PathBuf>,
    /// Write one key's value exactly, without a line end
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    dialect: DialectArgs,
}

impl Get {
    pub fn run(mut self, output: Output) -> Result<()> {
        if let Some(path) = &self.keys_file {
            self.keys.extend(read_keys(path, &self.dialect)?);
        }
        if self.raw && self.keys.len() != 1 {
            return Err(Error::invalid("--raw takes exactly one key"));
        }
        let values = self.connection.open()?.get_many(&self.keys)?;
        if output.json {
            let texts = self.keys.iter().zip(values).map(|(key, value)| {
                let no_text = |_| {
                    Error::invalid(format!("the value of {key:?} is not UTF-8; get it with --raw"))
                };
                value.map(String::from_utf8).transpose().map_err(no_text)
            });
            return output.result(&json!({"values": texts.collect::<Result<Vec<_>>>()?}), "");
        }
        let has_line_end = |value: &Vec<u8>| value.contains(&b'\n') || value.contains(&b'\r');
        let multiline = values.iter().position(|value| value.as_ref().is_some_and(has_line_end));
        if let Some(at) = multiline.filter(|_| values.len() > 1 && !io::stdout().is_terminal()) {
            return Err(Error::invalid(format!(
                "the value of {:?} has a line end, so lines would not match keys; use --json",
                self.keys[at]
            )));
        }
        if self.keys.len() > 1 || values.iter().all(Option::is_some) {
            write_values(&values, if self.raw { b"" } else { b"\n" })?;
        }
        check_present(&self.keys, values.iter().map(Option::is_some))
    }
}

fn read_keys(path: &Path, dialect: &DialectArgs) -> Result<Vec<String>> {
    veilram_input::keys(path, &dialect.get()?).map_err(as_bad_input)
}

/// Fails if any key is absent, and names the first such key.
fn check_present(keys: &[String], are_present: impl Iterator<Item = bool>) -> Result<()> {
    let mut absent = keys.iter().zip(are_present).filter(|(_, is_present)| !is_present);
    let Some((key, _)) = absent.next() else { return Ok(()) };
    Err(Error::not_found(match absent.count() {
        0 => format!("the table has no key {key:?}"),
        more => format!("the table has no key {key:?}, nor {more} more"),
    }))
}

/// Prints the values. On a terminal they are escaped, because another client's value must not steer
/// it.
fn write_values(values: &[Option<Vec<u8>>], end: &[u8]) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let mut out = io::BufWriter::new(io::stdout().lock());
    let written =
        values.iter().map(|value| value.as_deref().unwrap_or_default()).try_for_each(|value| {
            match is_terminal {
                true => out.write_all(printable(&String::from_utf8_lossy(value)).as_bytes())?,
                false => out.write_all(value)?,
            }
            out.write_all(end)
        });
    match written.and_then(|()| out.flush()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::io("cannot write the output", cause))
        }
        _ => Ok(()),
    }
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    connection: Connection,
    /// The key
    #[arg(required_unless_present_any = ["key_file", "entries_file"], allow_negative_numbers = true)]
    key: Option<String>,
    /// The value
    #[arg(required_unless_present_any = ["value_file", "entries_file"], allow_negative_numbers = true)]
    value: Option<String>,
    /// The key as a file's one line, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    key_file: Option<PathBuf>,
    /// The value as a file's exact bytes; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "value")]
    value_file: Option<PathBuf>,
    /// Many entries, as a table with the columns key and value; unlike a load, they look
    /// like a get of as many keys
    #[arg(long, value_name = "FILE", conflicts_with_all = ["key", "key_file", "value_file"])]
    entries_file: Option<PathBuf>,
    /// Store it only if the key is absent, atomically; exit 2 if it is there
    #[arg(long, conflicts_with_all = ["entries_file", "if_value"])]
    if_absent: bool,
    /// Store it only if the key has this value, atomically; exit 2 if it has not
    #[arg(long, value_name = "OLD", conflicts_with = "entries_file", allow_hyphen_values = true)]
    if_value: Option<String>,
    #[command(flatten)]
    dialect: DialectArgs,
}

fn read_one_key(path: &Path, dialect: &DialectArgs) -> Result<String> {
    let several = |keys: Vec<_>| {
        Error::invalid(format!("{} has {} keys, not one", path.display(), keys.len()))
    };
    <[String; 1]>::try_from(read_keys(path, dialect)?).map(|[key]| key).map_err(several)
}

impl Put {
    pub fn run(self, output: Output) -> Result<()> {
        // The input is read before connecting, because a pause between connecting and sending would
        // show the servers that the request is a put.
        let entries = match &self.entries_file {
            Some(path) => self.read_entries(path)?,
            None => vec![self.read_entry()?],
        };
        let client = self.connection.open()?;
        let expected = self.if_value.as_ref().map(String::as_bytes);
        if !self.if_absent && expected.is_none() {
            client.put_many(&entries)?;
        } else if !client.compare_and_swap(&entries[0].0, expected, Some(&entries[0].1))? {
            return Err(match expected {
                None => Error::new(
                    ErrorKind::AlreadyExists,
                    "the key is there already; nothing changed",
                ),
                Some(_) => {
                    Error::invalid("the key is absent, or has another value; nothing changed")
                }
            });
        }
        let bytes: usize = entries.iter().map(|(_, value)| value.len()).sum();
        output.done(&json!({"bytes": bytes}), format!("Stored {}.", count(bytes as u64, "byte")))
    }

    fn read_entry(&self) -> Result<(String, Vec<u8>)> {
        let key = match &self.key_file {
            Some(path) => read_one_key(path, &self.dialect)?,
            None => self.key.clone().unwrap_or_default(),
        };
        match &self.value_file {
            Some(path) => Ok((key, read_value(path)?)),
            None => Ok((key, self.value.clone().unwrap_or_default().into())),
        }
    }

    fn read_entries(&self, path: &Path) -> Result<Vec<(String, Vec<u8>)>> {
        let dialect = self.dialect.get()?;
        let [key, value] = if dialect.has_no_header { ["1", "2"] } else { ["key", "value"] };
        let entry = |record: Result<Record>| {
            let Record { line, key, value: cells } = record?;
            let cells: BTreeMap<String, String> = serde_json::from_str(&cells).unwrap_or_default();
            let cell = cells.into_iter().find(|(name, _)| name.trim().eq_ignore_ascii_case(value));
            let missing =
                || Error::invalid(format!("{}, line {line}: there is no value", path.display()));
            Ok((key, cell.ok_or_else(missing)?.1.into()))
        };
        let mut records = Records::open(path, &dialect, Some(key)).map_err(as_bad_input)?;
        let entries = records.by_ref().map(entry).collect();
        records.remarks().iter().for_each(note);
        entries
    }
}

fn read_value(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let limit = veilram_table::TableSize::MAX_VALUE_SIZE;
    let read = match path == "-" {
        true => io::stdin().take(limit + 1).read_to_end(&mut bytes),
        false => {
            std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        }
    };
    let length = read.map_err(|cause| {
        Error::invalid(format!("cannot read {}: {cause}", path.display())).with_source(cause)
    })?;
    if length as u64 > limit {
        return Err(Error::invalid(format!(
            "{} has more than the {limit} bytes that any table's values may have",
            path.display()
        )));
    }
    Ok(bytes)
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    connection: Connection,
    /// The keys
    #[arg(value_name = "KEY", required_unless_present_any = ["key_file", "keys_file"], allow_negative_numbers = true)]
    keys: Vec<String>,
    /// One key as a file's one line, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE", conflicts_with = "keys")]
    key_file: Option<PathBuf>,
    /// More keys, one a line
    #[arg(long, value_name = "FILE")]
    keys_file: Option<PathBuf>,
    #[command(flatten)]
    dialect: DialectArgs,
}

impl Delete {
    pub fn run(mut self, output: Output) -> Result<()> {
        if let Some(path) = &self.key_file {
            self.keys.push(read_one_key(path, &self.dialect)?);
        }
        if let Some(path) = &self.keys_file {
            self.keys.extend(read_keys(path, &self.dialect)?);
        }
        check_present(&self.keys, self.connection.open()?.delete_many(&self.keys)?.into_iter())?;
        output.done(&json!({"deleted": true}), "Deleted.")
    }
}

#[derive(clap::Args)]
pub struct Add {
    #[command(flatten)]
    connection: Connection,
    /// The key, whose value is a decimal integer; an absent one counts as 0
    #[arg(allow_negative_numbers = true)]
    key: String,
    /// An integer of 64 bits, which may be negative
    #[arg(allow_negative_numbers = true)]
    amount: i64,
}

impl Add {
    pub fn run(self, output: Output) -> Result<()> {
        let sum = self.connection.open()?.add(&self.key, self.amount)?;
        output.result(&json!({"value": sum}), sum.to_string())
    }
}

#[derive(clap::Args)]
pub struct Count {
    #[command(flatten)]
    connection: Connection,
}

impl Count {
    pub fn run(self, output: Output) -> Result<()> {
        let client = self.connection.open()?;
        let (entries, is_exact) = (client.count()?, client.may_export());
        if !is_exact && !output.json {
            note(
                "this is rounded up to a twentieth of the capacity, and is as of the last snapshot",
            );
        }
        output.result(
            &json!({"count": entries, "exact": is_exact, "capacity": client.size().capacity}),
            entries.to_string(),
        )
    }
}
