//! A registered batch, from its probes to its results.

use std::collections::HashMap;
use std::ops::Range;

use veilram_error::Result;

use crate::batch::{Batch, Changes, renew};
use crate::geometry::Geometry;
use crate::history::DurableHead;
use crate::layout::{Layout, Lookup, Probes};
use crate::log::{LogState, PendingBatch};
use crate::record::{BlockKey, MARKER_SIZE};

pub(super) struct Query {
    pub batch: PendingBatch,
    pub geometry: Geometry,
    /// For each position in the batch, the first position with the same key.
    origins: Vec<usize>,
    probes: Box<dyn Probes>,
}

impl Query {
    /// The plan follows from the log alone, so whoever finishes the batch makes the same probes.
    pub fn plan(
        batch: &PendingBatch,
        geometry: Geometry,
        log: &LogState,
        layout: &dyn Layout,
    ) -> Self {
        let earlier = log.pending().iter().take_while(|other| other.first < batch.first);
        let mut under_way = HashMap::new();
        for other in earlier {
            // A key that comes twice in a batch has the record of its first query.
            let queries = other.keys.iter().enumerate().rev();
            under_way.extend(queries.map(|(position, &key)| (key, other.first + position as u64)));
        }
        let mut first_positions = HashMap::with_capacity(batch.keys.len());
        let (origins, repeats): (_, Vec<_>) = (batch.keys.iter().enumerate())
            .map(|(position, &key)| {
                let origin = *first_positions.entry(key).or_insert(position);
                let in_batch = (origin != position).then_some(batch.first + origin as u64);
                (origin, in_batch.or_else(|| under_way.get(&key).copied()))
            })
            .unzip();
        let lookup = Lookup { first: batch.first, keys: &batch.keys, repeats: &repeats };
        Self {
            batch: batch.clone(),
            geometry,
            origins,
            probes: layout.plan_probes(log.position(), lookup),
        }
    }

    /// Returns a zeroed result for each position.
    pub fn empty_results(&self) -> Vec<u8> {
        vec![0; self.origins.len() * self.geometry.result_size()]
    }

    /// Probes the storage, and puts each record that it finds in its place among `results`.
    pub fn probe(&self, head: DurableHead, results: &mut [u8]) -> Result<()> {
        assert!(
            head.covers(self.batch.registration),
            "a registration is durable before its probes"
        );
        self.probes.fetch(&mut |position, record| {
            results[self.record_at(position)].copy_from_slice(record.bytes());
        })
    }

    /// Shows the records that were found to the caller.
    pub fn view<'a, 'v>(&'a self, results: &'a [u8]) -> Batch<'a, 'v> {
        Batch::new(self.geometry, results, &self.origins)
    }

    /// Turns the records that were found into this batch's own, with the caller's changes if any.
    pub fn renew(&self, results: &mut [u8], changes: &Changes<'_>) {
        let size = self.geometry.result_size();
        for (position, key) in self.distinct_keys() {
            let change = changes.get(position).and_then(Option::as_ref).map(Option::as_deref);
            let version = self.batch.first + position as u64;
            renew(&mut results[position * size..][..size], key, version, change);
        }
    }

    /// Returns where the record of a position lies among the results.
    pub fn record_at(&self, position: usize) -> Range<usize> {
        let size = self.geometry.result_size();
        position * size + MARKER_SIZE..(position + 1) * size
    }

    /// Yields each key with its first position.
    pub fn distinct_keys(&self) -> impl Iterator<Item = (usize, BlockKey)> {
        let keys = self.batch.keys.iter().copied().enumerate();
        keys.filter(|&(position, _)| self.origins[position] == position)
    }
}
