//! Writing a file of shares: first its snapshot, and then one batch after another.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use veilram_error::Result;
use veilram_system::files::{AtomicFile, cannot};

use super::files::{self, KEPT_PREFIX, PREFIX, StateLocation};
use super::reader::RecordReader;
use crate::format::{FileHeader, Record, Step, TableHeader};

/// A large file is synced after every so many bytes, so that the batches' syncs never wait behind all of it.
const SYNC_BYTES: u64 = 8 << 20;

/// Writes a new file of shares, which gets its name only when it is finished.
pub(crate) struct SnapshotWriter {
    file: AtomicFile,
    end: u64,
}

impl SnapshotWriter {
    pub fn start(folder: &Path, me: usize) -> Result<Self> {
        let mut file = AtomicFile::new(folder.join(format!("{PREFIX}next")))?;
        file.write(bytemuck::bytes_of(&FileHeader::new(me)))?;
        Ok(Self { file, end: size_of::<FileHeader>() as u64 })
    }

    pub fn push(&mut self, record: &Record) -> Result<()> {
        let mut bytes = Vec::new();
        record.encode(&mut bytes);
        let start = self.end;
        self.end += bytes.len() as u64;
        self.file.write(&bytes)?;
        if start / SYNC_BYTES == self.end / SYNC_BYTES { Ok(()) } else { self.file.sync() }
    }

    /// `first_step` is the step of the file's first state.
    pub fn finish(self, first_step: Step) -> Result<StateLocation> {
        let path = self.file.path().with_file_name(format!("{PREFIX}{first_step}"));
        self.file.finish_as(&path).map(|()| StateLocation { path, first_step, end: self.end })
    }
}

/// Appends batches to the current file of shares.
pub(crate) struct BatchLog {
    file: File,
    path: PathBuf,
    me: usize,
    end: u64,
    /// Whether the file ends with a confirmation that this log has written.
    pub is_confirmed: bool,
}

impl BatchLog {
    /// Continues from a state, and drops whatever follows that state in its file.
    pub fn resume(StateLocation { path, end, .. }: StateLocation, me: usize) -> Result<Self> {
        let file = OpenOptions::new().write(true).open(&path);
        let cut =
            file.and_then(|file| file.set_len(end).and_then(|()| file.sync_all()).map(|()| file));
        Ok(Self { file: cut.map_err(cannot("write", &path))?, path, me, end, is_confirmed: false })
    }

    /// Appends the records, and returns once they are durable.
    pub fn append(&mut self, records: &[Record]) -> Result<()> {
        self.is_confirmed = false;
        self.write(records, File::sync_data)
    }

    /// Notes that all three servers hold the last state. The note only guards against a mistaken
    /// restore, so it needs no sync of its own.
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

    /// Retires every other file of shares. Call it once all three servers hold this one. The files
    /// whose snapshots are `wanted` for backups are renamed, and the rest are removed.
    pub fn confirm_snapshot(&mut self, wanted: &[Step]) -> Result<()> {
        self.confirm()?;
        self.file.sync_data().map_err(cannot("write", &self.path))?;
        for (path, step) in files::list(self.folder(), PREFIX)? {
            match step.filter(|step| wanted.contains(step)) {
                _ if path == self.path => Ok(()),
                Some(step) => fs::rename(&path, self.folder().join(format!("{KEPT_PREFIX}{step}"))),
                None => fs::remove_file(&path),
            }
            .map_err(cannot("remove", &path))?;
        }
        self.keep_only(wanted)
    }

    /// Removes the kept files that no backup needs any more. Those that other operators have shared go too,
    /// whoever needs them, since they would fit the disk of a server that has been replaced.
    pub fn keep_only(&self, wanted: &[Step]) -> Result<()> {
        let operators = |path: &Path| {
            let first = RecordReader::open(path, self.me).ok()?.next().ok()??;
            TableHeader::read(&first).map(|header| header.operators)
        };
        let mut unwanted =
            files::list(self.folder(), KEPT_PREFIX)?.into_iter().filter(|(path, step)| {
                !step.is_some_and(|step| wanted.contains(&step))
                    || operators(path) != operators(&self.path)
            });
        unwanted.try_for_each(|(path, _)| fs::remove_file(&path).map_err(cannot("remove", &path)))
    }

    fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new("."))
    }
}
