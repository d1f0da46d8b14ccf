//! One step of a merge: the records of one slice of labels, from every input.
//!
//! The paper sorts obliviously here. We need not: a record's label is drawn afresh at each
//! access, is revealed at most once (by the probe that replaces the record), and decides its
//! bucket in every run that it passes through. So a merge reads whole buckets and writes whole
//! buckets, all padded, and the storage learns nothing, even while the inputs are probed.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use veilram_error::{Error, Result};

use super::period::PeriodResults;
use super::run::{Contents, Run, Slice, read_headers, record_room};
use crate::context::Epoch;
use crate::layout::{Sink, Step, StepId, WorkerPool, Workspace, sized};
use crate::numbers::QueryNumber;
use crate::record::Record;

/// One step of building a run.
pub(super) struct MergeStep {
    pub run: Arc<Run>,
    pub number: u64,
    pub inputs: Inputs,
}

impl Step for MergeStep {
    fn id(&self) -> StepId {
        StepId { run: self.run.name, number: self.number }
    }

    /// The first steps each write one slice of the run's labels. Any later ones build its filter.
    fn perform(
        self: Box<Self>,
        Workspace { arena, workers }: &mut Workspace,
        sink: &dyn Sink,
    ) -> Result<()> {
        let run = &self.run;
        if let Some(step) = self.number.checked_sub(run.job.data_steps) {
            return run.build_filter(step, sink);
        }
        let slice = Slice { bits: run.spec.step_bits, index: self.number };
        let contents = self.inputs.gather(slice, arena, workers, sink)?;
        run.write_slice(slice, contents, workers, sink)?;
        if run.job.holds_index && self.number + 1 == run.job.data_steps {
            // The index is loaded now, so that no query has to wait for it.
            run.index()?;
        }
        Ok(())
    }
}

/// What is merged.
pub(super) struct Inputs {
    pub epoch: Arc<Epoch>,
    pub runs: Vec<Arc<Run>>,
    pub logs: Vec<Arc<PeriodResults>>,
    /// The public bound on the records that survive.
    pub payload: u64,
    /// The oldest version among the inputs, or `None` if they are all that there is. Only then can
    /// tombstones go, since no older record is left for them to hide.
    pub first_version: Option<QueryNumber>,
}

/// The markers of one slice. A marker is the version of a record that a later query has replaced.
/// It is stored under that record's label, so the two meet in the same step.
struct Markers {
    /// The records with these versions are dropped.
    replaced: HashSet<QueryNumber>,
    /// These name records in runs that are older than the inputs, so the output keeps them. Each
    /// is a label and a version.
    passed_on: Vec<(u64, QueryNumber)>,
}

impl Inputs {
    /// Reads the buckets under `slice` from every input. Returns the records that no marker
    /// cancels, which are copied into `arena`, and the markers for older runs.
    pub fn gather<'a>(
        &'a self,
        slice: Slice,
        arena: &'a mut Vec<u8>,
        workers: &WorkerPool,
        sink: &dyn Sink,
    ) -> Result<Contents<'a>> {
        // Reading the markers is task 0, so that over a network it shares its round trip with the
        // segments. Each later task reads one segment, and then waits for the markers.
        let markers: OnceLock<Result<Markers>> = OnceLock::new();
        let wait_for_markers =
            || markers.get_or_init(|| self.markers(slice)).as_ref().map_err(Error::clone);
        let label_if_kept = |record: Record<'_>, Markers { replaced, .. }: &Markers| {
            let label = self.epoch.label(record.version());
            // A bucket of an input may be wider than the slice, so each label is checked.
            let needed = self.first_version.is_some() || record.value().is_some();
            (needed && slice.contains(label) && !replaced.contains(&record.version()))
                .then_some(label)
        };

        let mut segments = Vec::new();
        for run in &self.runs {
            for bucket in slice.buckets(&run.spec) {
                segments
                    .extend((0..run.spec.bucket_segments).map(|segment| (run, bucket, segment)));
            }
        }
        let size = self.epoch.geometry.record_size();
        let room = if segments.is_empty() { 0 } else { record_room(self.payload, slice.bits) };
        let free = Mutex::new(sized(arena, room as usize * size).chunks_exact_mut(size));
        let kept = workers.run(1 + segments.len() as u64, |task, buffer| {
            let mut kept = Vec::new();
            let Some(&(run, bucket, segment)) =
                task.checked_sub(1).map(|at| &segments[at as usize])
            else {
                return wait_for_markers().map(|_| kept);
            };
            let records = run.read_segment(bucket, segment, buffer)?;
            let markers = wait_for_markers()?;
            for record in records {
                let record = record?;
                let Some(label) = label_if_kept(record, markers) else { continue };
                let copy = free.lock().next().ok_or_else(|| Error::other("a merge overflowed"))?;
                copy.copy_from_slice(record.bytes());
                kept.extend(Record::parse(copy).map(|copy| (label, copy)));
            }
            sink.note_read(run.spec.segment_size(segment));
            Ok(kept)
        })?;

        let markers = wait_for_markers()?;
        let logged = self.logs.iter().flat_map(|log| log.records());
        let logged = logged.filter_map(|record| Some((label_if_kept(record, markers)?, record)));
        let records = kept.into_iter().flatten().chain(logged).collect();
        Ok(Contents { records, markers: markers.passed_on.clone() })
    }

    fn markers(&self, slice: Slice) -> Result<Markers> {
        let mut versions: Vec<_> = self.logs.iter().flat_map(|log| log.markers()).collect();
        let buckets = (self.runs.iter())
            .flat_map(|run| slice.buckets(&run.spec).map(move |bucket| (&**run, bucket)));
        read_headers(buckets, |header| versions.extend(header.markers))?;
        let labelled = versions.into_iter().map(|version| (self.epoch.label(version), version));
        let mut passed_on: Vec<_> = labelled.filter(|&(label, _)| slice.contains(label)).collect();
        let replaced = passed_on.iter().map(|&(_, version)| version).collect();
        passed_on.retain(|&(_, version)| self.first_version.is_some_and(|first| version < first));
        Ok(Markers { replaced, passed_on })
    }
}
