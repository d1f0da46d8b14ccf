//! The commands that change names: `rm`, `mv` and `mkdir`.

use std::path::PathBuf;

use serde_json::json;
use veilram_error::ErrorKind::{InvalidInput, NotFound};
use veilram_error::{Result, Skipped};
use veilram_fs::{Existing, VaultPath};

use super::flags::{Location, Padding};
use super::session::Session;
use crate::hints::with_hint;
use crate::output::count;

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    at: Location,
    /// Files or folders in the vault
    #[arg(required = true)]
    paths: Vec<PathBuf>,
    /// Remove a folder with all that is in it
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
    #[command(flatten)]
    padding: Padding,
}

impl Remove {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let paths = self.paths.iter().map(VaultPath::parse).collect::<Result<Vec<_>>>()?;
        let (mut removed, mut skipped) = (Vec::new(), Vec::new());
        let mut first_refusal = None;
        session.with(&self.at, |fs| {
            for path in &paths {
                match fs.with_pad(self.padding.is_on()).remove(path, self.recursive) {
                    Ok(()) => removed.push(path.to_string()),
                    Err(error)
                        if paths.len() > 1 && matches!(error.kind(), NotFound | InvalidInput) =>
                    {
                        skipped.push(Skipped {
                            path: path.to_string().into(),
                            cause: with_hint(&error),
                        });
                        first_refusal.get_or_insert(error);
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        })?;
        match (&paths[..], first_refusal) {
            ([path], _) => session.output.result(&json!({"removed": path.to_string()}), ""),
            (_, None) => session.output.result(&json!({"removed": removed}), ""),
            (_, Some(error)) if removed.is_empty() => Err(error),
            _ => {
                let message = format!("removed {}", count(removed.len() as u64, "path"));
                session.output.done_with_exceptions(
                    json!({"removed": removed}),
                    message,
                    &skipped,
                    "not removed",
                )
            }
        }
    }
}

#[derive(clap::Args)]
pub struct Rename {
    #[command(flatten)]
    at: Location,
    /// A file or a folder in the vault
    from: PathBuf,
    /// Its new name, never a folder to move it into
    to: PathBuf,
    /// Replace what has that name
    #[arg(long)]
    force: bool,
}

impl Rename {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let from = VaultPath::parse(&self.from)?;
        let to = VaultPath::parse(&self.to)?;
        let existing = if self.force { Existing::Replace } else { Existing::Refuse };
        session.with(&self.at, |fs| fs.rename(&from, &to, existing))?;
        session.output.result(&json!({"from": from.to_string(), "to": to.to_string()}), "")
    }
}

#[derive(clap::Args)]
pub struct MakeFolder {
    #[command(flatten)]
    at: Location,
    /// The new folder
    path: PathBuf,
    /// Make the folders above it too, and accept one that exists
    #[arg(short, long)]
    parents: bool,
}

impl MakeFolder {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        session.with(&self.at, |fs| fs.make_folder(&path, self.parents))?;
        session.output.result(&json!({"created": path.to_string()}), "")
    }
}
