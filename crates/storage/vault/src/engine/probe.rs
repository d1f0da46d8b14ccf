//! The probes of a batch: one slot of every live run for each query.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use veilram_audit::Leak;
use veilram_error::{Error, Result};

use super::state::{Pending, State};
use crate::context::Context;
use crate::geometry::Geometry;
use crate::lanes::sized;
use crate::log::MARKER_SIZE;
use crate::record::{BlockKey, Record};
use crate::run::Run;
use crate::server::{Fetch, xor};

/// The most that one round of probes fetches.
const PROBE_BYTES: usize = 2 << 20;

/// A registered batch. Its probes are a function of the log and the runs, so whoever finishes it
/// for its owner makes the same ones.
pub(super) struct Query {
    pub batch: Pending,
    pub geometry: Geometry,
    /// For each position, the first with the same key.
    pub origins: Vec<usize>,
    /// The keys to look for in the runs: those that no earlier query of the logs asked for.
    sought: Vec<Option<BlockKey>>,
    /// The live runs, newest first, each with its dummy for every position.
    runs: Vec<(Arc<Run>, Vec<u32>)>,
}

struct Probe<'a> {
    run: &'a Run,
    slot: u32,
    position: usize,
    /// The key of the record that lies there, or `None` for a dummy.
    key: Option<BlockKey>,
}

/// The audit's leaky variant: the dummy follows from the key, so repeats of a key show.
fn leaky_dummy(run: &Run, key: BlockKey) -> u32 {
    (key % u128::from(run.spec.buckets() * run.spec.bucket_slots())) as u32
}

impl Query {
    pub fn plan(state: &State, batch: &Pending) -> Self {
        let earlier = state.pending.iter().take_while(|other| other.first < batch.first);
        let under_way: HashSet<BlockKey> = earlier.flat_map(|other| other.keys.to_vec()).collect();
        let mut seen = HashMap::with_capacity(batch.keys.len());
        let (origins, sought) = (batch.keys.iter().enumerate())
            .map(|(position, &key)| {
                let origin = *seen.entry(key).or_insert(position);
                let is_new = origin == position && !under_way.contains(&key);
                (origin, (is_new && state.logged(key).is_none()).then_some(key))
            })
            .unzip();
        let with_dummies = |run: Arc<Run>| {
            let dummies = run.dummy_slots(batch.first, batch.keys.len());
            (run, dummies)
        };
        let runs = state.live_runs().into_iter().map(with_dummies).collect();
        Self { geometry: state.epoch.geometry, origins, sought, runs, batch: batch.clone() }
    }

    pub fn result_size(&self) -> usize {
        MARKER_SIZE + self.geometry.record_size()
    }

