//! What a client does to a table.

use std::io::{self, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use veilram_base::{Error, ErrorKind, Result};
use veilram_input::Records;
use veilram_table::Client;

use crate::output::{Output, count, note, printable, with_progress};
use crate::units;

#[derive(clap::Args)]
struct Connection {
    /// A client.toml
    client: PathBuf,
    /// How long a server may be missing or silent
    #[arg(long, default_value = "30s", value_name = "TIME", value_parser = units::time)]
    timeout: Duration,
}

impl Connection {
    fn open(&self) -> Result<Client> {
        Client::connect(&self.client, self.timeout).map_err(as_bad_input)
    }
}

/// Exit 3 has to mean an absent key, and never a file that is missing.
fn as_bad_input(error: Error) -> Error {
    if error.kind() == ErrorKind::NotFound { Error::invalid(error.to_string()) } else { error }
}

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    connection: Connection,
    /// CSV or TSV with a header, or JSON Lines; - is standard input
    file: PathBuf,
    /// The column of the keys [default: the first]
    #[arg(long, value_name = "NAME")]
    key_column: Option<String>,
    /// Make these rows the whole content, instead of adding and overwriting
    #[arg(long)]
    replace: bool,
}

impl Load {
    pub fn run(self, output: Output) -> Result<()> {
        let name = self.file.display();
        let mut records =
            Records::open(&self.file, self.key_column.as_deref()).map_err(as_bad_input)?;
        let client = self.connection.open()?;
        let mut load = client.load()?;
        let in_file = |error: Error| match error.kind() {
            ErrorKind::InvalidInput => Error::invalid(format!("{name}, {error}")),
            _ => error,
        };
        with_progress("sending", |show| {
            while let Some(record) = records.next().transpose()? {
                load.add(record.line, &record.key, record.value.as_bytes()).map_err(in_file)?;
                if record.line % 256 == 0 {
                    let (done, total) = records.progress();
                    show(done, total.unwrap_or(0));
                }
            }
            Ok::<_, Error>(())
        })?;
        records.remarks().iter().for_each(note);
        let rows =
            with_progress("the servers are building the table", |_| load.finish(self.replace))?;
        let effect = if self.replace { ", in place of the old content" } else { "" };
        output.done(
            &json!({"rows": rows, "replaced": self.replace}),
            format!("Loaded {}{effect}.", count(rows, "row")),
        )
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
}

impl Get {
    pub fn run(mut self, output: Output) -> Result<()> {
        if let Some(path) = &self.keys_file {
            self.keys.extend(veilram_input::keys(path).map_err(as_bad_input)?);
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
        if self.keys.len() > 1 || values.iter().all(Option::is_some) {
            write_values(&values, if self.raw { b"" } else { b"\n" })?;
        }
        let mut absent = self.keys.iter().zip(&values).filter(|(_, value)| value.is_none());
        match (absent.next(), absent.count()) {
            (None, _) => Ok(()),
            (Some((key, _)), 0) => Err(no_key(key)),
            (Some((key, _)), more) => {
                Err(Error::not_found(format!("{}, nor {more} more", no_key(key))))
            }
        }
    }
}

/// Another client's value must not steer a terminal.
fn write_values(values: &[Option<Vec<u8>>], end: &[u8]) -> Result<()> {
    let (is_terminal, mut out) =
        (io::stdout().is_terminal(), io::BufWriter::new(io::stdout().lock()));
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

fn no_key(key: &str) -> Error {
    Error::not_found(format!("the table has no key {key:?}"))
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    key: Key,
    /// The value
    #[arg(required_unless_present = "value_file", allow_negative_numbers = true)]
    value: Option<String>,
    /// The value as a file's exact bytes; - is standard input
    #[arg(long, value_name = "FILE", conflicts_with = "value")]
    value_file: Option<PathBuf>,
}

#[derive(clap::Args)]
struct Key {
    /// The key
    #[arg(required_unless_present = "key_file", allow_negative_numbers = true)]
    key: Option<String>,
    /// The key as a file's one line, which keeps it out of the list of processes
    #[arg(long, value_name = "FILE", conflicts_with = "key")]
    key_file: Option<PathBuf>,
}

impl Key {
    fn read(self) -> Result<String> {
        let Some(path) = &self.key_file else { return Ok(self.key.unwrap_or_default()) };
        let keys = veilram_input::keys(path).map_err(as_bad_input)?;
        let several = |keys: Vec<_>| {
            Error::invalid(format!("{} has {} keys, not one", path.display(), keys.len()))
        };
        <[String; 1]>::try_from(keys).map(|[key]| key).map_err(several)
    }
}

impl Put {
    pub fn run(self, output: Output) -> Result<()> {
        // A pause between connecting and sending would mark the request as a put.
        let key = self.key.read()?;
        let value = match &self.value_file {
            Some(path) => read_value(path)?,
            None => self.value.unwrap_or_default().into(),
        };
        let client = self.connection.open()?;
        client.put(&key, &value)?;
        output.done(
            &json!({"bytes": value.len()}),
            format!("Stored {}.", count(value.len() as u64, "byte")),
        )
    }
}

fn read_value(path: &Path) -> Result<Vec<u8>> {
    let (mut bytes, limit) = (Vec::new(), veilram_table::Size::MAX_VALUE_SIZE);
    let read = match path == "-" {
        true => io::stdin().take(limit + 1).read_to_end(&mut bytes),
        false => {
            std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        }
    };
    match read
        .map_err(|cause| Error::invalid(format!("cannot read {}: {cause}", path.display())))?
        as u64
        <= limit
    {
        true => Ok(bytes),
        false => Err(Error::invalid(format!(
            "{} has more than the {limit} bytes that any table's values may have",
            path.display()
        ))),
    }
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    connection: Connection,
    #[command(flatten)]
    key: Key,
}

impl Delete {
    pub fn run(self, output: Output) -> Result<()> {
        let key = self.key.read()?;
        match self.connection.open()?.delete(&key)? {
            true => output.done(&json!({"deleted": true}), "Deleted."),
            false => Err(no_key(&key)),
        }
    }
}
