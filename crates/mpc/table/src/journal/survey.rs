//! Finding out what a folder's files of shares hold.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use veilram_error::{ErrorKind, Result};
use veilram_system::files::{cannot, sync_parent};

use super::{Begin, KEPT_PREFIX, Kind, PREFIX, Reader, Snapshot, State};
use crate::Size;

/// Where a state's last record ends.
#[derive(Clone)]
pub(crate) struct Place {
    pub path: PathBuf,
    /// That of the file's snapshot.
    pub first_step: u64,
    pub end: u64,
}

/// The files whose names start so, each with its first step unless it is a draft.
pub(super) fn names(folder: &Path, prefix: &str) -> Result<Vec<(PathBuf, Option<u64>)>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).map_err(cannot("read", folder))? {
        let entry = entry.map_err(cannot("read", folder))?;
        if let Some(step) = entry.file_name().to_string_lossy().strip_prefix(prefix) {
            found.push((entry.path(), step.parse().ok()));
        }
    }
    Ok(found)
}

/// The first steps of the finished files. There are several only until a snapshot is confirmed.
pub(crate) fn snapshots(folder: &Path) -> Result<Vec<u64>> {
    Ok(names(folder, PREFIX)?.into_iter().filter_map(|(_, step)| step).collect())
}

pub(crate) fn remove_all(folder: &Path) -> Result<()> {
    let mut files = names(folder, PREFIX)?.into_iter();
    files.try_for_each(|(path, _)| fs::remove_file(&path).map_err(cannot("remove", &path)))
}

/// The finished files, with their first steps, from the oldest.
fn open_all(folder: &Path, me: usize) -> Result<Vec<(u64, Reader)>> {
    let open = || -> Result<Vec<(u64, Reader)>> {
        let files =
            names(folder, PREFIX)?.into_iter().filter_map(|(path, step)| Some((step?, path)));
        files.map(|(step, path)| Ok((step, Reader::open(&path, me)?))).collect()
    };
    // A running server may just have removed the older file.
    let again = |error: veilram_error::Error| {
        if error.kind() == ErrorKind::NotFound { open() } else { Err(error) }
    };
    let mut files = open().or_else(again)?;
    files.sort_by_key(|(step, _)| *step);
    Ok(files)
}

/// The states that a server can go on from.
#[derive(Default)]
pub(crate) struct Survey {
    pub table: Option<[u64; 2]>,
    /// From the last confirmed one on, each with its file's number and its end.
    pub states: Vec<(State, usize, u64)>,
    files: Vec<(PathBuf, u64)>,
    /// The last step that all three are known to have held.
    pub confirmed: u64,
    /// Whether there is any sign that something was ever stored.
    pub has_history: bool,
}

impl Survey {
    /// What it finds is durable, even if the process that wrote it never synced it.
    pub fn take(folder: &Path, me: usize) -> Result<Self> {
        let mut survey = Self::default();
        for (first_step, mut reader) in open_all(folder, me)? {
            let path = reader.path.clone();
            let synced = File::open(&path).and_then(|file| file.sync_all());
            synced.and_then(|()| sync_parent(&path)).map_err(cannot("write", &path))?;
            let (mut last, file) = (None, survey.files.len());
            while let Some(record) = reader.next()? {
                if let Some(begin) = record.read_as::<Begin>(Kind::Begin) {
                    survey.table = Some(begin.table);
                } else if let Some(state) = record.read_as::<State>(Kind::State) {
                    survey.states.push((state, file, reader.offset));
                    last = Some(state.step);
                } else if let (Kind::Confirmed, Some(step)) = (record.kind, last) {
                    survey.confirmed = survey.confirmed.max(step);
                    survey.states.retain(|(state, ..)| state.step >= step);
                }
            }
            survey.has_history |= first_step > 0 || last != Some(0);
            survey.files.push((path, first_step));
        }
        Ok(survey)
    }

    pub fn place_of(&self, wanted: State) -> Option<Place> {
        let &(_, file, end) = self.states.iter().find(|(state, ..)| *state == wanted)?;
        let (path, first_step) = self.files[file].clone();
        Some(Place { path, first_step, end })
    }
}

/// A server's latest snapshot.
pub struct Summary {
    /// The table's size then.
    pub size: Size,
    /// Its number.
    pub snapshot: u64,
    /// The size of its file, with the batches since.
    pub bytes: u64,
}

pub(crate) fn summary(folder: &Path, me: usize) -> Result<Option<Summary>> {
    let Some((snapshot, mut reader)) = open_all(folder, me)?.pop() else { return Ok(None) };
    let begin = reader.next()?.and_then(|record| record.read_as::<Begin>(Kind::Begin));
    let bytes = fs::metadata(&reader.path).map_or(0, |file| file.len());
    Ok(Some(Summary { size: begin.ok_or_else(|| reader.damaged())?.size(), snapshot, bytes }))
}

/// Copies the records that the files have now, but for the confirmations.
pub(crate) fn copy_unconfirmed(folder: &Path, me: usize, to: &Path) -> Result<()> {
    open_all(folder, me)?.into_iter().try_for_each(|(step, reader)| copy(reader, me, step, to))
}

/// Copies a kept file as an ordinary one. Returns false if it is missing or damaged.
pub(crate) fn copy_kept(folder: &Path, me: usize, step: u64, to: &Path) -> Result<bool> {
    let reader = Reader::open(&folder.join(format!("{KEPT_PREFIX}{step}")), me);
    match reader.and_then(|reader| copy(reader, me, step, to)) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Tampered) => {
            Ok(false)
        }
        copied => copied.map(|()| true),
    }
}

fn copy(mut reader: Reader, me: usize, step: u64, to: &Path) -> Result<()> {
    let (mut copy, mut has_state) = (Snapshot::start(to, me, step)?, false);
    let length = reader.length()?;
    while reader.offset < length {
        let Some(record) = reader.next()? else { break };
        has_state |= record.kind == Kind::State;
        if record.kind != Kind::Confirmed {
            copy.push(&record)?;
        }
    }
    if !has_state || reader.is_confirmed_beyond(length)? {
        return Err(reader.damaged());
    }
    copy.finish().map(drop)
}
