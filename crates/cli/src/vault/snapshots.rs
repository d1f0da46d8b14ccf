//! `vault snapshots` and `vault forget`.

use std::path::PathBuf;

use indicatif::HumanBytes;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use veilram_error::{Error, Result};
use veilram_fs::{KeepPolicy, Snapshot, VaultPath};

use super::flags::Location;
use super::session::Session;
use crate::output::{count, print, printable, with_progress};

#[derive(clap::Args)]
pub struct Snapshots {
    #[command(flatten)]
    at: Location,
    /// List only those that cover this path
    #[arg(default_value = "/")]
    path: PathBuf,
}

fn time_of(snapshot: &Snapshot) -> Timestamp {
    Timestamp::try_from(snapshot.time).unwrap_or(Timestamp::MAX)
}

fn to_json(snapshots: &[Snapshot]) -> Value {
    let one = |snapshot: &Snapshot| {
        json!({
            "id": snapshot.id,
            "time": format!("{:.6}", time_of(snapshot)),
            "host": snapshot.host,
            "path": snapshot.path.to_string(),
            "kept": snapshot.is_kept,
            "files": snapshot.totals.map(|totals| totals.files),
            "size": snapshot.totals.map(|totals| totals.bytes),
        })
    };
    snapshots.iter().map(one).collect()
}

fn to_text(snapshots: &[Snapshot]) -> String {
    let line = |snapshot: &Snapshot| {
        let Snapshot { id, host, path, totals, .. } = snapshot;
        let time = time_of(snapshot).to_zoned(TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S");
        let content = totals.map_or("what others had written".into(), |totals| {
            format!("{}, {}", count(totals.files, "file"), HumanBytes(totals.bytes))
        });
        printable(&format!("{id}  {time}  {host}  {path}  ({content})"))
    };
    snapshots.iter().map(line).collect::<Vec<_>>().join("\n")
}

impl Snapshots {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        let snapshots = session.with(&self.at, |fs| fs.snapshots(&path))?;
        session.output.result(&json!({"snapshots": to_json(&snapshots)}), to_text(&snapshots))
    }
}

#[derive(clap::Args)]
pub struct Forget {
    #[command(flatten)]
    at: Location,
    /// Snapshots to forget
    ids: Vec<String>,
    /// Keep the last N of each machine's snapshots of each path
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    keep_last: u32,
    /// Keep the last one in each of the last N hours that have one
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    keep_hourly: u32,
    /// The same for days
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    keep_daily: u32,
    /// The same for weeks
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    keep_weekly: u32,
    /// The same for months
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    keep_monthly: u32,
    /// The same for years
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    keep_yearly: u32,
    /// Free what nothing needs even if no snapshot is named; with any, that is always done
    #[arg(long)]
    prune: bool,
    /// List what would be forgotten, and change nothing
    #[arg(short = 'n', long)]
    dry_run: bool,
}

impl Forget {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let policy = KeepPolicy {
            last: self.keep_last,
            hourly: self.keep_hourly,
            daily: self.keep_daily,
            weekly: self.keep_weekly,
            monthly: self.keep_monthly,
            yearly: self.keep_yearly,
        };
        if self.ids.is_empty() && policy == KeepPolicy::default() && !self.prune {
            return Err(Error::invalid(
                "name the snapshots to forget, or say how many to keep, as with --keep-last 7",
            ));
        }
        let report = session.with(&self.at, |fs| {
            with_progress("forgetting", |_| fs.forget(&self.ids, policy, self.dry_run))
        })?;
        let json = json!({
            "forgotten": to_json(&report.forgotten),
            "snapshots": to_json(&report.remaining),
            "freed": report.freed_bytes,
        });
        if !session.output.json {
            print(to_text(&report.forgotten))?;
        }
        let (gone, left) =
            (count(report.forgotten.len() as u64, "snapshot"), report.remaining.len());
        let message = match self.dry_run {
            true => format!("this would forget {gone}, and keep {left}"),
            false => {
                format!("forgot {gone}, kept {left}, and freed {}", HumanBytes(report.freed_bytes))
            }
        };
        session.output.done(&json, message)
    }
}
