//! The probes of a batch: one slot of every live run for each query.

use std::sync::Arc;

use veilram_error::{Error, Result};

use super::run::Run;
use crate::context::Epoch;
use crate::layout::{Lookup, Probes, sized};
use crate::numbers::QueryNumber;
use crate::record::{BlockKey, Record};
use crate::server::{Fetch, xor};

/// The most that one round of probes fetches.
const PROBE_BYTES: usize = 2 << 20;

/// These follow from the log and the runs, so whoever finishes a batch for its owner makes the same.
pub(super) struct RunProbes {
    epoch: Arc<Epoch>,
    first: QueryNumber,
    /// For each query, the key to look for in the runs, if any.
    sought: Vec<Option<BlockKey>>,
    /// The live runs, newest first, each with its dummy for every query.
    runs: Vec<(Arc<Run>, Vec<u32>)>,
}

struct Probe<'a> {
    run: &'a Run,
    slot: u32,
    /// The position of its query in the batch.
    position: usize,
    /// The key of the record that lies there, or `None` for a dummy.
    key: Option<BlockKey>,
}

type Found<'a> = dyn FnMut(usize, Record<'_>) + 'a;

impl Probes for RunProbes {
    /// Safe to reveal: a record's slot and a dummy's are alike uniform and never probed yet.
    fn fetch(&self, found: &mut Found<'_>) -> Result<()> {
        let probes = self.choose_slots()?;
        if !self.epoch.context.server.prefers_sums() || probes.is_empty() {
            return self.fetch_slots(&probes, found).map(drop);
        }
        if self.fetch_sums(&probes, found)? {
            return Ok(());
        }
        // The slots themselves name the damage. They also get past a bucket that has overflowed,
        // where a dummy's slot holds a record.
        match self.fetch_slots(&probes, found)? {
            true => Ok(()),
            false => Err(Error::tampered("the vault's server altered the answer to a query")),
        }
    }
}

impl RunProbes {
    pub fn new(
        epoch: &Arc<Epoch>,
        live_runs: Vec<Arc<Run>>,
        lookup: &Lookup<'_>,
        sought: Vec<Option<BlockKey>>,
    ) -> Self {
        let sampler = &epoch.context.settings.sampler;
        let with_dummies = |run: Arc<Run>| {
            let mut dummies = run.dummy_slots(lookup.first, lookup.keys.len());
            for (dummy, &key) in dummies.iter_mut().zip(lookup.keys) {
                *dummy =
                    sampler.dummy_slot(*dummy, key, run.spec.buckets() * run.spec.bucket_slots());
            }
            (run, dummies)
        };
        let runs = live_runs.into_iter().map(with_dummies).collect();
        Self { epoch: epoch.clone(), first: lookup.first, sought, runs }
    }

    /// Picks one slot of every run for each query: the record's in the newest run that has it,
    /// and the dummy in all others. Only a remote filter costs a round trip here.
    fn choose_slots(&self) -> Result<Vec<Probe<'_>>> {
        let mut sought = self.sought.clone();
        let mut probes = Vec::new();
        for (run, dummies) in &self.runs {
            self.epoch.context.count_round_trips(run.lookup_trips());
            let slots = run.locate(self.first, &sought)?;
            for (position, (slot, &dummy)) in slots.into_iter().zip(dummies).enumerate() {
                let key = sought[position].take_if(|_| slot.is_some());
                probes.push(Probe { run, slot: slot.unwrap_or(dummy), position, key });
            }
        }
        Ok(probes)
    }

    /// Fetches every slot by itself. Returns whether a dummy's slot held a record.
    fn fetch_slots(&self, probes: &[Probe<'_>], found: &mut Found<'_>) -> Result<bool> {
        let context = &self.epoch.context;
        let size = self.epoch.geometry.slot_size();
        let mut buffer = Vec::new();
        let mut all_match = true;
        let mut has_overflowed = false;
        for probes in probes.chunks(PROBE_BYTES.div_ceil(size)) {
            let slots = sized(&mut buffer, probes.len() * size).chunks_exact_mut(size);
            let mut fetches: Vec<_> =
                (probes.iter().map(|probe| probe.run.address(probe.slot)).zip(slots))
                    .map(|((object, offset), buffer)| Fetch { object, offset, buffer })
                    .collect();
            context.count_round_trips(1);
            context.server.probe(&mut fetches)?;
            for (probe, fetch) in probes.iter().zip(fetches) {
                // Dummies are verified like records, so a failure does not tell which was which.
                let record = probe.run.open_slot(probe.slot, fetch.buffer)?;
                has_overflowed |= probe.key.is_none() && record.is_some();
                all_match &= probe.deliver(record, found);
            }
        }
        if all_match { Ok(has_overflowed) } else { Err(index_erred()) }
    }

    /// Fetches one XOR for each query, and takes the dummies out of it, which follow from the
    /// run's key. What is left is one sealed slot, so any change to any slot fails its check.
    /// Returns whether all passed.
    fn fetch_sums(&self, probes: &[Probe<'_>], found: &mut Found<'_>) -> Result<bool> {
        let context = &self.epoch.context;
        let size = self.epoch.geometry.slot_size();
        let count = self.sought.len();
        let of_query = |position: usize| probes[position..].iter().step_by(count);
        let slots: Vec<_> = (0..count).flat_map(of_query).map(|p| p.run.address(p.slot)).collect();
        let mut sums = vec![0; count * size];
        context.count_round_trips(1);
        context.server.probe_sums(&slots, &vec![self.runs.len() as u8; count], &mut sums)?;
        let mut dummy = vec![0; size];
        let mut all_pass = true;
        let mut all_match = true;
        for (position, sum) in sums.chunks_exact_mut(size).enumerate() {
            // With no record among them, a dummy plays its part, so that the work is the same.
            let kept =
                of_query(position).find(|probe| probe.key.is_some()).unwrap_or(&probes[position]);
            for probe in of_query(position).filter(|probe| !std::ptr::eq(*probe, kept)) {
                probe.run.seal_dummy(probe.slot, &mut dummy);
                xor(sum, &dummy);
            }
            match kept.run.open_slot(kept.slot, sum) {
                Ok(record) => all_match &= kept.deliver(record, found),
                Err(_) => all_pass = false,
            }
        }
        if all_match || !all_pass { Ok(all_pass) } else { Err(index_erred()) }
    }
}

impl Probe<'_> {
    /// Hands on the record that was sought. Returns whether the slot held what the index promised.
    fn deliver(&self, record: Option<Record<'_>>, found: &mut Found<'_>) -> bool {
        let record = record.filter(|record| Some(record.key()) == self.key);
        if let Some(record) = record {
            found(self.position, record);
        }
        record.is_some() == self.key.is_some()
    }
}

fn index_erred() -> Error {
    Error::other("an index erred, which has a chance below 2^-64")
}
