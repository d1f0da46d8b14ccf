//! `vault backup` and `vault diff`.

use std::path::PathBuf;
use std::time::SystemTime;

use indicatif::HumanBytes;
use serde_json::{Value, json};
use veilram_error::{Error, Result};
use veilram_fs::{BackupOptions, BackupReport, Differences};

use super::flags::{Location, Padding, SnapshotFlag, path_for};
use super::own;
use super::session::Session;
use crate::excludes::Excludes;
use crate::output::{count, note, printable, with_progress};

#[derive(clap::Args)]
pub struct Backup {
    #[command(flatten)]
    at: Location,
    /// A folder or a file
    source: PathBuf,
    /// The path in the vault that becomes equal to it [default: the source's name]
    path: Option<PathBuf>,
    #[command(flatten)]
    excludes: Excludes,
    /// Take no content from folders on other file systems
    #[arg(short = 'x', long)]
    one_file_system: bool,
    /// List what would change, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
    /// Accept a source that has become empty
    #[arg(long)]
    allow_empty: bool,
    /// Make the vault if there is none
    #[arg(long, conflicts_with = "dry_run")]
    create: bool,
    /// Load in bulk where that is faster, as `put --bulk` does. The first backup into a vault does so anyway
    #[arg(long)]
    bulk: bool,
    /// The machine's name in the snapshot [default: the host's name]
    #[arg(long, value_name = "NAME")]
    host: Option<String>,
    /// The snapshot's time, such as "2026-12-31 23:00" [default: now]
    #[arg(long, value_parser = crate::units::moment)]
    time: Option<SystemTime>,
    #[command(flatten)]
    padding: Padding,
}

impl Backup {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = path_for(&self.source, self.path.as_deref())?;
        let own = own::places(session, &self.at)?;
        let exclude = own.exclusion();
        let mut source = self.excludes.select(&self.source)?;
        source.exclude = Some(&exclude);
        source.stays_on_file_system = self.one_file_system;
        self.source
            .symlink_metadata()
            .map_err(veilram_system::files::cannot("read", &self.source))?;
        let options = BackupOptions {
            host: self.host.clone(),
            time: self.time,
            is_dry_run: self.dry_run,
            allows_empty: self.allow_empty,
            bulk: self.bulk,
        };
        let fs = session.open_or_create(&self.at, self.create, 0)?.with_pad(self.padding.is_on());
        let report = with_progress("backing up", |bar| fs.backup(&source, &path, &options, bar))?;
        fs.vault().rest()?;
        let BackupReport { snapshot, kept, copied, all, skipped, left_out, differences, unfreed } =
            report;
        if let Some(error) = unfreed {
            note(format_args!(
                "the snapshot is made, but `vault forget --prune` has to free some room: {error}"
            ));
        }
        left_out
            .iter()
            .for_each(|(path, why)| note(format_args!("left out {}: {why}", path.display())));
        if let Some(kept) = &kept {
            note(format_args!(
                "{path} held files from another machine or command; snapshot {kept} keeps them"
            ));
        }
        let mut json = session.copy_json(copied);
        json["snapshot"] = json!(snapshot);
        json["kept"] = json!(kept);
        json["total_files"] = json!(all.files);
        json["total_size"] = json!(all.bytes);
        let size = |totals: veilram_fs::Totals| {
            format!("{} ({})", count(totals.files, "file"), HumanBytes(totals.bytes))
        };
        let Some(snapshot) = snapshot else {
            add_differences(&mut json, &differences);
            if !session.output.json {
                crate::output::print(lines(&differences))?;
            }
            let message = format!("a backup would store {} of {}", size(copied), size(all));
            return session.output.done_except(json, message, &skipped);
        };
        let seconds = session.seconds();
        let message = format!(
            "snapshot {snapshot} of {path} has {}; stored {} in {seconds:.1} s",
            size(all),
            size(copied)
        );
        session.output.done_except(json, message, &skipped)
    }
}

fn lists(differences: &Differences) -> [(&'static str, char, &[PathBuf]); 3] {
    let Differences { added, changed, removed } = differences;
    [("added", '+', added), ("changed", 'M', changed), ("removed", '-', removed)]
}

fn add_differences(json: &mut Value, differences: &Differences) {
    for (name, _, paths) in lists(differences) {
        json[name] = paths.iter().map(|path| path.to_string_lossy()).collect();
    }
}

fn lines(differences: &Differences) -> String {
    let all = lists(differences)
        .into_iter()
        .flat_map(|(_, sign, paths)| paths.iter().map(move |path| (path, sign)));
    let mut all: Vec<_> = all.collect();
    all.sort();
    let lines: Vec<_> =
        all.iter().map(|(path, sign)| printable(&format!("{sign} {}", path.display()))).collect();
    lines.join("\n")
}

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    at: Location,
    /// A folder or a file
    source: PathBuf,
    /// Its copy in the vault [default: the source's name]
    path: Option<PathBuf>,
    /// Compare the bytes too, and not only kinds, modes, sizes and times
    #[arg(long)]
    content: bool,
    #[command(flatten)]
    excludes: Excludes,
    #[command(flatten)]
    snapshot: SnapshotFlag,
}

impl Diff {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = path_for(&self.source, self.path.as_deref())?;
        let own = own::places(session, &self.at)?;
        let exclude = own.exclusion();
        let mut source = self.excludes.select(&self.source)?;
        source.exclude = Some(&exclude);
        let (differences, unreadable) = session.with(&self.at, |fs| {
            let fs = self.snapshot.apply(fs, &path)?;
            with_progress("comparing", |bar| fs.compare(&source, &path, self.content, bar))
        })?;
        let mut json = json!({});
        add_differences(&mut json, &differences);
        let text = lines(&differences);
        if unreadable.is_empty() {
            session.output.result(&json, &text)?;
        } else {
            if !session.output.json {
                crate::output::print(text.clone())?;
            }
            let outcome = session.output.done_with_exceptions(
                json,
                "compared the rest",
                &unreadable,
                "not compared",
            );
            if differences.is_empty() {
                return outcome;
            }
        }
        match text.lines().count() as u64 {
            0 => Ok(()),
            many => Err(Error::other(format!("found {}", count(many, "difference")))),
        }
    }
}
