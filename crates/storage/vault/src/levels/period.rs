//! The results of one period, held in memory until a run covers them.

use std::collections::HashMap;

use crate::geometry::Geometry;
use crate::numbers::{Period, QueryNumber};
use crate::record::{self, BlockKey, MARKER_SIZE, Record, word};

pub(super) struct PeriodResults {
    pub period: Period,
    result_size: usize,
    results: Vec<u8>,
    /// Where the newest result for each key starts.
    newest: HashMap<BlockKey, usize>,
}

impl PeriodResults {
    pub fn new(geometry: Geometry, period: Period) -> Self {
        let result_size = geometry.result_size();
        let results = Vec::with_capacity(geometry.period_length as usize * result_size);
        Self { period, result_size, results, newest: HashMap::new() }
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

    /// Yields every record, even those that a later one replaces.
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        record::in_results(&self.results, self.result_size)
    }

    /// Yields the versions that these results have replaced.
    pub fn markers(&self) -> impl Iterator<Item = QueryNumber> {
        let results = self.results.chunks_exact(self.result_size);
        results.filter_map(|result| word(result, 0).checked_sub(1).map(QueryNumber))
    }
}
