//! Salvaging the runs, and what a damaged run still proves.
//!
//! An access that replaces a record leaves two traces in the run that covers it: its own record,
//! which the header of its bucket lists, and a marker in the header of the old record's bucket.
//! Where either trace is provably missing, the run holds no such access.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use veilram_error::Result;

use super::run::{Run, Slice, fingerprint, read_headers};
use crate::layout::{Evidence, SalvageSink, Standing};
use crate::numbers::QueryNumber;
use crate::record::BlockKey;
use crate::server::unless_damaged;

/// What is known of one run beside its intact records.
struct RunEvidence {
    run: Arc<Run>,
    /// The buckets that have lost a slot, or are not built yet.
    incomplete: HashSet<u64>,
    /// The buckets whose headers were read.
    with_header: HashSet<u64>,
    /// The keys that the headers of the incomplete buckets list.
    fingerprints: HashSet<u128>,
    /// Whether an incomplete bucket has lost its header too, so that it may have held any key.
    has_unlisted: bool,
    markers: HashSet<QueryNumber>,
}

/// Takes every intact record. Returns the evidence of all runs, or of none if none is damaged.
pub(super) fn read(
    mut runs: Vec<Arc<Run>>,
    are_logs_whole: bool,
    sink: &mut SalvageSink<'_>,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Vec<Box<dyn Evidence>>> {
    runs.sort_by_key(|run| std::cmp::Reverse(run.spec.periods.end));
    let total = runs.iter().map(|run| run.buckets_done() * run.spec.bucket_size()).sum();
    let mut all: Vec<_> = runs.into_iter().map(RunEvidence::new).collect();
    let mut done = 0;
    let mut buffer = Vec::new();
    let mut is_damaged = false;
    for evidence in &mut all {
        for bucket in 0..evidence.run.buckets_done() {
            if !evidence.take_bucket(bucket, sink, &mut buffer)? {
                evidence.incomplete.insert(bucket);
                is_damaged = true;
            }
            done += evidence.run.spec.bucket_size();
            progress(done, total);
        }
    }
    // Damage to the logs may be made good by a run that was built from them.
    if !is_damaged && are_logs_whole {
        return Ok(Vec::new());
    }
    all.iter_mut().try_for_each(RunEvidence::read_headers)?;
    Ok(all.into_iter().map(|evidence| Box::new(evidence) as _).collect())
}

impl RunEvidence {
    fn new(run: Arc<Run>) -> Self {
        Self {
            incomplete: (run.buckets_done()..run.spec.buckets()).collect(),
            with_header: HashSet::new(),
            fingerprints: HashSet::new(),
            has_unlisted: false,
            markers: HashSet::new(),
            run,
        }
    }

    /// Returns whether every slot was intact.
    fn take_bucket(
        &self,
        bucket: u64,
        sink: &mut SalvageSink<'_>,
        buffer: &mut Vec<u8>,
    ) -> Result<bool> {
        let mut is_intact = true;
        for segment in 0..self.run.spec.bucket_segments {
            let slots = unless_damaged(self.run.read_segment(bucket, segment, buffer))?;
            is_intact &= slots.is_some();
            for slot in slots.into_iter().flatten() {
                match slot {
                    Ok(record) => sink(record, Standing::safe_until(self.queries().end))?,
                    Err(_) => is_intact = false,
                }
            }
        }
        Ok(is_intact)
    }

    fn read_headers(&mut self) -> Result<()> {
        // A run that has lost no record proves all that it can without them.
        if self.incomplete.is_empty() {
            return Ok(());
        }
        for bucket in 0..self.run.buckets_done() {
            unless_damaged(read_headers([(&*self.run, bucket)], |header| {
                self.with_header.insert(bucket);
                self.markers.extend(header.markers);
                if self.incomplete.contains(&bucket) {
                    self.fingerprints.extend(header.entries.into_iter().map(fingerprint));
                }
            }))?;
        }
        self.has_unlisted = !self.incomplete.is_subset(&self.with_header);
        Ok(())
    }
}

impl Evidence for RunEvidence {
    fn queries(&self) -> Range<QueryNumber> {
        self.run.spec.queries()
    }

    fn shows_untouched(&self, key: BlockKey, version: Option<QueryNumber>) -> bool {
        let lacks_key = !self.has_unlisted && !self.fingerprints.contains(&fingerprint(key));
        let Some(version) = version else { return lacks_key };
        // Within a run, a marker cancels its record and both go, and a base drops tombstones too.
        if version >= self.queries().start {
            return false;
        }
        let bucket = Slice::of(self.run.epoch.label(version), self.run.spec.bucket_bits);
        lacks_key || (self.with_header.contains(&bucket) && !self.markers.contains(&version))
    }
}
