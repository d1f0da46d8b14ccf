//! The data of one eviction: read the runs that are due, add the waiting records, and write one run.
//!
//! The storage sees reads of exactly the slots that it has not seen probed before the cut, and a run of
//! a size that follows from the schedule. How many records there are is secret, so the padding is read,
//! opened, copied and sealed like them.

use std::sync::Arc;

use parking_lot::Mutex;
use veilram_error::{Error, Result};

use super::header::{Fate, Header};
use super::run::{Place, Run, overflow, record_room};
use super::waiting::{Cell, WaitingRecords, filler, lost};
use crate::layout::{Sink, Step, StepId, Workspace, large_vec, sized};
use crate::numbers::QueryNumber;
use crate::record::Record;
use crate::server::Fetch;

/// What goes into a new run, as the log has decided it at the cut.
pub(super) struct Contents {
    pub run: Arc<Run>,
    /// The versions by rank: first those that are alive in `inputs`, and then those in `waiting`.
    pub versions: Arc<[QueryNumber]>,
    pub inputs: Vec<Input>,
    pub waiting: Vec<Cell>,
    /// The cut of the partition's last eviction.
    pub waited_from: QueryNumber,
    pub older_fates: Vec<Fate>,
}

/// A run that is merged, as it was at the cut.
pub(super) struct Input {
    pub run: Arc<Run>,
    pub fates: Vec<Fate>,
    /// So many of its dummies were probed.
    pub dummies: u32,
}

pub(super) struct Eviction {
    pub contents: Arc<Contents>,
    pub records: Arc<WaitingRecords>,
    /// How many cells `records` has.
    pub cells: u32,
    pub partition_bits: u32,
}

/// What becomes of a slot of an input.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    /// It was probed, as the storage knows.
    Skip,
    /// It holds a dummy or a stale record.
    Discard,
    /// Its record gets this rank.
    Keep(u32),
}

/// The place of each rank in the arena. The workers fill different ones.
type Ranks<'a> = [Mutex<&'a mut [u8]>];

impl Step for Eviction {
    fn id(&self) -> StepId {
        StepId { run: self.contents.run.name, number: 0 }
    }

    fn perform(self: Box<Self>, workspace: &mut Workspace, sink: &dyn Sink) -> Result<()> {
        let Workspace { arena, workers } = workspace;
        let Contents { run, versions, inputs, older_fates, .. } = &*self.contents;
        if versions.len() as u64 > run.size.room {
            return Err(overflow());
        }
        let record_size = run.epoch.geometry.record_size();
        let size = run.size.room as usize * record_size;
        if arena.capacity() < size {
            *arena = large_vec(size);
        }
        arena.clear();
        arena.resize(size, 0);
        let ranks: Vec<_> = arena.chunks_exact_mut(record_size).map(Mutex::new).collect();

        let mut next_rank = 0;
        let uses: Vec<_> = inputs.iter().map(|input| input.uses(&mut next_rank)).collect();
        let segments: Vec<_> = (inputs.iter().zip(&uses))
            .flat_map(|(input, uses)| {
                (0..input.run.size.segments()).map(move |segment| (&*input.run, segment, uses))
            })
            .collect();
        workers.run(segments.len() as u64, |number, buffer| {
            let (input, segment, uses) = segments[number as usize];
            read_segment(input, segment, uses, &ranks, buffer).map(|bytes| sink.note_read(bytes))
        })?;
        self.read_waiting(&ranks[next_rank as usize..])?;

        let padded: Vec<&[u8]> = ranks.into_iter().map(|place| &*place.into_inner()).collect();
        let is_in_place = |(rank, bytes): (usize, &&[u8])| {
            Record::parse(bytes).map(Record::version) == versions.get(rank).copied()
        };
        // Other bytes under this run's key would repeat its nonces.
        if !padded.iter().enumerate().all(is_in_place) {
            return Err(Error::other("a run does not hold the records that its header lists"));
        }
        run.write(&Header::seal(run, &padded, older_fates)?, &padded, workers, sink)
    }
}

impl Eviction {
    /// Reads as many cells as the partition could have had waiting.
    fn read_waiting(&self, ranks: &Ranks<'_>) -> Result<()> {
        let Contents { run, waiting, waited_from, .. } = &*self.contents;
        let mut buffer = self.records.buffer();
        for (&cell, place) in waiting.iter().zip(ranks) {
            let record = self.records.read(cell, &mut buffer)?.ok_or_else(lost)?;
            place.lock().copy_from_slice(record.bytes());
        }
        let mut discarded = self.records.buffer();
        let room = record_room(run.shape.cut - *waited_from, self.partition_bits);
        for number in waiting.len() as u64..room {
            let spread = (run.shape.cut.0 + number).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
            self.records.read(filler(self.cells, spread), &mut buffer)?;
            std::hint::black_box(&mut discarded).copy_from_slice(&buffer);
        }
        Ok(())
    }
}

impl Input {
    /// Returns the use of each slot. The records that are kept take the ranks from `next_rank` on.
    fn uses(&self, next_rank: &mut u32) -> Vec<Use> {
        let sampler = &self.run.epoch.context.settings.sampler;
        let mut uses = vec![Use::Discard; self.run.size.slots as usize];
        for number in 0..self.dummies {
            uses[self.run.slot(Place::Dummy(number)) as usize] = Use::Skip;
        }
        for (rank, fate) in (0..).zip(&self.fates) {
            uses[self.run.slot(Place::Record(rank)) as usize] = match fate {
                Fate::Alive => {
                    *next_rank += 1;
                    Use::Keep(*next_rank - 1)
                }
                Fate::Stale if sampler.reads_stale_records() => Use::Discard,
                Fate::Stale | Fate::Probed => Use::Skip,
            };
        }
        uses
    }
}

/// Reads the unprobed slots of a segment into their places. Returns how many bytes that moved.
fn read_segment(
    run: &Run,
    segment: u64,
    uses: &[Use],
    ranks: &Ranks<'_>,
    buffer: &mut Vec<u8>,
) -> Result<u64> {
    let server = &run.epoch.context.server;
    let slot_size = run.size.slot_size as usize;
    let is_whole = server.prefers_whole_objects();
    let is_read = |slot: &u64| is_whole || uses[*slot as usize] != Use::Skip;
    let slots: Vec<_> = run.size.slots_of(segment).filter(is_read).collect();
    let (discarded, bytes) = sized(buffer, (slots.len() + 1) * slot_size).split_at_mut(slot_size);

    let mut rest = &mut *bytes;
    let mut fetches = Vec::new();
    for neighbours in slots.chunk_by(|slot, next| slot + 1 == *next) {
        let (object, offset) = run.address(neighbours[0]);
        let buffer;
        (buffer, rest) = rest.split_at_mut(neighbours.len() * slot_size);
        fetches.push(Fetch { object, offset, buffer });
    }
    server.probe(&mut fetches)?;

    for (&slot, sealed) in slots.iter().zip(bytes.chunks_exact_mut(slot_size)) {
        let record = run.open_slot(slot, sealed)?;
        match uses[slot as usize] {
            Use::Keep(rank) => ranks[rank as usize].lock().copy_from_slice(record),
            _ => std::hint::black_box(&mut *discarded)[..record.len()].copy_from_slice(record),
        }
    }
    Ok(bytes.len() as u64)
}
