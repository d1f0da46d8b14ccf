//! Looking at a vault without accessing it: `info` and `check`. Neither writes to the storage,
//! and both read in an order that the content has no part in.

use std::sync::Arc;

use veilram_error::{Error, ErrorKind, Result};

use crate::context::{Context, Epoch};
use crate::history::{Head, KnownHeads};
use crate::lanes::{Lanes, ReadOnly};
use crate::log::{Kind, Notice, Walk};
use crate::manifest::{Manifest, decode};
use crate::record::BlockKey;
use crate::root::{Root, Stored};
use crate::run::{Run, read_headers};
use crate::server::Object;
use crate::vault::Vault;

const ATTEMPTS: usize = 32;

/// Reads the vault from its root on. Beside other instances, what the root names may be deleted
/// meanwhile, so a failure counts only if the root is still the same.
pub(crate) fn from_the_root<T>(
    context: &Context,
    mut read: impl FnMut(&KnownHeads, Arc<Stored>) -> Result<T>,
) -> Result<T> {
    for _ in 0..ATTEMPTS {
        let (known, stored) = (KnownHeads::recall(context)?, Arc::new(Root::read(context)?));
        let generation = stored.manifest.generation;
        match read(&known, stored) {
            Err(error)
                if error.kind() == ErrorKind::Tampered
                    && context.is_shared()
                    && Root::read(context)?.manifest.generation > generation => {}
            outcome => return outcome,
        }
    }
    Err(Error::new(
        ErrorKind::Unreachable,
        "the other instances change the vault faster than this one can read it; try again",
    ))
}

/// The state of a vault.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Info {
    /// The most bytes in one block.
    pub block_size: u64,
    /// The most blocks.
    pub capacity_blocks: u64,
    /// The blocks in use.
    pub used_blocks: u64,
    /// The bytes that the vault takes on its storage.
    pub stored_bytes: u64,
    /// The most blocks in one atomic update.
    pub max_update_blocks: u64,
    /// The end of its history, to compare between machines.
    pub head: Head,
}

/// A verified view of the manifest and the logs.
pub(crate) struct Survey {
    pub manifest: Manifest,
    pub runs: Vec<Arc<Run>>,
    pub walk: Walk,
    pub root_size: u64,
    pub next_query: u64,
    epoch: Arc<Epoch>,
}

impl Survey {
    pub fn take(context: &Arc<Context>) -> Result<Self> {
        from_the_root(context, |known, stored| {
            let mut manifest = stored.manifest.clone();
            let (epoch, runs) = manifest.open_runs(context);
            let (mut next_query, timeline) = (manifest.timeline.clock, &mut manifest.timeline);
            let walk = Walk::through(&epoch, &stored.manifest, Some(known), |entry| {
                match entry.kind {
                    Kind::Registration { first } => {
                        let count = entry.payload.len() / size_of::<BlockKey>();
                        next_query = next_query.max(first + count as u64);
                    }
                    Kind::Notice { .. } => {
                        if let Notice::Grow(blocks) = decode(entry.payload)? {
                            timeline.capacity = timeline.capacity.max(blocks);
                        }
                    }
                    Kind::Result { .. } => {}
                }
                Ok(())
            })?;
            let root_size = stored.bytes.len() as u64;
            Ok(Self { manifest, runs, walk, root_size, next_query, epoch })
        })
    }

    fn info(&self) -> Info {
        // Worth a try, but looking must work on a full or read-only disk too.
        let _ = self.walk.settle(&self.epoch);
        let logs: u64 = self.walk.logs.iter().map(|log| log.size).sum();
        let timeline = &self.manifest.timeline;
        Info {
            block_size: timeline.geometry.block_size,
            capacity_blocks: timeline.capacity,
            used_blocks: self.walk.link.live_blocks,
            stored_bytes: self.root_size
                + logs
                + self.runs.iter().map(|run| stored(run)).sum::<u64>(),
            max_update_blocks: timeline.geometry.longest_update(self.epoch.context.is_shared()),
            head: self.walk.head,
        }
    }
}

fn stored(run: &Run) -> u64 {
    let filter = if run.needs_cells() { 0 } else { run.job.filter.stored_bytes() };
    run.buckets_done() * run.spec.bucket_size() + filter
}

impl Vault {
    /// Verifies the manifest and the logs, and describes the vault.
    pub fn info(&self) -> Result<Info> {
        self.at_rest(|context| Ok(Survey::take(context)?.info()))
    }

    /// Verifies every byte that the vault needs. `progress` hears the bytes done and in all.
    pub fn check(&self, progress: &mut dyn FnMut(u64, u64)) -> Result<Info> {
        self.at_rest(|context| {
            let survey = Survey::take(context)?;
            // No turn has number zero, so this reads every page.
            survey.walk.history.writer_of(context, 0)?;
            let (info, mut done) = (survey.info(), 0);
            let mut lanes = Lanes::new(context);
            for run in &survey.runs {
                let checked = check_run(run, &mut lanes, &mut |bytes| {
                    done += bytes;
                    progress(done, info.stored_bytes);
                });
                if checked.is_err() && context.is_shared() && has_changed(run, &survey.manifest)? {
                    continue;
                }
                checked?;
            }
            Ok(info)
        })
    }
}

/// Whether other instances have since merged the run away, or finished its filter.
fn has_changed(run: &Run, before: &Manifest) -> Result<bool> {
    let context = &run.epoch.context;
    let Manifest { generation, sequence, history, runs: now, .. } = Root::read(context)?.manifest;
    if generation <= before.generation
        || sequence < before.sequence
        || history.writer_of(context, before.sequence)? != before.head().writer
    {
        return Ok(false);
    }
    let is_whole = |steps| steps == run.job.data_steps + run.job.filter.steps();
    let same = now.iter().find(|stored| stored.name == run.name);
    Ok(same.is_none_or(|stored| is_whole(stored.steps_done) && run.needs_cells()))
}

fn check_run(run: &Run, lanes: &mut Lanes, progress: &mut dyn FnMut(u64)) -> Result<()> {
    for bucket in 0..run.buckets_done() {
        check_bucket(run, bucket, lanes)?;
        progress(run.spec.bucket_size());
    }
    for step in 0..run.steps_done().saturating_sub(run.job.data_steps) {
        let objects = run.verify_filter(step, &ReadOnly)?;
        objects.into_iter().try_for_each(|(object, size)| check_size(run, object, size))?;
    }
    Ok(())
}

fn check_bucket(run: &Run, bucket: u64, lanes: &mut Lanes) -> Result<()> {
    read_headers([(run, bucket)], drop)?;
    lanes.run(run.spec.bucket_segments, |segment, buffer| {
        check_size(run, run.segment(bucket, segment), run.spec.segment_size(segment))?;
        run.read_segment(bucket, segment, buffer)?.try_for_each(|record| record.map(drop))
    })?;
    Ok(())
}

fn check_size(run: &Run, object: Object, expected: u64) -> Result<()> {
    match run.epoch.context.server.size(object)? {
        size if size == expected => Ok(()),
        size => Err(Error::tampered(format!(
            "the vault's storage was altered: {object} has {size} bytes in place of {expected}"
        ))),
    }
}
