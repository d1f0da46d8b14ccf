//! `vault get`.

use std::path::{Path, PathBuf};

use veilram_destination::signals::remove_partial_copies_on_signal;
use veilram_destination::{Destination, PathDestination, is_stdout};
use veilram_error::{Error, Result};
use veilram_fs::{VaultFiles, VaultPath};

use super::flags::{Location, Padding, SnapshotFlag};
use super::own;
use super::session::Session;
use crate::output::{count, note, with_progress};

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    at: Location,
    /// A file or a folder in the vault
    path: PathBuf,
    /// The copy's own name, or - for standard output [default: the last name of PATH]
    dest: Option<PathBuf>,
    /// Replace what has that name
    #[arg(long)]
    force: bool,
    /// Bring what is there up to date, file by file; delete nothing, and keep a file that is newer on the
    /// disk unless --force is given too
    #[arg(long, conflicts_with = "estimate")]
    update: bool,
    #[command(flatten)]
    snapshot: SnapshotFlag,
    #[command(flatten)]
    padding: Padding,
    /// Make an access for each block, even where reading the whole vault once is cheaper
    #[arg(long)]
    no_scan: bool,
    /// Print the bytes and requests that it would take, and copy nothing
    #[arg(long)]
    estimate: bool,
}

impl Get {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        let files = |fs: &VaultFiles| {
            let fs = self.snapshot.apply(&fs.with_pad(self.padding.is_on()), &path)?;
            Result::Ok(fs.with_scans(!self.no_scan))
        };
        if self.estimate {
            let fs = session.open(&self.at)?;
            let work = files(&fs)?.get_work(&path)?;
            return session.report_estimate(&fs.vault().forecast()?, work);
        }
        let dest = self.dest.clone().or_else(|| path.name().map(|name| Path::new(".").join(name)));
        let dest = dest.ok_or_else(|| Error::invalid("the root has no name, so give a DEST"))?;
        if is_stdout(&dest) && session.output.json {
            return Err(Error::invalid("standard output cannot take both the file and --json"));
        }
        let guard = own::guard(session, &self.at)?;
        let destination = match self.update {
            true if is_stdout(&dest) => {
                return Err(Error::invalid("--update needs a DEST on a disk"));
            }
            true => Destination::Path(PathDestination::updating(&dest, self.force, guard)?),
            false => Destination::open(&dest, self.force, guard)?,
        };
        let (copied, skipped) = match destination {
            Destination::Stream(mut stream) => {
                let copied = session.with(&self.at, |fs| {
                    with_progress("fetching", |bar| files(fs)?.get_stream(&path, &mut stream, bar))
                })?;
                stream.finish()?;
                (copied, Vec::new())
            }
            Destination::Path(place) => {
                remove_partial_copies_on_signal()?;
                let report = session.with(&self.at, |fs| {
                    with_progress("fetching", |bar| files(fs)?.get(&path, &place, bar))
                })?;
                note_lost_attributes(report.without_attributes);
                (report.copied, report.skipped)
            }
        };
        if is_stdout(&dest) {
            return Ok(());
        }
        session.report_copy("fetched", copied, format!("to {}", dest.display()), &skipped)
    }
}

/// Disks such as exFAT keep no modes. The content is all there, so this is no cause for exit 8.
pub(super) fn note_lost_attributes(names: u64) {
    if names > 0 {
        note(format_args!(
            "the disk did not keep the mode, time, owner or extended attributes of {}",
            count(names, "name")
        ));
    }
}
