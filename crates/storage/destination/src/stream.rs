//! Destinations that are written to and never replaced: open files, pipes and devices.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use veilram_error::{Error, ErrorKind, Remedy, Result};
use veilram_system::files::{cannot, close};

use crate::Guard;

/// Standard output, another open file, a pipe or a device. End it with [`Stream::finish`].
pub struct Stream {
    path: PathBuf,
    output: BufWriter<File>,
    is_disk: bool,
}

/// Whether `path` is `-`, or another name for standard output.
pub fn is_stdout(path: &Path) -> bool {
    let names = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
    names.iter().any(|name| path.as_os_str() == *name)
}

fn is_open_file(path: &Path) -> bool {
    let is_descriptor = path.parent().is_some_and(|up| up == "/dev/fd" || up == "/proc/self/fd");
    is_descriptor || path == "/dev/stderr"
}

impl Stream {
    /// Opens a stream, or returns `None` if `path` is a name for a file or a folder.
    pub(crate) fn open(path: &Path, replace: bool, guard: &Guard) -> Result<Option<Self>> {
        let found = path.metadata().ok().filter(|_| !is_stdout(path));
        let is_disk = found.as_ref().is_some_and(|found| found.file_type().is_block_device());
        let mut options = File::options();
        let opened = match &found {
            None if is_stdout(path) => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Some(_) if is_disk && !replace => {
                let message = format!("{} is a disk", path.display());
                return Err(
                    Error::new(ErrorKind::AlreadyExists, message).with_remedy(Remedy::ReplaceFile)
                );
            }
            // With this flag the kernel refuses a disk that is mounted.
            Some(_) if is_disk => {
                options.write(true).custom_flags(OFlags::EXCL.bits() as i32).open(path)
            }
            Some(found) if !found.is_file() && !found.is_dir() => options.write(true).open(path),
            _ if is_open_file(path) => {
                found.iter().try_for_each(|found| guard.check_writable(path, found))?;
                options.append(true).open(path)
            }
            _ => return Ok(None),
        };
        let output = BufWriter::with_capacity(256 << 10, opened.map_err(cannot("write", path))?);
        Ok(Some(Self { path: path.to_owned(), output, is_disk }))
    }

    /// Returns what the user called the stream.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes what is buffered, and closes the stream.
    pub fn finish(self) -> Result<()> {
        let finish = || {
            let file = self.output.into_inner()?;
            if self.is_disk {
                file.sync_all()?;
            }
            close(file)
        };
        finish().map_err(cannot("write", &self.path))
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.output.flush()
    }
}
