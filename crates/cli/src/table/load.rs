//! Loading a file, and the sizes that one needs.

use std::path::{Path, PathBuf};

use serde_json::json;
use veilram_error::{Error, ErrorKind, Result};
use veilram_input::{Dialect, Record, Records};
use veilram_table::{OnDuplicate, TableSize};

use super::client::{Connection, as_bad_input};
use super::export::{self, Entry};
use crate::dialect::DialectArgs;
use crate::output::{Output, count, note, with_progress};

#[derive(clap::Args)]
pub struct Load {
    #[command(flatten)]
    connection: Connection,
    /// CSV, TSV, JSON, a workbook or Parquet, perhaps compressed; - is standard input
    file: PathBuf,
    /// The column of the keys [default: the first, behind any row numbers]
    #[arg(long, value_name = "NAME")]
    key_column: Option<String>,
    /// Store exactly the keys and values of a file that `export` has written
    #[arg(long, conflicts_with = "key_column")]
    exported: bool,
    /// Make these rows the whole content, instead of adding and overwriting
    #[arg(long)]
    replace: bool,
    /// Which row counts if a key comes again
    #[arg(long, value_name = "WHICH", default_value = "error")]
    on_duplicate: Duplicate,
    #[command(flatten)]
    dialect: DialectArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Duplicate {
    Error,
    First,
    Last,
}

/// The rows of a file.
pub(super) enum Entries {
    Records(Box<Records>),
    Exported(Box<dyn Iterator<Item = Result<Entry>> + Send>),
}

impl Entries {
    pub fn open(
        path: &Path,
        dialect: &Dialect,
        key_column: Option<&str>,
        is_exported: bool,
    ) -> Result<Self> {
        let opened = match is_exported {
            true => export::read(path, dialect).map(|entries| Self::Exported(Box::new(entries))),
            false => Records::open(path, dialect, key_column)
                .map(|records| Self::Records(records.into())),
        };
        opened.map_err(as_bad_input)
    }

    /// Returns the least size that holds the remaining rows, and whatever `so_far` does.
    pub fn measure(&mut self, so_far: TableSize) -> Result<TableSize> {
        self.try_fold(so_far, |size, entry| Ok(holding(size, &entry?)))
    }
}

impl Iterator for Entries {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::Exported(entries) => entries.next(),
            Self::Records(records) => Some(
                records
                    .next()?
                    .map(|Record { line, key, value }| (line, key.as_str().into(), value.into())),
            ),
        }
    }
}

pub(super) const NO_ROWS: TableSize = TableSize { capacity: 0, value_size: 0, key_size: 0 };

fn holding(size: TableSize, (_, key, value): &Entry) -> TableSize {
    let key_size = size.key_size.max(key.text().len() as u64);
    TableSize {
        capacity: size.capacity + 1,
        value_size: size.value_size.max(value.len() as u64),
        key_size,
    }
}

impl Load {
    pub fn run(self, output: Output) -> Result<()> {
        let name = self.file.display();
        let mut entries = Entries::open(
            &self.file,
            &self.dialect.get()?,
            self.key_column.as_deref(),
            self.exported,
        )?;
        let is_json = matches!(&entries, Entries::Records(records) if records.is_json());
        let may_be_export = is_json && self.key_column.is_none();
        let client = self.connection.open()?;
        let mut load = client.load(match self.on_duplicate {
            Duplicate::Error => OnDuplicate::Error,
            Duplicate::First => OnDuplicate::First,
            Duplicate::Last => OnDuplicate::Last,
        })?;
        let size = client.size();
        let fits = |needed: TableSize| {
            needed.value_size <= size.value_size
                && (size.key_size == 0 || needed.key_size <= size.key_size)
        };
        with_progress("sending", |show| {
            let mut needed = NO_ROWS;
            while let Some(entry) = entries.next().transpose()? {
                needed = holding(needed, &entry);
                let (line, key, value) = entry;
                if needed.capacity == 1 && may_be_export && export::is_line(&value) {
                    return Err(Error::invalid(format!(
                        "{name} looks like an export; give --exported to store its values, or \
                         --key-column key to store its whole lines"
                    )));
                }
                match load.add(line, key, &value) {
                    Err(error) if error.kind() != ErrorKind::InvalidInput => return Err(error),
                    Err(error) if fits(needed) => {
                        return Err(Error::invalid(format!("{name}, {error}")).with_source(error));
                    }
                    Err(error) => {
                        let all = entries.measure(needed)?;
                        let keys = if size.key_size > 0 && all.key_size > size.key_size {
                            format!(" --key-size {}", all.key_size)
                        } else {
                            String::new()
                        };
                        let advice = format!(
                            "The whole file needs a table made with --value-size {}{keys}",
                            all.value_size
                        );
                        return Err(
                            Error::invalid(format!("{name}, {error}. {advice}")).with_source(error)
                        );
                    }
                    Ok(()) => {}
                }
                if let (Entries::Records(records), 0) = (&entries, line % 256) {
                    let (done, total) = records.progress();
                    show(done, total.unwrap_or(0));
                }
            }
            Ok(())
        })?;
        if let Entries::Records(records) = &entries {
            records.remarks().iter().for_each(note);
        }
        let rows =
            with_progress("the servers are building the table", |_| load.finish(self.replace))?;
        let effect = if self.replace { ", in place of the old content" } else { "" };
        output.done(
            &json!({"rows": rows, "replaced": self.replace}),
            format!("Loaded {}{effect}.", count(rows, "row")),
        )
    }
}
