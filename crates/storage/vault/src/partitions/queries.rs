//! Following the log: what each registration probes, and where each result goes.
//!
//! A key gets its new version at its registration. So a later query knows the label that it has to probe
//! without waiting for any result.

use std::sync::Arc;

use super::index::Index;
use super::partition::Found;
use super::probes::{PartitionProbes, SlotProbe, Sought};
use super::run::Place;
use super::state::{Partitions, Pending};
use super::waiting::filler;
use crate::log::PendingBatch;
use crate::numbers::QueryNumber;
use crate::record::{BlockKey, MARKER_SIZE, Record};
use crate::sampler::Choice;

impl Partitions {
    pub(super) fn register_batch(&mut self, batch: &PendingBatch) {
        let answered_before = self.pending.front().map_or(batch.first, |oldest| oldest.first);
        // Before the manifest's tick the index is not whole yet, and the manifest has counted the dummies.
        let mut probes = (batch.first >= self.tick_start).then(|| PartitionProbes {
            epoch: self.epoch.clone(),
            records: self.records.clone(),
            slots: Vec::new(),
            queries: Vec::with_capacity(batch.keys.len()),
        });
        let mut replaced = Vec::with_capacity(batch.keys.len());
        for (position, &key) in (0..).zip(batch.keys.iter()) {
            let query = batch.first + position;
            let before = self.register(key, query, batch.first);
            replaced.push((key, before.0));
            if let Some(probes) = &mut probes {
                self.plan_query((key, query), before, answered_before, probes);
            }
        }
        let probes = probes.map(Arc::new);
        self.pending.push_back(Pending { first: batch.first, replaced, probes });
    }

    /// Takes in the results of the oldest batch.
    pub(super) fn finish_batch(&mut self, results: &[u8]) {
        let Some(batch) = self.pending.pop_front() else { return };
        let mut buffer = self.records.buffer();
        for (position, result) in (0..).zip(results.chunks_exact(self.epoch.geometry.result_size()))
        {
            self.add_result(batch.first + position, &result[MARKER_SIZE..], &mut buffer);
        }
    }

    /// Gives the index up for a rebuild, as the last result has left it.
    pub(super) fn take_index(&mut self) -> Index {
        // Batches are pending only after a rollback, which abandons them.
        let mut index = std::mem::take(&mut self.index);
        for batch in self.pending.drain(..).rev() {
            for (key, replaced) in batch.replaced.into_iter().rev() {
                match replaced {
                    Some(version) => drop(index.insert(key, version)),
                    None => index.remove(key),
                }
            }
        }
        index
    }

    fn partition_of(&self, version: QueryNumber) -> usize {
        self.schedule.partition_of(self.epoch.label(version)) as usize
    }

    /// Registers one query, and returns the version that it replaces and where that lies.
    fn register(
        &mut self,
        key: BlockKey,
        query: QueryNumber,
        batch_start: QueryNumber,
    ) -> (Option<QueryNumber>, Option<Found>) {
        // A key that comes twice in a batch has one record, which is that of its first query.
        let is_repeat = self.index.get(key).is_some_and(|version| version >= batch_start);
        let own = self.partition_of(query);
        self.partitions[own].expect(query, !is_repeat, &mut self.cells);
        let replaced = if is_repeat { None } else { self.index.insert(key, query) };
        let found = replaced.and_then(|version| {
            let partition = self.partition_of(version);
            self.partitions[partition].replace(version, query)
        });
        (replaced, found)
    }

    /// Adds the reads of one query to its batch's. `answered_before` is the first query without a result.
    fn plan_query(
        &mut self,
        (key, query): (BlockKey, QueryNumber),
        (replaced, found): (Option<QueryNumber>, Option<Found>),
        answered_before: QueryNumber,
        probes: &mut PartitionProbes,
    ) {
        // The label's partition is probed even while the record waits. Whether it still does depends on
        // the label, so any other choice would tilt the probes of hot blocks.
        let fresh = self.fresh_key.number(&query.0.to_le_bytes());
        let label = self.epoch.context.settings.sampler.probed_label(Choice {
            last: replaced.map(|version| self.epoch.label(version)),
            is_waiting: matches!(found, Some(Found::Waiting(_))),
            own: self.epoch.label(query),
            fresh,
        });
        let partition = &mut self.partitions[self.schedule.partition_of(label) as usize];
        let position = probes.queries.len();
        for (number, held) in partition.runs.iter_mut().enumerate() {
            if held.run.is_live(query) {
                let place = match found {
                    Some(Found::InRun { run, rank }) if run == number => Place::Record(rank),
                    _ => held.take_dummy(key),
                };
                probes.slots.push(SlotProbe { run: held.run.clone(), place, position });
            }
        }
        // The engine supplies a record whose query is still pending.
        let version = replaced.filter(|&version| version < answered_before);
        let cell = match found {
            Some(Found::Waiting(cell)) if version.is_some() => cell,
            _ => filler(self.cells.count(), fresh),
        };
        probes.queries.push(Sought { version, cell });
    }

    /// Takes in one query's result, which is no record if the query repeats a key of its batch.
    fn add_result(&mut self, version: QueryNumber, bytes: &[u8], buffer: &mut [u8]) {
        let record = Record::parse(bytes);
        let has_value = record.is_some_and(|record| record.value().is_some());
        let partition = self.partition_of(version);
        if let Some(cell) = self.partitions[partition].receive(version, has_value) {
            self.records.write(cell, bytes, buffer);
        }
        let Some(key) = record.map(Record::key) else { return };
        // This is made either way, or the time would show that a later query wants the same block.
        let copy = std::hint::black_box(bytes.to_vec());
        if self.index.get(key) != Some(version) {
            self.awaited.insert(key, copy);
            return;
        }
        self.awaited.remove(&key);
        if !has_value {
            // Its label was never probed, so a fresh partition for its next query looks the same.
            self.index.remove(key);
        }
    }
}
