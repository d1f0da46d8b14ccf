//! The results of one period, held in memory until a run covers them.

use std::collections::HashMap;

use super::Link;
use crate::geometry::Geometry;
use crate::record::{BlockKey, Record, word};

/// A result starts with the version that it replaces plus one, or zero, padded to keep alignment.
pub(crate) const MARKER_SIZE: usize = 16;

/// The size of one query's result.
pub(super) fn result_size(geometry: Geometry) -> usize {
    MARKER_SIZE + geometry.record_size()
}

/// The records in a batch's results. A key that comes twice in a batch has one.
pub(crate) fn records(geometry: Geometry, results: &[u8]) -> impl Iterator<Item = Record<'_>> {
    let results = results.chunks_exact(result_size(geometry));
    results.filter_map(|result| Record::parse(&result[MARKER_SIZE..]))
}

pub(crate) struct PeriodLog {
    pub period: u64,
    /// The chain as it stood before this period.
    pub start: Link,
    result_size: usize,
    results: Vec<u8>,
    /// Where the newest result for each key starts.
    newest: HashMap<BlockKey, usize>,
}

impl PeriodLog {
    pub fn new(geometry: Geometry, period: u64, start: Link) -> Self {
        let result_size = result_size(geometry);
        let results = Vec::with_capacity(geometry.period as usize * result_size);
        Self { period, start, result_size, results, newest: HashMap::new() }
    }

    pub fn add(&mut self, results: &[u8]) {
        for result in results.chunks_exact(self.result_size) {
            // A key that comes twice in a batch has one record.
            if let Some(record) = Record::parse(&result[MARKER_SIZE..]) {
                self.newest.insert(record.key(), self.results.len());
                self.results.extend_from_slice(result);
            }
        }
    }

    pub fn get(&self, key: BlockKey) -> Option<Record<'_>> {
        let start = *self.newest.get(&key)?;
        Record::parse(&self.results[start + MARKER_SIZE..start + self.result_size])
    }

    /// Every record, even those that a later one replaces.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        let results = self.results.chunks_exact(self.result_size);
        results.filter_map(|result| Record::parse(&result[MARKER_SIZE..]))
    }

    pub fn markers(&self) -> impl Iterator<Item = u64> {
        let results = self.results.chunks_exact(self.result_size);
        results.filter_map(|result| word(result, 0).checked_sub(1))
    }
}
