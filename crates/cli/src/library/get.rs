//! `library get`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use veilram_destination::{Destination, Guard, PathDestination, Stream, is_stdout, signals};
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_library::{Fetched, Member, plain_name};
use veilram_system::files::cannot;

use super::reader::Target;
use super::spool::Spool;
use crate::output::{Output, count, with_progress};

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    target: Target,
    /// Its path below the published folder; . is all of it
    name: String,
    /// The copy's own name, a pipe, a device, or - for standard output [default: the last part of NAME]
    dest: Option<PathBuf>,
    /// Replace a file that is there, or refresh a folder; its other files stay
    #[arg(long)]
    force: bool,
}

impl Get {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let name = plain_name(&self.name)?;
        let dest = (self.dest.as_deref().or(Path::new(&name).file_name().map(Path::new)))
            .ok_or_else(|| Error::invalid("give DEST, a name for the copy"))?;
        if output.json && is_stdout(dest) {
            return Err(Error::invalid("--json and the file cannot share standard output"));
        }
        let (files, bytes, skipped) = match self.open(dest)? {
            Destination::Stream(stream) => (1, self.stream(&name, stream, timeout)?, Vec::new()),
            Destination::Path(place) => self.copy(&name, dest, &place, timeout)?,
        };
        if is_stdout(dest) {
            return Ok(());
        }
        let message = format!("Fetched {} to {}.", count(files, "file"), dest.display());
        output.done_except(json!({"files": files, "bytes": bytes}), message, &skipped)
    }

    fn open(&self, dest: &Path) -> Result<Destination> {
        let guard = Guard::default().protect(&self.target.identity, "the reader's key");
        if self.force && !is_stdout(dest) && dest.is_dir() {
            return PathDestination::updating(dest, true, guard).map(Destination::Path);
        }
        refuse_folder(dest)?;
        Destination::open(dest, self.force, guard)
    }

    /// Fetches into a spool in `folder`, and hangs up. So the time that the copying then takes,
    /// which depends on the files, shows to nobody.
    fn fetch(
        &self,
        name: &str,
        with_folders: bool,
        folder: &Path,
        timeout: Duration,
    ) -> Result<(Spool, Fetched)> {
        let mut spool = Spool::new(folder)?;
        let fetched = with_progress("fetching", |show| {
            self.target.connect(timeout)?.fetch(
                name,
                with_folders,
                &mut spool,
                &mut |done, total| {
                    show(done, total);
                    Ok(())
                },
            )
        })?;
        spool.flush().map_err(cannot("write in", folder))?;
        Ok((spool, fetched))
    }

    /// Fetches a file to a stream, and returns its size. The spool is needed since a fetch may
    /// begin again, and a pipe cannot.
    fn stream(&self, name: &str, mut stream: Stream, timeout: Duration) -> Result<u64> {
        let (mut spool, Fetched { size, .. }) =
            self.fetch(name, false, &std::env::temp_dir(), timeout)?;
        match spool.copy_out(0, size, &mut stream).and_then(|()| stream.flush()) {
            Ok(()) => stream.finish().map(|()| size),
            // A reader that has seen enough, such as `head`, is no failure.
            Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(size),
            Err(cause) => Err(cannot("write", stream.path())(cause)),
        }
    }

    /// Fetches a file or a folder to the disk. Returns the number of files that were written, their
    /// bytes, and what was left out.
    fn copy(
        &self,
        name: &str,
        dest: &Path,
        place: &PathDestination,
        timeout: Duration,
    ) -> Result<(u64, u64, Vec<Skipped>)> {
        // A library holds no key files, so the copy cannot be the same as one that it would replace.
        place.check_sizes(|_| None)?;
        signals::remove_partial_copies_on_signal()?;
        let full = std::path::absolute(dest).map_err(cannot("write", dest))?;
        let beside = full
            .ancestors()
            .skip(usize::from(!place.is_update()))
            .find(|above| above.is_dir())
            .unwrap_or(&full);
        let (mut spool, Fetched { size, modified, members }) =
            self.fetch(name, true, beside, timeout)?;
        if members.is_none() && place.is_update() {
            let why = "is a folder, which a file never replaces; name the copy itself";
            return Err(Error::new(ErrorKind::AlreadyExists, format!("{} {why}", dest.display())));
        }

        let mut partial = place.begin(members.is_some())?;
        let members =
            members.unwrap_or_else(|| vec![Member { name: "".into(), offset: 0, size, modified }]);
        let writer = partial.writer();
        let mut made = HashSet::new();
        let mut files = 0;
        let mut bytes = 0;
        for Member { name, offset, size, modified } in &members {
            let below = Path::new(name);
            let missing: Vec<_> =
                below.ancestors().skip(1).take_while(|it| made.insert(*it)).collect();
            for folder in missing.into_iter().rev() {
                writer.create_folder(folder, 0o777)?;
            }
            writer.skip_if_guarded(below);
            // A file that is replaced must not become readable to more people.
            let old = dest
                .join(below)
                .components()
                .as_path()
                .symlink_metadata()
                .ok()
                .filter(|old| old.is_file());
            let mode = old.map_or(0o666, |old| old.permissions().mode() & 0o777);
            if let Some(mut file) = writer.create_file(below, mode)? {
                let written = spool.copy_out(*offset, *size, &mut file);
                // A disk that keeps no dates still gets the file.
                let _ = modified.time().map(|time| file.set_modified(time));
                writer.finish_file(below, file, written)?;
            }
            if !writer.is_skipped(below) {
                files += 1;
                bytes += size;
            }
        }
        drop(spool);
        match place.is_update() {
            true => writer.publish_files()?,
            false => refuse_folder(dest)?,
        }
        Ok((files, bytes, partial.publish()?))
    }
}

/// A folder is never replaced with all that is in it.
fn refuse_folder(dest: &Path) -> Result<()> {
    let without_slash: PathBuf = dest.components().collect();
    if is_stdout(dest) || !without_slash.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    let why = "exists, and is a folder; name the copy itself, or refresh a folder with --force";
    Err(Error::new(ErrorKind::AlreadyExists, format!("{} {why}", dest.display())))
}
