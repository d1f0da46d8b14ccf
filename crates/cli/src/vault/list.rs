//! The commands that list: `ls`, `find` and `du`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;

use indicatif::HumanBytes;
use serde_json::{Value, json};
use veilram_error::Result;
use veilram_fs::{Kind, Listed, NamePattern, Totals, VaultPath};

use super::flags::{Location, SnapshotFlag};
use super::session::Session;
use crate::output::{count, printable};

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
    #[command(flatten)]
    snapshot: SnapshotFlag,
}

impl List {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        let targets = self.long || session.output.json;
        let listed = session.with(&self.at, |fs| {
            self.snapshot.apply(fs, &path)?.list(&path, self.recursive, targets)
        })?;
        print_listing(session, &listed, self.long)
    }
}

fn print_listing(session: &Session, listed: &[Listed], is_long: bool) -> Result<()> {
    if session.output.json {
        return session
            .output
            .result(&json!({"entries": listed.iter().map(to_json).collect::<Vec<_>>()}), "");
    }
    let line =
        |entry: &Listed| if is_long { long_line(entry) } else { entry.path.display().to_string() };
    let lines: Vec<_> = listed.iter().map(|entry| printable(&line(entry))).collect();
    session.output.result(&Value::Null, lines.join("\n"))
}

#[derive(clap::Args)]
pub struct Find {
    #[command(flatten)]
    at: Location,
    /// The folder to search
    #[arg(default_value = "/")]
    path: PathBuf,
    /// List the entries whose own name matches, such as '*.pdf'
    #[arg(long, value_name = "GLOB", default_value = "*")]
    name: String,
    /// Ignore the case of letters
    #[arg(short, long)]
    ignore_case: bool,
    /// Show modes, sizes, times and the targets of links
    #[arg(short, long)]
    long: bool,
    #[command(flatten)]
    snapshot: SnapshotFlag,
}

impl Find {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        let pattern = NamePattern::new(&self.name, self.ignore_case)?;
        let targets = self.long || session.output.json;
        // All is listed, so that the storage learns nothing of the pattern.
        let mut listed = session
            .with(&self.at, |fs| self.snapshot.apply(fs, &path)?.list(&path, true, targets))?;
        listed.retain(|entry| entry.path.file_name().is_some_and(|name| pattern.matches(name)));
        print_listing(session, &listed, self.long)
    }
}

#[derive(clap::Args)]
pub struct DiskUsage {
    #[command(flatten)]
    at: Location,
    /// A folder or a file in the vault
    #[arg(default_value = "/")]
    path: PathBuf,
    #[command(flatten)]
    snapshot: SnapshotFlag,
}

impl DiskUsage {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        let listed = session
            .with(&self.at, |fs| self.snapshot.apply(fs, &path)?.list(&path, true, false))?;
        let mut all = Totals::default();
        let mut children: BTreeMap<_, Totals> = BTreeMap::new();
        for entry in &listed {
            all += Totals::of([&entry.attributes]);
            *children.entry(entry.path.iter().next().unwrap_or_default()).or_default() +=
                Totals::of([&entry.attributes]);
        }
        let rows = children.iter().map(|(name, totals)| (name.to_string_lossy(), *totals));
        let one = |(name, totals): (_, Totals)| json!({"name": name, "files": totals.files, "size": totals.bytes});
        let entries: Vec<_> = rows.clone().map(one).collect();
        let json = json!({"files": all.files, "folders": all.folders, "size": all.bytes, "entries": entries});
        let line = |(name, totals): (Cow<'_, str>, Totals)| {
            printable(&format!(
                "{:>11} {:>14}  {name}",
                HumanBytes(totals.bytes).to_string(),
                count(totals.files, "file")
            ))
        };
        let lines: Vec<_> =
            rows.chain([(format!("in all of {path}").into(), all)]).map(line).collect();
        session.output.result(&json, lines.join("\n"))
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
    let time = crate::units::local_time(attributes.seconds);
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
