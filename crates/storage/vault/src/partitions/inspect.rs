//! Checking and salvaging the partitions. Both read every slot, in the manifest's order.

use std::collections::HashSet;
use std::ops::Range;

use veilram_error::Result;
use veilram_store::Traffic;

use super::header::{Fate, Header};
use super::load::read_headers;
use super::run::{Run, RunSize};
use super::state::Partitions;
use crate::format::Group;
use crate::layout::{
    Evidence, Inspect, SCAN_TASKS, SalvageSink, ScanSink, Standing, StoredLayout, WorkerPool,
};
use crate::numbers::QueryNumber;
use crate::record::BlockKey;
use crate::server::{check_size, unless_damaged};

impl Inspect for Partitions {
    fn stored_bytes(&self) -> u64 {
        self.runs().filter(|run| self.is_built(run)).map(|run| run.size.bytes()).sum()
    }

    fn index_bytes(&self) -> u64 {
        self.runs().filter(|run| run.is_live(self.tick_start)).map(|run| run.size.header_size).sum()
    }

    fn blocks_per_access(&self) -> u64 {
        10
    }

    fn scan_traffic(&self, now: QueryNumber) -> Traffic {
        let header_reads = u64::from(!self.epoch.context.disk_cache.keeps_copies());
        let read = |size: RunSize| {
            Traffic::reads(size.segments(), size.slots * size.slot_size)
                + Traffic::reads(1, size.header_size).times(header_reads)
        };
        self.runs().filter(|run| run.is_live(now)).map(|run| read(run.size)).sum()
    }

    fn scan(
        &mut self,
        now: QueryNumber,
        take: &ScanSink<'_>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let context = &self.epoch.context;
        read_headers(context, &mut self.partitions, now, |_, _| {})?;
        let runs = self.partitions.iter().flat_map(|partition| &partition.runs);
        let segments: Vec<_> = (runs.filter(|held| held.run.is_live(now)))
            .flat_map(|held| (0..held.run.size.segments()).map(move |segment| (held, segment)))
            .collect();
        let workers = WorkerPool::new(context);
        for some in segments.chunks(SCAN_TASKS) {
            let sizes = workers.run(some.len() as u64, |number, buffer| {
                let (held, segment) = some[number as usize];
                let records = held.run.read_segment(segment, buffer)?;
                let mut records = records.collect::<Result<Vec<_>>>()?;
                // A tombstone is in no run, so only a header tells that a block was deleted.
                records.retain(|record| held.is_alive(record.version()));
                take(&records, held.run.size.slots_of(segment).count())?;
                Ok(held.run.size.segment_size(segment))
            })?;
            progress(sizes.into_iter().sum());
        }
        Ok(())
    }

    fn check(
        &self,
        later: &dyn Fn() -> Result<Option<StoredLayout>>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        let workers = WorkerPool::new(&self.epoch.context);
        for run in self.runs().filter(|run| self.is_built(run)) {
            if let Err(error) = check_run(run, &workers)
                && later()?.is_none_or(|later| later.groups().contains(&Group::Run(run.name)))
            {
                return Err(error);
            }
            progress(run.size.bytes());
        }
        Ok(())
    }

    fn salvage(
        &self,
        are_logs_whole: bool,
        sink: &mut SalvageSink<'_>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<Vec<Box<dyn Evidence>>> {
        let total = self.stored_bytes();
        let mut done = 0;
        let cuts = || self.partitions.iter().map(|partition| partition.covered);
        let (until, newest_cut) = cuts().min().zip(cuts().max()).unwrap_or_default();
        let mut losses = Losses { until, newest_cut, ..Losses::default() };
        for partition in &self.partitions {
            let runs = partition.runs.iter().map(|held| &*held.run);
            let mut newest = None;
            for run in runs.filter(|run| run.is_live(self.tick_start)).rev() {
                let header = unless_damaged(read_header(run))?;
                losses.salvage_run(run, header.as_ref(), newest.as_ref(), sink)?;
                newest = newest.or(header.map(|header| (run.shape.cut, header)));
                done += run.size.bytes();
                progress(done, total);
            }
        }
        let is_whole = are_logs_whole && !losses.is_damaged;
        Ok(if is_whole { Vec::new() } else { vec![Box::new(losses)] })
    }
}

