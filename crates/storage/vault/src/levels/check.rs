//! Verifying every stored byte of the runs.

use std::sync::Arc;

use veilram_error::Result;

use super::run::{Run, read_headers};
use crate::context::Context;
use crate::layout::{ReadOnly, StoredLayout, WorkerPool};
use crate::server::check_size;

pub(super) fn stored_bytes(run: &Run) -> u64 {
    let filter = if run.needs_cells() { 0 } else { run.job.filter.stored_bytes() };
    run.buckets_done() * run.spec.bucket_size() + filter
}

/// See [`Inspect::check`](crate::layout::Inspect::check).
pub(super) fn check_runs(
    context: &Context,
    runs: &[Arc<Run>],
    later: &dyn Fn() -> Result<Option<StoredLayout>>,
    progress: &mut dyn FnMut(u64),
) -> Result<()> {
    let workers = WorkerPool::new(context);
    for run in runs {
        if let Err(error) = check_run(run, &workers, progress)
            && !later()?.is_some_and(|later| has_changed(run, &later))
        {
            return Err(error);
        }
    }
    Ok(())
}

/// Whether other instances have since merged the run away, or finished its filter.
fn has_changed(run: &Run, later: &StoredLayout) -> bool {
    let StoredLayout::Levels(later) = later else { return true };
    let is_whole = |steps| steps == run.job.data_steps + run.job.filter.steps();
    let same = later.runs.iter().find(|stored| stored.name == run.name);
    same.is_none_or(|stored| is_whole(stored.steps_done) && run.needs_cells())
}

fn check_run(run: &Run, workers: &WorkerPool, progress: &mut dyn FnMut(u64)) -> Result<()> {
    for bucket in 0..run.buckets_done() {
        check_bucket(run, bucket, workers)?;
        progress(run.spec.bucket_size());
    }
    let server = &*run.epoch.context.server;
    for step in 0..run.steps_done().saturating_sub(run.job.data_steps) {
        let objects = run.verify_filter(step, &ReadOnly)?;
        objects.into_iter().try_for_each(|(object, size)| check_size(server, object, size))?;
    }
    Ok(())
}

fn check_bucket(run: &Run, bucket: u64, workers: &WorkerPool) -> Result<()> {
    read_headers([(run, bucket)], drop)?;
    workers.run(run.spec.bucket_segments, |segment, buffer| {
        let server = &*run.epoch.context.server;
        check_size(server, run.segment(bucket, segment), run.spec.segment_size(segment))?;
        run.read_segment(bucket, segment, buffer)?.try_for_each(|record| record.map(drop))
    })?;
    Ok(())
}
