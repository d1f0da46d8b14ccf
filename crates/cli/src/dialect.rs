//! The options of every command that reads a list or a table.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use veilram_error::{Error, Result};
use veilram_input::{Dialect, Encoding, OddRow};

#[derive(clap::Args)]
#[command(next_help_heading = "Input files")]
pub struct DialectArgs {
    /// The encoding of a file that is not UTF-8 and has no byte-order mark, such as windows-1252
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// The first row is data; the columns are named 1, 2, 3 and so on
    #[arg(long)]
    no_header: bool,
    /// The sheet of a workbook that has several
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Leave out these odd rows, which are otherwise refused
    #[arg(long, value_name = "ROWS", value_delimiter = ',', value_parser = odd_row())]
    skip: Vec<OddRow>,
    /// Take these odd rows for data; a short row gets empty cells
    #[arg(long, value_name = "ROWS", value_delimiter = ',', value_parser = odd_row())]
    keep: Vec<OddRow>,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("known names include utf-16le, windows-1252, windows-1251, iso-8859-2 and shift_jis")
}

fn odd_row() -> impl TypedValueParser<Value = OddRow> {
    PossibleValuesParser::new(OddRow::ALL.map(OddRow::name)).try_map(|name| {
        OddRow::ALL.into_iter().find(|row| row.name() == name).ok_or("no such rows")
    })
}

impl DialectArgs {
    pub fn get(&self) -> Result<Dialect> {
        if let Some(both) = self.skip.iter().find(|row| self.keep.contains(row)) {
            return Err(Error::invalid(format!("--skip and --keep both name {}", both.name())));
        }
        let skip = self.skip.clone();
        let keep = self.keep.clone();
        Ok(Dialect {
            encoding: self.encoding,
            has_no_header: self.no_header,
            sheet: self.sheet.clone(),
            skip,
            keep,
        })
    }
}
