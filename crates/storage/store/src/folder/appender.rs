//! The log file that a folder store is adding to.
//!
//! Syncing a file that grew takes twice as long as syncing one that was overwritten. So once
//! appends come small and often, zeros are written ahead of them, and cut off again before anybody
//! else gets the file. If the process dies first, they look like an append that a crash tore.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::PathBuf;
use std::sync::Arc;

use veilram_system::files::close;

const SMALL_APPEND: usize = 64 << 10;
const APPENDS_BEFORE_ZEROS: u32 = 32;
const ZEROS: usize = 1 << 20;

pub(crate) struct Appender {
    pub name: String,
    pub file: Arc<File>,
    /// The size of the log, without the zeros.
    pub size: u64,
    /// The size of the file, with the zeros.
    pub file_size: u64,
    pub name_is_durable: bool,
    path: PathBuf,
    inode: u64,
    /// Where the zeros that were last written ahead end.
    zeros_end: u64,
    /// How many appends in a row have been small.
    small_appends: u32,
}

/// What has become of a log's file, compared with how its appender left it.
#[derive(PartialEq)]
pub(crate) enum LogState {
    Unchanged,
    /// It is missing, or has lost entries.
    Shortened,
    /// Somebody else has added to it, or has put another file in its place.
    Rewritten,
}

impl Appender {
    pub fn new(name: &str, path: PathBuf, file: File) -> io::Result<Self> {
        let found = file.metadata()?;
        Ok(Self {
            name: name.to_owned(),
            file: file.into(),
            size: found.len(),
            file_size: found.len(),
            name_is_durable: false,
            path,
            inode: found.ino(),
            zeros_end: 0,
            small_appends: 0,
        })
    }

    /// Looks at the file by its name, since a sync service replaces files by renaming.
    pub fn state(&self) -> io::Result<LogState> {
        let found = match fs::symlink_metadata(&self.path) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                return Ok(LogState::Shortened);
            }
            found => found?,
        };
        Ok(match found.len() {
            size if size < self.size => LogState::Shortened,
            size if size == self.file_size && found.ino() == self.inode => LogState::Unchanged,
            _ => LogState::Rewritten,
        })
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.size)?;
        self.size += bytes.len() as u64;
        self.file_size = self.file_size.max(self.size);
        self.small_appends = if bytes.len() < SMALL_APPEND { self.small_appends + 1 } else { 0 };
        if self.small_appends > APPENDS_BEFORE_ZEROS && self.size > self.zeros_end {
            self.zeros_end = self.size + ZEROS as u64;
            // If the zeros cannot be written, appends are only slower.
            let _ = self.file.write_all_at(&vec![0; ZEROS], self.size);
            self.file_size = self.file.metadata()?.len();
        }
        Ok(())
    }

    /// Cuts off the zeros, unless another writer's entries may lie there. The caller still holds
    /// the store's lock.
    pub fn close(self) -> io::Result<()> {
        if self.file_size > self.size && self.state()? == LogState::Unchanged {
            // If this fails, the next reader cuts the zeros off as a torn append.
            let _ = self.file.set_len(self.size);
        }
        // A sync that still uses the file reports its errors.
        Arc::into_inner(self.file).map_or(Ok(()), close)
    }
}
