//! A server's shares on disk: one file, which starts with a snapshot and goes on with the batches
//! since. The file before it stays until all three servers have the new one, and under another
//! name for as long as another operator's latest backup has it.
//!
//! It is assumed that what `fsync` has confirmed stays, and that a rename is atomic. A crash may
//! leave anything behind the last synced byte.

mod record;
mod survey;

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use veilram_error::Result;
use veilram_system::files::{Draft, cannot};

pub(crate) use record::{Begin, Kind, MAX_WORDS, Reader, Record, State};
pub use survey::Summary;
pub(crate) use survey::{
    Place, Survey, copy_kept, copy_unconfirmed, remove_all, snapshots, summary,
};

const PREFIX: &str = "shares-";
const KEPT_PREFIX: &str = "kept-";

/// A new file, which counts only once it is finished.
pub(crate) struct Snapshot {
    draft: Draft,
    first_step: u64,
    end: u64,
}

impl Snapshot {
    /// `step` is that of its first state.
    pub fn start(folder: &Path, me: usize, step: u64) -> Result<Self> {
        let (mut draft, header) =
            (Draft::new(folder.join(format!("{PREFIX}{step}")))?, record::file_header(me));
        draft.write(&header).map(|()| Self { draft, first_step: step, end: header.len() as u64 })
    }

    pub fn push(&mut self, record: &Record) -> Result<()> {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        self.end += bytes.len() as u64;
        self.draft.write(&bytes)
    }

    pub fn finish(self) -> Result<Place> {
        let place =
            Place { path: self.draft.path.clone(), first_step: self.first_step, end: self.end };
        self.draft.finish().map(|()| place)
    }
}

/// The file that batches are added to.
pub(crate) struct Journal {
    file: File,
    path: PathBuf,
    end: u64,
    pub is_confirmed: bool,
}

impl Journal {
    /// Goes on from a state, and drops whatever follows it in its file.
    pub fn resume(Place { path, end, .. }: Place) -> Result<Self> {
        let file = OpenOptions::new().write(true).open(&path);
        let cut =
            file.and_then(|file| file.set_len(end).and_then(|()| file.sync_all()).map(|()| file));
        Ok(Self { file: cut.map_err(cannot("write", &path))?, path, end, is_confirmed: false })
    }

    /// Returns once the records are durable.
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        self.is_confirmed = false;
        self.write(records, File::sync_data)
    }

    /// Notes that all three hold the last state. That only guards against a mistaken restore, so
    /// it needs no sync of its own.
    pub fn confirm(&mut self) -> Result<()> {
        match std::mem::replace(&mut self.is_confirmed, true) {
            true => Ok(()),
            false => self.write(&[Record::confirmation()], |_| Ok(())),
        }
    }

    fn write(&mut self, records: &[Record], sync: fn(&File) -> std::io::Result<()>) -> Result<()> {
        let mut bytes = Vec::new();
        records.iter().for_each(|record| record.encode(&mut bytes));
        if let Err(cause) = self.file.write_all_at(&bytes, self.end).and_then(|()| sync(&self.file))
        {
            // After a failed sync, the cache may show bytes that the disk will never have.
            let _ = self.file.set_len(self.end);
            return Err(cannot("write", &self.path)(cause));
        }
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// Retires every other file of shares, once all three hold this one. The `wanted` are kept.
    pub fn confirm_snapshot(&mut self, wanted: &[u64]) -> Result<()> {
        self.confirm()?;
        self.file.sync_data().map_err(cannot("write", &self.path))?;
        for (path, step) in survey::names(self.folder(), PREFIX)? {
            match step.filter(|step| wanted.contains(step)) {
                _ if path == self.path => Ok(()),
                Some(step) => fs::rename(&path, self.folder().join(format!("{KEPT_PREFIX}{step}"))),
                None => fs::remove_file(&path),
            }
            .map_err(cannot("remove", &path))?;
        }
        self.keep_only(wanted)
    }

    /// Removes the kept files that no backup needs any more.
    pub fn keep_only(&self, wanted: &[u64]) -> Result<()> {
        let kept = survey::names(self.folder(), KEPT_PREFIX)?.into_iter();
        let mut unwanted =
            kept.filter(|(_, step)| !step.is_some_and(|step| wanted.contains(&step)));
        unwanted.try_for_each(|(path, _)| fs::remove_file(&path).map_err(cannot("remove", &path)))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }
}
