//! A reader's commands.

use std::fs::{self, File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde_json::json;
use veilram_base::files::cannot;
use veilram_base::{Error, ErrorKind, Result};
use veilram_library::Reader;
use veilram_net::Identity;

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
    /// The copy's own name, or - for standard output [default: the last part of NAME]
    dest: Option<PathBuf>,
    /// Replace a file that is there
    #[arg(long)]
    force: bool,
}

fn fetch(reader: &mut Reader, name: &str, mut file: &File) -> Result<u64> {
    let size = with_progress("fetching", |show| {
        reader.read_into(name, &mut file, &mut |done, total| {
            show(done, total);
            Ok(())
        })
    })?;
    file.set_len(size).map(|()| size).map_err(cannot("write", Path::new(name)))
}

impl Get {
    pub fn run(&self, timeout: Duration, output: Output) -> Result<()> {
        let mut reader = self.target.connect(timeout)?;
        let parts: Vec<_> =
            self.name.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err(Error::invalid("a name in a library has no `..` in it"));
        }
        let (name, last) = (parts.join("/"), parts.last().map(Path::new));
        let dest = self
            .dest
            .as_deref()
            .or(last)
            .ok_or_else(|| Error::invalid("give DEST, a name for the copy"))?;
        if dest.as_os_str() == "-" {
            if output.json {
                return Err(Error::invalid("--json and the file cannot share standard output"));
            }
            // A file that is republished meanwhile begins again, which a pipe cannot do.
            let mut spool =
                tempfile::tempfile().map_err(cannot("write in", &std::env::temp_dir()))?;
            fetch(&mut reader, &name, &spool)?;
            return match spool.rewind().and_then(|()| io::copy(&mut spool, &mut io::stdout())) {
                Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
                    Err(Error::io("cannot write the output", cause))
                }
                _ => Ok(()),
            };
        }
        if dest.symlink_metadata().is_ok_and(|found| !self.force || found.is_dir()) {
            let why = "exists; name another DEST, or replace a file with --force";
            return Err(Error::new(ErrorKind::AlreadyExists, format!("{} {why}", dest.display())));
        }
        let (files, bytes) = self.copy(&mut reader, &name, dest)?;
        let message = format!("Fetched {} to {}.", count(files, "file"), dest.display());
        output.done(&json!({"files": files, "bytes": bytes}), message)
    }

    /// Works in a new folder beside `dest`, so nothing partial appears, and no link is followed.
    fn copy(&self, reader: &mut Reader, name: &str, dest: &Path) -> Result<(u64, u64)> {
        let failed = || cannot("write", dest);
        let beside = std::path::absolute(dest).map_err(failed())?.with_file_name(".");
        let mut builder = tempfile::Builder::new();
        let scratch = builder
            .prefix(".veilram-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(beside)
            .map_err(failed())?;
        let draft = scratch.path().join("copy");
        let save = |reader: &mut Reader, name: &str, path: &Path| {
            let file = path
                .parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| File::create_new(path))
                .map_err(failed())?;
            fetch(reader, name, &file)
                .and_then(|size| file.sync_all().map(|()| size).map_err(failed()))
        };
        let (mut files, mut bytes) = (0, 0);
        match save(reader, name, &draft) {
            Err(absent) if absent.kind() == ErrorKind::NotFound => {
                fs::remove_file(&draft).map_err(failed())?;
                let prefix = if name.is_empty() { String::new() } else { format!("{name}/") };
                for file in reader.list()? {
                    if let Some(below) = file.name.strip_prefix(&prefix) {
                        (files, bytes) =
                            (files + 1, bytes + save(reader, &file.name, &draft.join(below))?);
                    }
                }
                if files == 0 {
                    return Err(absent);
                }
            }
            saved => (files, bytes) = (1, saved?),
        }
        let flags = if self.force { RenameFlags::empty() } else { RenameFlags::NOREPLACE };
        let renamed = match renameat_with(CWD, &draft, CWD, dest, flags) {
            // Some file systems lack the flag.
            Err(Errno::INVAL | Errno::NOSYS) => fs::rename(draft, dest),
            renamed => renamed.map_err(io::Error::from),
        };
        renamed
            .and_then(|()| veilram_base::files::sync_parent(dest))
            .map(|()| (files, bytes))
            .map_err(failed())
    }
}
