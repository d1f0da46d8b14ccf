//! Finding out what a folder's files of shares hold.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use veilram_error::Result;
use veilram_system::files::{cannot, sync_parent};

use super::files::{StateLocation, open_all};
use crate::format::{RecordKind, StateId, Step, TableHeader, TableId, TableSize};

/// A state that one of the files holds.
struct FoundState {
    id: StateId,
    /// The index of its file in the inventory.
    file: usize,
    /// The offset at which its last record ends.
    end: u64,
}

/// The states from which a server can continue.
#[derive(Default)]
pub(crate) struct Inventory {
    pub table: Option<TableId>,
    /// The states from the last confirmed one on, oldest first.
    states: Vec<FoundState>,
    /// Each file's path, and the step of its snapshot.
    files: Vec<(PathBuf, Step)>,
    /// The last step that all three servers are known to have held.
    pub confirmed: Step,
    /// Whether there is any sign that something was ever stored.
    pub has_history: bool,
}

impl Inventory {
    /// Reads all files of shares. It syncs them first, because the process that wrote them may have
    /// been killed before it did, and the other servers will rely on what is found.
    pub fn take(folder: &Path, me: usize) -> Result<Self> {
        let mut inventory = Self::default();
        for (first_step, mut reader) in open_all(folder, me)? {
            let path = reader.path.clone();
            let synced = File::open(&path).and_then(|file| file.sync_all());
            synced.and_then(|()| sync_parent(&path)).map_err(cannot("write", &path))?;
            let mut last = None;
            let file = inventory.files.len();
            while let Some(record) = reader.next()? {
                if let Some(header) = TableHeader::read(&record) {
                    inventory.table = Some(header.id);
                } else if let Some(state) = record.read_as::<StateId>(RecordKind::State) {
                    inventory.states.push(FoundState { id: state, file, end: reader.offset });
                    last = Some(state.step);
                } else if let (RecordKind::Confirmed, Some(step)) = (record.kind, last) {
                    inventory.confirmed = inventory.confirmed.max(step);
                    inventory.states.retain(|state| state.id.step >= step);
                }
            }
            inventory.has_history |= first_step > Step::FIRST || last != Some(Step::FIRST);
            inventory.files.push((path, first_step));
        }
        Ok(inventory)
    }

    /// Lists the states to offer to the other servers, in the order in which they matter should the
    /// list be cut short: each file's first state, which every backup of that file has, and then
    /// all states from the latest back.
    pub fn offered_states(&self) -> impl Iterator<Item = StateId> {
        let firsts = self.states.chunk_by(|a, b| a.file == b.file).map(|file| &file[0]);
        firsts.chain(self.states.iter().rev()).map(|state| state.id)
    }

    pub fn locate(&self, wanted: StateId) -> Option<StateLocation> {
        let &FoundState { file, end, .. } = self.states.iter().find(|state| state.id == wanted)?;
        let (path, first_step) = self.files[file].clone();
        Some(StateLocation { path, first_step, end })
    }
}

/// A server's latest snapshot.
pub struct SnapshotSummary {
    /// The table's size when the snapshot was taken.
    pub size: TableSize,
    /// The step at which it was taken.
    pub snapshot: u64,
    /// The length of its file, which includes the batches since.
    pub bytes: u64,
}

pub(crate) fn summary(folder: &Path, me: usize) -> Result<Option<SnapshotSummary>> {
    let Some((Step(snapshot), mut reader)) = open_all(folder, me)?.pop() else { return Ok(None) };
    let header = reader.next()?.and_then(|record| TableHeader::read(&record));
    let bytes = fs::metadata(&reader.path).map_or(0, |file| file.len());
    Ok(Some(SnapshotSummary {
        size: header.ok_or_else(|| reader.damaged())?.size(),
        snapshot,
        bytes,
    }))
}
