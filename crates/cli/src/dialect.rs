//! The options of every command that reads a list or a table.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use veilram_error::{Error, Result};
use veilram_input::{Dialect, Encoding, OddRow};

#[derive(clap::Args)]
#[command(next_help_heading = "Input files")]
pub struct DialectArgs {
    /// Read text without a byte-order mark in this encoding, such as windows-1252; for two files of names,
    /// give one for each, as in utf-8,windows-1252
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = encoding)]
    encoding: Vec<&'static Encoding>,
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
        if self.encoding.len() > 1 {
            return Err(Error::invalid("--encoding takes one name here"));
        }
        self.with_encoding(self.encoding.first().copied())
    }

    /// Returns the dialects of two files whose texts are compared. If both are read here, each needs an encoding
    /// of its own, since the wrong one would silently make names differ.
    pub fn of_two(&self, files: [&Option<PathBuf>; 2]) -> Result<[Dialect; 2]> {
        match self.encoding[..] {
            _ if files.iter().any(|file| file.is_none()) => Ok([self.get()?, self.get()?]),
            [] => Ok([self.get()?, self.get()?]),
            [first, second] => {
                Ok([self.with_encoding(Some(first))?, self.with_encoding(Some(second))?])
            }
            _ => Err(Error::invalid(
                "give the encodings of both files, party 0's first, as in --encoding utf-8,windows-1252",
            )),
        }
    }

    fn with_encoding(&self, encoding: Option<&'static Encoding>) -> Result<Dialect> {
        if let Some(both) = self.skip.iter().find(|row| self.keep.contains(row)) {
            return Err(Error::invalid(format!("--skip and --keep both name {}", both.name())));
        }
        let skip = self.skip.clone();
        let keep = self.keep.clone();
        Ok(Dialect {
            encoding,
            has_no_header: self.no_header,
            sheet: self.sheet.clone(),
            skip,
            keep,
        })
    }
}
