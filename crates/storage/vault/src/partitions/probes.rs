//! The reads of a batch: for each query, one slot of every live run of one partition, and one cell of
//! the waiting records.

use std::sync::Arc;

use veilram_error::{Error, Result};
use veilram_system::pace::Stretch;

use super::run::{Place, Run};
use super::waiting::{Cell, WaitingRecords, lost};
use crate::context::Epoch;
use crate::layout::{Probes, sized};
use crate::numbers::QueryNumber;
use crate::record::Record;
use crate::server::{Fetch, xor};

/// The most that one round of probes fetches.
const PROBE_BYTES: usize = 2 << 20;

/// These are decided when the batch is registered, so whoever finishes it makes the same.
pub(super) struct PartitionProbes {
    pub epoch: Arc<Epoch>,
    pub records: Arc<WaitingRecords>,
    /// These come in the order of their queries.
    pub slots: Vec<SlotProbe>,
    pub queries: Vec<Sought>,
}

pub(super) struct SlotProbe {
    pub run: Arc<Run>,
    pub place: Place,
    /// The position of its query in the batch.
    pub position: usize,
}

pub(super) struct Sought {
    /// The version of the record that this query has to find, if it has to find any.
    pub version: Option<QueryNumber>,
    /// That record's cell if it waits, and else a filler.
    pub cell: Cell,
}

type Found<'a> = dyn FnMut(usize, Record<'_>) + 'a;

impl Probes for Arc<PartitionProbes> {
    /// Safe to reveal: the partition follows from a secret label that no other query uses, and a
    /// record's slot and a dummy's are alike uniform among those that were never probed.
    fn fetch(&self, found: &mut Found<'_>) -> Result<()> {
        let mut missing = self.queries.iter().filter(|sought| sought.version.is_some()).count();
        let mut deliver = |position: usize, record: Option<Record<'_>>| {
            let version = self.queries[position].version;
            if let Some(record) = record.filter(|record| Some(record.version()) == version) {
                found(position, record);
                missing -= 1;
            }
        };
        if !self.epoch.context.server.prefers_sums() || self.slots.is_empty() {
            self.fetch_slots(&mut deliver)?;
        } else if !self.fetch_sums(&mut deliver)? {
            // The slots themselves name the damage, if it lies in them.
            self.fetch_slots(&mut |_, _| {})?;
            return Err(Error::tampered("the vault's server altered the answer to a query"));
        }
        let _reading_cells = self.stretch();
        let mut buffer = self.records.buffer();
        let mut are_cells_whole = true;
        for (position, sought) in self.queries.iter().enumerate() {
            let record = self.records.read(sought.cell, &mut buffer)?;
            are_cells_whole &= record.is_some() || Some(sought.cell.version) != sought.version;
            deliver(position, record);
        }
        match missing {
            0 => Ok(()),
            _ if are_cells_whole => Err(Error::other("a record is not where the index has it")),
            _ => Err(lost()),
        }
    }
}

impl PartitionProbes {
    fn stretch(&self) -> Option<Stretch> {
        self.epoch.context.stretch(self.queries.len() * self.epoch.geometry.slot_size())
    }

    /// Fetches one XOR for each query, and takes the dummies out of it, which follow from the runs' keys.
    /// What is left is one sealed slot, so any change to any slot fails its check. Returns whether all
    /// passed.
    fn fetch_sums(&self, deliver: &mut dyn FnMut(usize, Option<Record<'_>>)) -> Result<bool> {
        let context = &self.epoch.context;
        let size = self.epoch.geometry.slot_size();
        let queries: Vec<_> = self.slots.chunk_by(|a, b| a.position == b.position).collect();
        let counts: Vec<_> = queries.iter().map(|probes| probes.len() as u8).collect();
        let address = |probe: &SlotProbe| probe.run.address(probe.run.slot(probe.place));
        let addresses: Vec<_> = self.slots.iter().map(address).collect();
        let mut sums = vec![0; queries.len() * size];
        context.count_round_trips(1);
        context.server.probe_sums(&addresses, &counts, &mut sums)?;
        let mut dummy = vec![0; size];
        let mut all_pass = true;
        for (probes, sum) in queries.into_iter().zip(sums.chunks_exact_mut(size)) {
            // With no record among them, a dummy plays its part, so that the work is the same.
            let is_record = |probe: &&SlotProbe| matches!(probe.place, Place::Record(_));
            let kept = probes.iter().find(is_record).unwrap_or(&probes[0]);
            for probe in probes.iter().filter(|probe| !std::ptr::eq(*probe, kept)) {
                probe.run.seal_dummy(probe.run.slot(probe.place), &mut dummy);
                xor(sum, &dummy);
            }
            match kept.run.open_slot(kept.run.slot(kept.place), sum) {
                Ok(bytes) => deliver(kept.position, Record::parse(bytes)),
                Err(_) => all_pass = false,
            }
        }
        Ok(all_pass)
    }

    fn fetch_slots(&self, deliver: &mut dyn FnMut(usize, Option<Record<'_>>)) -> Result<()> {
        let context = &self.epoch.context;
        let size = self.epoch.geometry.slot_size();
        let mut buffer = Vec::new();
        for probes in self.slots.chunks(PROBE_BYTES.div_ceil(size)) {
            let choosing = context.stretch(0);
            let slots: Vec<_> = probes.iter().map(|probe| probe.run.slot(probe.place)).collect();
            let addresses = probes.iter().zip(&slots).map(|(probe, &slot)| probe.run.address(slot));
            let buffers = sized(&mut buffer, probes.len() * size).chunks_exact_mut(size);
            let mut fetches: Vec<_> = (addresses.zip(buffers))
                .map(|((object, offset), buffer)| Fetch { object, offset, buffer })
                .collect();
            drop(choosing);
            context.count_round_trips(1);
            context.server.probe(&mut fetches)?;
            let _opening = self.stretch();
            for ((probe, slot), fetch) in probes.iter().zip(slots).zip(fetches) {
                // Dummies are verified like records, so a failure does not tell which was which.
                deliver(probe.position, Record::parse(probe.run.open_slot(slot, fetch.buffer)?));
            }
        }
        Ok(())
    }
}