    /// Picks one slot of every run for each query: the record's in the newest run that has it,
    /// and the dummy in all others. Only a remote filter costs a round trip here.
    fn choose_slots(&self, context: &Context) -> Result<Vec<Probe<'_>>> {
        let (mut sought, mut probes, leaky) =
            (self.sought.clone(), Vec::new(), context.settings.leak == Some(Leak::RepeatedDummy));
        for (run, dummies) in &self.runs {
            context.round_trips.fetch_add(run.lookup_trips(), Relaxed);
            let found = run.locate(self.batch.first, &sought)?;
            for (position, (found, &dummy)) in found.into_iter().zip(dummies).enumerate() {
                let dummy = if leaky { leaky_dummy(run, self.batch.keys[position]) } else { dummy };
                let key = sought[position].take_if(|_| found.is_some());
                probes.push(Probe { run, slot: found.unwrap_or(dummy), position, key });
            }
        }
        Ok(probes)
    }

    /// Probes every run, and puts each record that it finds in its place among `results`.
    ///
    /// Safe to reveal: a record's slot and a dummy's are alike uniform and never probed yet.
    pub fn probe(&self, context: &Context, results: &mut [u8]) -> Result<()> {
        let probes = self.choose_slots(context)?;
        if !context.server.prefers_sums() || probes.is_empty() {
            return self.fetch_slots(context, &probes, results).map(drop);
        }
        if self.fetch_sums(context, &probes, results)? {
            return Ok(());
        }
        // The slots themselves name the damage. They also get past a bucket that has overflowed,
        // where a dummy's slot holds a record.
        match self.fetch_slots(context, &probes, results)? {
            true => Ok(()),
            false => Err(Error::tampered("the vault's server altered the answer to a query")),
        }
    }

    /// Says whether a dummy's slot held a record.
    fn fetch_slots(
        &self,
        context: &Context,
        probes: &[Probe<'_>],
        results: &mut [u8],
    ) -> Result<bool> {
        let (size, mut buffer) = (self.geometry.slot_size(), Vec::new());
        let (mut all_match, mut has_overflowed) = (true, false);
        for probes in probes.chunks(PROBE_BYTES.div_ceil(size)) {
            let slots = sized(&mut buffer, probes.len() * size).chunks_exact_mut(size);
            let mut fetches: Vec<_> =
                (probes.iter().map(|probe| probe.run.address(probe.slot)).zip(slots))
                    .map(|((object, offset), buffer)| Fetch { object, offset, buffer })
                    .collect();
            context.round_trips.fetch_add(1, Relaxed);
            context.server.probe(&mut fetches)?;
            for (probe, fetch) in probes.iter().zip(fetches) {
                // Dummies are verified like records, so a failure does not tell which was which.
                let record = probe.run.open_slot(probe.slot, fetch.buffer)?;
                has_overflowed |= probe.key.is_none() && record.is_some();
                all_match &= self.take(probe, record, results);
            }
        }
        if all_match { Ok(has_overflowed) } else { Err(index_erred()) }
    }

    /// Fetches one XOR for each query, and takes the dummies out of it, which follow from the
    /// run's key. What is left is one sealed slot, so any change to any slot fails its check.
    /// Says whether all passed.
    fn fetch_sums(
        &self,
        context: &Context,
        probes: &[Probe<'_>],
        results: &mut [u8],
    ) -> Result<bool> {
        let (size, count) = (self.geometry.slot_size(), self.origins.len());
        let of_query = |position: usize| probes[position..].iter().step_by(count);
        let slots: Vec<_> = (0..count).flat_map(of_query).map(|p| p.run.address(p.slot)).collect();
        let (mut sums, mut dummy) = (vec![0; count * size], vec![0; size]);
        context.round_trips.fetch_add(1, Relaxed);
        context.server.probe_sums(&slots, size, &mut sums)?;
        let (mut all_pass, mut all_match) = (true, true);
        for (position, sum) in sums.chunks_exact_mut(size).enumerate() {
            // With no record among them, a dummy plays its part, so that the work is the same.
            let kept =
                of_query(position).find(|probe| probe.key.is_some()).unwrap_or(&probes[position]);
            for probe in of_query(position).filter(|probe| !std::ptr::eq(*probe, kept)) {
                probe.run.seal_dummy(probe.slot, &mut dummy);
                xor(sum, &dummy);
            }
            match kept.run.open_slot(kept.slot, sum) {
                Ok(record) => all_match &= self.take(kept, record, results),
                Err(_) => all_pass = false,
            }
        }
        if all_match || !all_pass { Ok(all_pass) } else { Err(index_erred()) }
    }

    /// Says whether the slot held what the index promised.
    fn take(&self, probe: &Probe<'_>, record: Option<Record<'_>>, results: &mut [u8]) -> bool {
        let record = record.filter(|record| Some(record.key()) == probe.key);
        if let Some(record) = record {
            results[self.record_at(probe.position)].copy_from_slice(record.bytes());
        }
        record.is_some() == probe.key.is_some()
    }

    /// Where a query's record lies among the results.
    pub fn record_at(&self, position: usize) -> Range<usize> {
        position * self.result_size() + MARKER_SIZE..(position + 1) * self.result_size()
    }

    /// The positions that are the first with their key.
    pub fn firsts(&self) -> impl Iterator<Item = (usize, BlockKey)> {
        let keys = self.batch.keys.iter().copied().enumerate();
        keys.filter(|&(position, _)| self.origins[position] == position)
    }
}

fn index_erred() -> Error {
    Error::other("an index erred, which has a chance below 2^-64")
}
