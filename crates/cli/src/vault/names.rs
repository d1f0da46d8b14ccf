//! The commands on names: `ls`, `rm`, `mv` and `mkdir`.

use std::path::PathBuf;

use serde_json::{Value, json};
use veilram_error::Result;
use veilram_fs::{Existing, Kind, Listed, VaultPath};

use super::flags::{Location, Padding};
use super::session::Session;
use crate::output::printable;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    at: Location,
    /// A folder or a file in the vault
    #[arg(default_value = "/")]
    path: PathBuf,
    /// Show modes, sizes, times and the targets of links
    #[arg(short, long)]
    long: bool,
    /// List everything below it
    #[arg(short = 'R', long)]
    recursive: bool,
}

impl List {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        let targets = self.long || session.output.json;
        let listed = session.with(&self.at, |fs| fs.list(&path, self.recursive, targets))?;
        if session.output.json {
            return session
                .output
                .result(&json!({"entries": listed.iter().map(to_json).collect::<Vec<_>>()}), "");
        }
        let line = |entry: &Listed| {
            if self.long { long_line(entry) } else { entry.path.display().to_string() }
        };
        let lines: Vec<_> = listed.iter().map(|entry| printable(&line(entry))).collect();
        session.output.result(&Value::Null, lines.join("\n"))
    }
}

fn kind_names(kind: Kind) -> (&'static str, char) {
    match kind {
        Kind::Folder => ("folder", 'd'),
        Kind::Symlink => ("symlink", 'l'),
        Kind::Pipe => ("pipe", 'p'),
        Kind::Socket => ("socket", 's'),
        Kind::CharDevice => ("device", 'c'),
        Kind::BlockDevice => ("device", 'b'),
        _ => ("file", '-'),
    }
}

fn to_json(entry: &Listed) -> Value {
    json!({
        "name": entry.path.to_string_lossy(),
        "kind": kind_names(entry.attributes.kind).0,
        "size": entry.attributes.size,
        "mode": entry.attributes.mode,
        "modified": entry.attributes.seconds,
        "target": entry.target.as_ref().map(|target| target.to_string_lossy()),
    })
}

fn long_line(Listed { path, attributes, target, .. }: &Listed) -> String {
    let permission = |(at, letter): (usize, char)| {
        if attributes.mode & (0o400_u32 >> at) != 0 { letter } else { '-' }
    };
    let mode: String = "rwxrwxrwx".chars().enumerate().map(permission).collect();
    let time = jiff::Timestamp::from_second(attributes.seconds).map(|time| {
        time.to_zoned(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M").to_string()
    });
    let target = target.as_ref().map(|target| format!(" -> {}", target.display()));
    format!(
        "{}{mode} {:>12} {:16} {}{}",
        kind_names(attributes.kind).1,
        attributes.size,
        time.unwrap_or_default(),
        path.display(),
        target.unwrap_or_default()
    )
}

#[derive(clap::Args)]
pub struct Remove {
    #[command(flatten)]
    at: Location,
    /// A file or a folder in the vault
    path: PathBuf,
    /// Remove a folder with all that is in it
    #[arg(short, long, short_alias = 'R')]
    recursive: bool,
    #[command(flatten)]
    padding: Padding,
}

impl Remove {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        session
            .with(&self.at, |fs| fs.with_pad(self.padding.is_on()).remove(&path, self.recursive))?;
        session.output.result(&json!({"removed": path.to_string()}), "")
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
