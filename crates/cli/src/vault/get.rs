//! `vault get`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use veilram_base::{Error, Result};
use veilram_fs::{GetOptions, VaultPath};

use super::{Location, Padding, Session};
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
    #[command(flatten)]
    padding: Padding,
    /// Print the bytes and requests that it would take, and copy nothing
    #[arg(long)]
    estimate: bool,
}

impl Get {
    pub(super) fn run(&self, session: &Session) -> Result<()> {
        let path = VaultPath::parse(&self.path)?;
        if self.estimate {
            let fs = session.open(&self.at)?;
            let work = fs.get_work(&path, self.padding.is_on())?;
            return session.report_estimate(&fs.vault().forecast()?, work);
        }
        let dest = self.dest.clone().or_else(|| path.name().map(|name| Path::new(".").join(name)));
        let dest = dest.ok_or_else(|| Error::invalid("the root has no name, so give a DEST"))?;
        let is_stdout =
            ["-", "/dev/stdout", "/dev/fd/1"].iter().any(|name| dest.as_os_str() == *name);
        if is_stdout && session.output.json {
            return Err(Error::invalid("standard output cannot take both the file and --json"));
        }
        let stream = open_stream(&dest, is_stdout, self.force)
            .map_err(|cause| Error::io(format!("cannot write {}", dest.display()), cause))?;
        if stream.is_none() {
            check_apart(&dest, &self.at.vault)?;
            discard_on_signal(dest.clone())
                .map_err(|cause| Error::io("cannot watch for signals", cause))?;
        }
        let copied = session.with(&self.at, |fs| {
            with_progress("fetching", |bar| match stream {
                Some(mut stream) => fs.get_stream(&path, &mut stream, self.padding.is_on(), bar),
                None => fs.get(
                    &path,
                    &dest,
                    GetOptions { replace: self.force, pad: self.padding.is_on() },
                    bar,
                ),
            })
        })?;
        if copied.special > 0 {
            note(format!(
                "left out {} that only a mount can show",
                count(copied.special, "special file")
            ));
        }
        if is_stdout {
            Ok(())
        } else {
            session.report_copy("fetched", copied, format!("to {}", dest.display()), &[])
        }
    }
}

/// Standard output, another open file, a pipe or a device is written to, never replaced.
fn open_stream(
    dest: &Path,
    is_stdout: bool,
    force: bool,
) -> io::Result<Option<impl Write + use<>>> {
    let kind = dest.metadata().map(|found| found.file_type()).ok();
    let is_open_file =
        dest == "/dev/stderr" || dest.starts_with("/dev/fd") || dest.starts_with("/proc/self/fd");
    let file = if is_stdout {
        File::from(io::stdout().as_fd().try_clone_to_owned()?)
    } else if kind.is_some_and(|kind| kind.is_block_device()) && !force {
        return Err(io::Error::new(
            io::ErrorKind::AlreadyExists,
            "it is a disk; --force overwrites it",
        ));
    } else if is_open_file || kind.is_some_and(|kind| !kind.is_file() && !kind.is_dir()) {
        File::options().write(true).append(is_open_file).open(dest)?
    } else {
        return Ok(None);
    };
    Ok(Some(BufWriter::with_capacity(256 << 10, file)))
}

/// So that an interrupted copy leaves no plain text behind. The vault needs no such care.
fn discard_on_signal(dest: PathBuf) -> io::Result<()> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    std::thread::Builder::new().spawn(move || {
        for signal in signals.forever() {
            veilram_fs::discard_partial(&dest);
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

/// Keeps a copy from replacing the vault or the working folder, and plain text out of the vault.
pub(super) fn check_apart(dest: &Path, vault: &Path) -> Result<()> {
    let (shown, real) = (dest.display(), |path: &Path| path.canonicalize().ok());
    if let Some(missing) = dest.ancestors().find(|above| above.ends_with("..") && !above.exists()) {
        return Err(Error::invalid(format!("{} does not exist", missing.display())));
    }
    let nearest = std::path::absolute(dest).ok().and_then(|dest| dest.ancestors().find_map(real));
    if nearest.zip(real(vault)).is_some_and(|(dest, vault)| dest.starts_with(vault)) {
        return Err(Error::invalid(format!(
            "{shown} is the vault's own folder or inside it; name another DEST"
        )));
    }
    for (inner, what) in [(vault, "the vault"), (".".as_ref(), "the working folder")] {
        if real(dest).zip(real(inner)).is_some_and(|(dest, inner)| inner.starts_with(dest)) {
            return Err(Error::invalid(format!(
                "{shown} holds {what}; DEST is the copy's own name"
            )));
        }
    }
    Ok(())
}
