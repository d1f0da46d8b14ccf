//! The held index: every header of a run, downloaded once and searched in memory.

use veilram_error::Result;

use super::Run;
use super::header::{Entry, entry, read_headers};
use crate::record::BlockKey;

pub(crate) struct Index(Vec<Entry>);

impl Index {
    pub(super) fn load(run: &Run) -> Result<Self> {
        let mut entries = Vec::with_capacity(run.spec.payload as usize);
        let buckets = (0..run.spec.buckets()).map(|bucket| (run, bucket));
        read_headers(buckets, |header| entries.extend(header.entries))?;
        entries.sort_unstable();
        Ok(Self(entries))
    }

    pub(super) fn find(&self, key: BlockKey) -> Option<u32> {
        let at = self.0.partition_point(|&other| other < entry(key, 0));
        self.0.get(at).filter(|&&found| found >> 32 == key >> 32).map(|&found| found as u32)
    }
}
