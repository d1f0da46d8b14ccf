//! Taking a snapshot beside the requests, which also stands in for the rebuild of the bottom level.
//!
//! A thread with an engine of its own drains a frozen copy of the memory, writes its rows to a new file, builds a
//! new memory of them, and replays the batches that were served meanwhile. The session switches over once all
//! three servers have caught up. Until then the new file has no name and no state, so a crash loses nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use parking_lot::Mutex;
use veilram_error::{Error, Result};
use veilram_memory::giga::records::{Frozen, Records, export};
use veilram_rep3::{Rep3, Replicated};

use super::recent::RecentRequests;
use crate::folder::ServerFolder;
use crate::format::{MAX_WORDS, Record, RecordKind, TableHeader};
use crate::service::{Part, Service, Work};
use crate::shares::SnapshotWriter;

/// The thread has caught up once it finds at most so many operations to replay.
const FEW_OPERATIONS: usize = 512;

/// The records of each batch since the freeze that the new memory lacks.
type Backlog = Mutex<VecDeque<Vec<Record>>>;

/// A snapshot that is being taken. Dropping it stops the thread.
pub(super) struct Renewal {
    backlog: Arc<Backlog>,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<Result<Renewed>>>,
}

pub(super) struct Renewed {
    pub engine: Rep3,
    pub header: TableHeader,
    pub records: Records,
    /// The new file, which lacks only its state.
    pub draft: SnapshotWriter,
}

impl Renewal {
    /// Starts the thread, which also answers the `exports`.
    pub fn start(
        service: Arc<Service>,
        mut engine: Rep3,
        header: TableHeader,
        (frozen, recent): (Frozen, &RecentRequests),
        exports: Vec<Part>,
    ) -> Result<Self> {
        let (backlog, stop) = (Arc::<Backlog>::default(), Arc::<AtomicBool>::default());
        engine.net().stop_on(stop.clone());
        let (outcomes, waiting) = (outcomes(recent), backlog.clone());
        let work = move || {
            let prepare = |engine: &mut Rep3| {
                let rows = frozen.drain(engine)?;
                answer_exports(&service, engine, header, &rows, exports);
                let draft =
                    engine.net().while_busy(|| draft(&service.folder, header, &rows, outcomes))?;
                Ok((draft, build(engine, header, rows)?))
            };
            let (draft, records) =
                prepare(&mut engine).map_err(|error| engine.net().fail(error))?;
            let mut renewed = Renewed { engine, header, records, draft };
            while renewed.catch_up(&waiting)? > FEW_OPERATIONS {}
            Ok(renewed)
        };
        let thread = std::thread::Builder::new().spawn(work);
        Ok(Self {
            backlog,
            stop,
            thread: Some(thread.map_err(|cause| Error::io("cannot start a thread", cause))?),
        })
    }

    /// Takes note of a batch's changes and outcomes.
    pub fn follow(&self, batch: Vec<Record>) {
        self.backlog.lock().push_back(batch);
    }

    pub fn is_ready(&self) -> bool {
        self.thread.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Waits for the thread, and replays the last batches. All three servers call it between the same two batches.
    pub fn finish(mut self) -> Result<Renewed> {
        let thread = self.thread.take().expect("only this takes the thread");
        let mut renewed = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        renewed.catch_up(&self.backlog).map(|_| renewed)
    }
}

impl Drop for Renewal {
    /// The thread has to be gone before the next session drafts a file under the same name.
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.stop.store(true, Ordering::Relaxed);
            drop(thread.join());
        }
    }
}

impl Renewed {
    /// Takes in the batches that all three servers have served by now, and returns their number of operations.
    fn catch_up(&mut self, backlog: &Backlog) -> Result<usize> {
        let mut replay = || {
            let own = backlog.lock().len() as u64;
            let common = self.engine.net().gather(&[own])?.concat().into_iter().fold(own, u64::min);
            let batches: Vec<_> = backlog.lock().drain(..common as usize).collect();
            let mut changes = Replicated::default();
            self.engine.net().while_busy(|| {
                batches.iter().flatten().try_for_each(|record| self.draft.push(record))
            })?;
            batches
                .iter()
                .flatten()
                .filter(|record| record.kind == RecordKind::Changes)
                .for_each(|record| changes.append(&record.shares));
            self.records.replay(&mut self.engine, &changes)?;
            self.engine
                .net()
                .flush()
                .map(|()| changes.words() / self.header.size().shape().stride())
        };
        replay().map_err(|error| self.engine.net().fail(error))
    }
}

fn answer_exports(
    service: &Service,
    engine: &mut Rep3,
    header: TableHeader,
    rows: &Replicated,
    parts: Vec<Part>,
) {
    if parts.is_empty() {
        return;
    }
    let shape = header.size().shape();
    let name = |part: &Part| match part.work {
        Work::Export(attempt) => Some((part.caller.name.clone(), attempt)),
        _ => None,
    };
    service.exports.offer(parts.iter().filter_map(name).collect(), export(engine, shape, rows));
    let count = (rows.words() / shape.stride()) as u64;
    parts.into_iter().for_each(|part| part.answer(Ok(count.to_le_bytes().into())));
}

/// Returns the records with which a snapshot keeps the recent requests.
pub(super) fn outcomes(recent: &RecentRequests) -> impl Iterator<Item = Record> + Send + use<> {
    std::iter::once(recent.origin()).chain(recent.records(0))
}

/// Writes all of a snapshot but its state.
pub(super) fn draft(
    folder: &ServerFolder,
    header: TableHeader,
    rows: &Replicated,
    mut outcomes: impl Iterator<Item = Record>,
) -> Result<SnapshotWriter> {
    let stride = header.size().shape().stride();
    let chunk = MAX_WORDS / 8 / stride * stride;
    let mut draft = SnapshotWriter::start(&folder.path, folder.me)?;
    draft.push(&Record::public(RecordKind::Begin, header))?;
    for first in (0..rows.words()).step_by(chunk) {
        draft.push(&Record::secret(
            RecordKind::Rows,
            rows.slice(first..rows.words().min(first + chunk)),
        ))?;
    }
    outcomes.try_for_each(|record| draft.push(&record)).map(|()| draft)
}

/// Builds a memory of these rows, under fresh keys.
pub(super) fn build(engine: &mut Rep3, header: TableHeader, rows: Replicated) -> Result<Records> {
    let shape = header.size().shape();
    let plan = shape.plan(engine.net().link());
    let records = Records::open(engine, shape, plan, rows)?;
    engine.net().flush().map(|()| records)
}
