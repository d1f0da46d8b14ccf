//! A reader's commands.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use veilram_destination::{Destination, Guard, PathDestination, Stream, is_stdout, signals};
use veilram_error::{Error, ErrorKind, Result, Skipped};
use veilram_library::{Fetched, Member, Reader};
use veilram_system::files::cannot;
use veilram_tls::Identity;

use super::spool::Spool;
use crate::output::{Output, count, printable, with_progress};

#[derive(clap::Args)]
struct Target {
    /// The gateway's address, or @FILE for a file that holds it
    address: String,
    /// The reader's private key, from `keygen`
    #[arg(long, value_name = "FILE")]
    identity: PathBuf,
}

impl Target {
    fn connect(&self, timeout: Duration) -> Result<Reader> {
        Reader::connect(&self.address, Identity::load(&self.identity)?, timeout)
    }
}

#[derive(clap::Args)]
pub struct Ls {
    #[command(flatten)]
    target: Target,
    /// Show sizes too
    #[arg(short)]
    long: bool,
}

impl Ls {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let files = self.target.connect(timeout)?.list()?;
        let size = |size| if self.long { format!("{size:>12}  ") } else { String::new() };
        let lines: Vec<_> =
            files.iter().map(|file| size(file.size) + &printable(&file.name)).collect();
        output.result(&json!({"files": files}), lines.join("\n"))
    }
}

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    target: Target,
    /// Its path below the published folder; . is all of it
    name: String,
    /// The copy's own name, a pipe, a device, or - for standard output [default: the last part of NAME]
    dest: Option<PathBuf>,
    /// Replace a file that is there
    #[arg(long)]
    force: bool,
}

impl Get {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let parts: Vec<_> =
            self.name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err(Error::invalid("a name in a library has no `..` in it"));
        }
        let name = parts.join("/");
        let dest = (self.dest.as_deref().or(parts.last().map(Path::new)))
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
        refuse_folder(dest)?;
        let guard = Guard::default().protect(&self.target.identity, "the reader's key");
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
        let beside = full.ancestors().skip(1).find(|above| above.is_dir()).unwrap_or(&full);
        let (mut spool, Fetched { size, members }) = self.fetch(name, true, beside, timeout)?;

        let mut partial = place.begin(members.is_some())?;
        let members = members.unwrap_or_else(|| vec![Member { name: "".into(), offset: 0, size }]);
        let writer = partial.writer();
        let mut made = HashSet::new();
        let mut files = 0;
        let mut bytes = 0;
        for Member { name, offset, size } in &members {
            let below = Path::new(name);
            let missing: Vec<_> =
                below.ancestors().skip(1).take_while(|it| made.insert(*it)).collect();
            for folder in missing.into_iter().rev() {
                writer.create_folder(folder, 0o777)?;
            }
            if let Some(mut file) = writer.create_file(below, 0o666)? {
                let written = spool.copy_out(*offset, *size, &mut file);
                writer.finish_file(below, file, written)?;
            }
            if !writer.is_skipped(below) {
                files += 1;
                bytes += size;
            }
        }
        drop(spool);
        refuse_folder(dest)?;
        Ok((files, bytes, partial.publish()?))
    }
}

/// `--force` replaces a file, and never a folder with all that is in it.
fn refuse_folder(dest: &Path) -> Result<()> {
    let without_slash: PathBuf = dest.components().collect();
    if is_stdout(dest) || !without_slash.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(());
    }
    let why = "exists, and a folder is never replaced; name the copy itself";
    Err(Error::new(ErrorKind::AlreadyExists, format!("{} {why}", dest.display())))
}
