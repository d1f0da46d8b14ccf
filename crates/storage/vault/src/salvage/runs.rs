//! Salvaging the runs, and what a damaged run still proves.
//!
//! An access that replaces a record leaves two traces in the run that covers it: its own record,
//! which the header of its bucket lists, and a marker in the header of the old record's bucket.
//! Where either trace is provably missing, the run holds no such access.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use veilram_error::Result;

use super::{Salvaged, unless_damaged};
use crate::record::BlockKey;
use crate::run::{Run, Slice, read_headers};

/// What is known of one run beside its intact records.
pub(super) struct RunEvidence {
    run: Arc<Run>,
    /// The numbers of the accesses that it covers.
    pub accesses: Range<u64>,
    /// The buckets that have lost a slot, or are not built yet.
    incomplete: HashSet<u64>,
    /// The buckets whose headers were read.
    with_header: HashSet<u64>,
    /// The keys that the headers of the incomplete buckets list.
    fingerprints: HashSet<u128>,
    /// Whether an incomplete bucket has lost its header too, so that it may have held any key.
    has_unlisted: bool,
    markers: HashSet<u64>,
}

/// The part of a key that a header's entry holds.
fn fingerprint(key_or_entry: u128) -> u128 {
    key_or_entry >> 32
}

/// Takes every intact record. Returns the evidence of all runs, or of none if none is damaged.
pub(super) fn read(
    mut runs: Vec<Arc<Run>>,
    found: &mut Salvaged,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Vec<RunEvidence>> {
    runs.sort_by_key(|run| std::cmp::Reverse(run.spec.periods.end));
    let total = runs.iter().map(|run| run.buckets_done() * run.spec.bucket_size()).sum();
    let mut all: Vec<_> = runs.into_iter().map(RunEvidence::new).collect();
    let (mut done, mut buffer, mut is_damaged) = (0, Vec::new(), false);
    for evidence in &mut all {
        for bucket in 0..evidence.run.buckets_done() {
            if !evidence.take_bucket(bucket, found, &mut buffer)? {
                evidence.incomplete.insert(bucket);
                is_damaged = true;
            }
            done += evidence.run.spec.bucket_size();
            progress(done, total);
        }
    }
    // Damage to the logs may be made good by a run that was built from them.
    if !is_damaged && found.log_gaps.is_empty() {
        return Ok(Vec::new());
    }
    all.iter_mut().try_for_each(RunEvidence::read_headers)?;
    Ok(all)
}

impl RunEvidence {
    fn new(run: Arc<Run>) -> Self {
        let (periods, period) = (&run.spec.periods, run.spec.geometry.period);
        Self {
            accesses: periods.start * period..periods.end * period,
            incomplete: (run.buckets_done()..run.spec.buckets()).collect(),
            with_header: HashSet::new(),
            fingerprints: HashSet::new(),
            has_unlisted: false,
            markers: HashSet::new(),
            run,
        }
    }

    /// Returns whether every slot was intact.
    fn take_bucket(&self, bucket: u64, found: &mut Salvaged, buffer: &mut Vec<u8>) -> Result<bool> {
        let mut is_intact = true;
        for segment in 0..self.run.spec.bucket_segments {
            let slots = unless_damaged(self.run.read_segment(bucket, segment, buffer))?;
            is_intact &= slots.is_some();
            for slot in slots.into_iter().flatten() {
                match slot {
                    Ok(record) => found.take(record, self.accesses.end)?,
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

    /// Whether the run is proved to hold no access that replaced the newest intact record of `key`.
    /// `version` is that record's, or `None` if no record of the key is intact.
    pub fn shows_untouched(&self, key: BlockKey, version: Option<u64>) -> bool {
        let lacks_key = !self.has_unlisted && !self.fingerprints.contains(&fingerprint(key));
        let Some(version) = version else { return lacks_key };
        // Within a run, a marker cancels its record and both go, and a base drops tombstones too.
        if version >= self.accesses.start {
            return false;
        }
        let bucket = Slice::of(self.run.epoch.label(version), self.run.spec.bucket_bits);
        lacks_key || (self.with_header.contains(&bucket) && !self.markers.contains(&version))
    }
}
