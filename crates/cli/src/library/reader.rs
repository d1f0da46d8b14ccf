//! A reader's commands, but for `get`.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use veilram_error::{Error, Result};
use veilram_library::{Documents, Listed, Reader, lies_below, plain_name};
use veilram_tls::Identity;

use super::attest::{Collateral, note_unchecked};
use super::publish::note_left_out;
use crate::excludes::Excludes;
use crate::output::{Output, count, printable, with_progress};
use crate::units;

#[derive(clap::Args)]
pub struct Target {
    /// The gateway's address, or @FILE for a file that holds it
    address: String,
    /// The reader's private key, from `keygen`
    #[arg(long, value_name = "FILE")]
    pub identity: PathBuf,
    /// Speak only to an attested gateway whose quote passes this policy
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    #[command(flatten)]
    collateral: Collateral,
}

impl Target {
    pub fn connect(&self, timeout: Duration) -> Result<Reader> {
        let policy =
            self.policy.as_ref().map(|path| self.collateral.with_policy(path)).transpose()?;
        let reader =
            Reader::connect_with(&self.address, Identity::load(&self.identity)?, policy, timeout)?;
        reader.quote.iter().for_each(note_unchecked);
        Ok(reader)
    }
}

#[derive(clap::Args)]
pub struct Ls {
    #[command(flatten)]
    target: Target,
    /// List only this file, or the files below this folder
    path: Option<String>,
    /// Show sizes and dates too
    #[arg(short)]
    long: bool,
}

impl Ls {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let path = plain_name(self.path.as_deref().unwrap_or_default())?;
        // The whole listing is fetched, so that its size says nothing about the path.
        let mut files = self.target.connect(timeout)?.list()?;
        files.retain(|file| lies_below(&file.name, &path));
        if files.is_empty() && !path.is_empty() {
            return Err(Error::not_found(format!("the library has no file or folder {path:?}")));
        }
        let line = |file: &Listed| match self.long {
            true => {
                let date =
                    file.modified.seconds().and_then(units::local_time).unwrap_or("-".into());
                format!("{:>12}  {date:16}  {}", file.size, printable(&file.name))
            }
            false => printable(&file.name),
        };
        let row = |file: &Listed| json!({"name": file.name, "size": file.size, "modified": file.modified.seconds()});
        let rows: Vec<_> = files.iter().filter(|_| output.json).map(row).collect();
        output
            .result(&json!({"files": rows}), files.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

#[derive(clap::Args)]
pub struct Put {
    #[command(flatten)]
    target: Target,
    /// The file or the folder
    source: PathBuf,
    /// Its path in the library; with / at the end, the folder to put it in [default: the last part of SOURCE]
    name: Option<String>,
    /// Replace files that are there
    #[arg(long)]
    force: bool,
    /// Also upload the files and folders whose names start with a dot
    #[arg(long)]
    hidden: bool,
    #[command(flatten)]
    excludes: Excludes,
}

impl Put {
    fn name(&self) -> Result<String> {
        let given = self.name.as_deref().unwrap_or("/");
        let is_in_top = plain_name(given)?.is_empty() && !self.source.is_dir();
        if !given.ends_with('/') && !is_in_top {
            return plain_name(given);
        }
        let own = Path::file_name(&self.source).and_then(|name| name.to_str());
        let own =
            own.ok_or_else(|| Error::invalid("this source has no name in UTF-8, so give a NAME"))?;
        plain_name(&format!("{given}/{own}"))
    }

    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let name = self.name()?;
        let documents = match self.source.is_dir() {
            true => Documents::find(&self.source, self.hidden, &self.excludes.patterns()?)?,
            false => Documents::one_file(&self.source)?,
        };
        note_left_out(&documents);
        if documents.files.is_empty() {
            return Err(Error::invalid(format!("{} holds no files", self.source.display())));
        }
        let open = |name: &str| Ok(Box::new(documents.open(name)?) as Box<dyn Read>);
        let files = with_progress("uploading", |show| {
            let mut reader = self.target.connect(timeout)?;
            reader.put(&name, (&documents.files, &open), self.force, &mut |done, total| {
                show(done, total);
                Ok(())
            })
        })?;
        let bytes: u64 = documents.files.iter().map(|document| document.file.size).sum();
        let message = format!("Uploaded {} to /{name}.", count(files, "file"));
        output.done(&json!({"name": name, "files": files, "bytes": bytes}), message)
    }
}

#[derive(clap::Args)]
pub struct Rm {
    #[command(flatten)]
    target: Target,
    /// Its path in the library
    name: String,
    /// Remove a folder with all that is in it
    #[arg(short, long)]
    recursive: bool,
}

impl Rm {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let name = plain_name(&self.name)?;
        let files =
            self.target.connect(timeout)?.remove(&name, self.recursive, &mut |_, _| Ok(()))?;
        output.done(&json!({"files": files}), format!("Removed {}.", count(files, "file")))
    }
}
