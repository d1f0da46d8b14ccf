//! The files of shares in a folder, and their names.

use std::fs;
use std::path::{Path, PathBuf};

use veilram_error::{Error, ErrorKind, Result};
use veilram_system::files::cannot;

use super::reader::RecordReader;
use crate::format::Step;

/// A file's name is this prefix and the step of its snapshot.
pub(super) const PREFIX: &str = "shares-";
/// A retired file that a backup still needs has this prefix instead.
pub(super) const KEPT_PREFIX: &str = "kept-";

/// The file that holds a state, and the offset at which the state's last record ends.
#[derive(Clone)]
pub(crate) struct StateLocation {
    pub path: PathBuf,
    /// The step of the file's snapshot.
    pub first_step: Step,
    pub end: u64,
}

/// Lists the files whose names have this prefix, each with the step of its snapshot. An unfinished
/// file has no step.
pub(super) fn list(folder: &Path, prefix: &str) -> Result<Vec<(PathBuf, Option<Step>)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(cannot("read", folder))? {
        let entry = entry.map_err(cannot("read", folder))?;
        if let Some(step) = entry.file_name().to_string_lossy().strip_prefix(prefix) {
            found.push((entry.path(), step.parse().ok().map(Step)));
        }
    }
    Ok(found)
}

/// Lists the steps of the finished snapshots. There are several only until the latest is confirmed.
pub(crate) fn snapshots(folder: &Path) -> Result<Vec<Step>> {
    Ok(list(folder, PREFIX)?.into_iter().filter_map(|(_, step)| step).collect())
}

pub(crate) fn remove_all(folder: &Path) -> Result<()> {
    let mut files = list(folder, PREFIX)?.into_iter();
    files.try_for_each(|(path, _)| fs::remove_file(&path).map_err(cannot("remove", &path)))
}

/// Opens the finished files, oldest first, each with the step of its snapshot.
pub(super) fn open_all(folder: &Path, me: usize) -> Result<Vec<(Step, RecordReader)>> {
    let open = || -> Result<Vec<(Step, RecordReader)>> {
        let files =
            list(folder, PREFIX)?.into_iter().filter_map(|(path, step)| Some((step?, path)));
        files.map(|(step, path)| Ok((step, RecordReader::open(&path, me)?))).collect()
    };
    // A running server may just have removed the older file.
    let again = |error: Error| {
        if error.kind() == ErrorKind::NotFound { open() } else { Err(error) }
    };
    let mut files = open().or_else(again)?;
    files.sort_by_key(|(step, _)| *step);
    Ok(files)
}