fn read_header(run: &Run) -> Result<Header> {
    let mut sealed = vec![0; run.size.header_size as usize];
    run.epoch.context.server.stream(run.segment(0), 0, &mut sealed)?;
    Header::open(run, &mut sealed)
}

fn check_run(run: &Run, workers: &WorkerPool) -> Result<()> {
    read_header(run)?;
    workers.run(run.size.segments(), |segment, buffer| {
        let server = &*run.epoch.context.server;
        check_size(server, run.segment(segment), run.size.segment_size(segment))?;
        run.read_segment(segment, buffer)?.try_for_each(|record| record.map(drop))
    })?;
    Ok(())
}

/// The records that the runs may have lost. Any other key that no run holds alive was absent when the
/// logs begin.
#[derive(Default)]
struct Losses {
    /// The runs cover all queries before this one.
    until: QueryNumber,
    newest_cut: QueryNumber,
    is_damaged: bool,
    keys: HashSet<BlockKey>,
    /// Whether a run has lost slots and its header too, so that it may have held any key.
    has_unlisted: bool,
}

impl Losses {
    /// Gives `sink` the records of a run, with their fates at the cut of the `newest` intact header of its
    /// partition. A tombstone is in no run, so only a header tells that a block was deleted.
    fn salvage_run(
        &mut self,
        run: &Run,
        header: Option<&Header>,
        newest: Option<&(QueryNumber, Header)>,
        sink: &mut SalvageSink<'_>,
    ) -> Result<()> {
        let told = newest.and_then(|(cut, newest)| Some((*cut, newest.fates_of(run)?)));
        let (alive_at, fates) = told.unwrap_or((run.shape.cut, &[]));
        let is_alive = |rank: usize| fates.get(rank).is_none_or(|&fate| fate == Fate::Alive);
        let ranks = run.ranks_by_slot(run.size.room);
        let mut is_intact = vec![false; run.size.room as usize];
        let mut has_lost_slots = false;
        let mut buffer = Vec::new();
        for segment in 0..run.size.segments() {
            let slots = unless_damaged(run.read_slots(segment, &mut buffer))?;
            has_lost_slots |= slots.is_none();
            for (slot, record) in slots.into_iter().flatten() {
                has_lost_slots |= record.is_err();
                if let (Ok(Some(record)), Some(rank)) = (record, ranks[slot as usize]) {
                    is_intact[rank as usize] = true;
                    let is_replaced = !is_alive(rank as usize);
                    let safe_until = if is_replaced { run.shape.cut } else { alive_at };
                    sink(record, Standing { safe_until, is_replaced })?;
                }
            }
        }
        self.is_damaged |= has_lost_slots || header.is_none();
        self.has_unlisted |= has_lost_slots && header.is_none();
        let listed = header.iter().flat_map(|header| header.entries.iter().enumerate());
        let lost = listed.filter(|&(rank, _)| !is_intact[rank] && is_alive(rank));
        self.keys.extend(lost.map(|(_, &(key, _))| key));
        Ok(())
    }
}

impl Evidence for Losses {
    fn queries(&self) -> Range<QueryNumber> {
        QueryNumber(0)..self.until
    }

    /// An eviction drops a record that was replaced, while its successor is still in the logs alone.
    fn forgets_until(&self) -> QueryNumber {
        self.newest_cut
    }

    /// A record is known to be alive only as far as a header of its own partition says.
    fn shows_untouched(&self, key: BlockKey, version: Option<QueryNumber>) -> bool {
        version.is_none() && !self.has_unlisted && !self.keys.contains(&key)
    }
}
