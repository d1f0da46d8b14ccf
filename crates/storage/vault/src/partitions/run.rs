//! One run of a partition: its sizes, its keys, and reading and writing its slots.
//!
//! The slots have a secret order. Dummies are taken from its front, and the records fill it from the
//! back, by rising version. A record's place in that list is its *rank*.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use veilram_crypto::tail::bin_room;
use veilram_crypto::{Key, Nonce, Stream, TAG_SIZE, nonce};
use veilram_error::{Error, Result};

use crate::context::Epoch;
use crate::format::{Object, PartitionRunShape, altered};
use crate::geometry::Geometry;
use crate::layout::{Sink, WorkerPool, sized};
use crate::names::RunName;
use crate::numbers::QueryNumber;
use crate::record::Record;

/// The records of one round all fit into their runs, except with chance 2 to the minus this.
const RECORD_BITS: u32 = 80;
/// The same for their dummies. A run that has none left probes one again, which loses no data.
const PROBE_BITS: u32 = 40;
const SEGMENT_BYTES: u64 = 2 << 20;
/// A header lists a record by its key and its version.
pub(super) const ENTRY_SIZE: u64 = 24;
pub(super) const COUNT_SIZE: u64 = 8;

/// The kinds of thing sealed under a run's key, as the first word of their nonce.
const SLOT: u64 = 0;
const HEADER: u64 = 1;

/// The most of `payload` records that one of 2^`bits` partitions gets.
pub(super) fn record_room(payload: u64, bits: u32) -> u64 {
    bin_room(payload, 1 << bits, 1, RECORD_BITS)
}

/// The public sizes of a run.
#[derive(Clone, Copy)]
pub(crate) struct RunSize {
    /// The most records.
    pub room: u64,
    pub slots: u64,
    pub segment_slots: u64,
    pub slot_size: u64,
    pub header_size: u64,
}

impl RunSize {
    pub fn new(geometry: Geometry, bits: u32, shape: &PartitionRunShape) -> Self {
        let room = record_room(shape.payload, bits);
        // Each record and each probe of a dummy comes from a label of its own, so one tail bounds
        // their sum. A probe of a record needs no slot beside the record's.
        let labels = shape.payload + (shape.live_until - shape.live_from);
        let slots = bin_room(labels, 1 << bits, 1, PROBE_BITS).max(room + 1);
        let slot_size = geometry.slot_size() as u64;
        let segments = (slots * slot_size).div_ceil(SEGMENT_BYTES);
        let header_size = COUNT_SIZE + room * ENTRY_SIZE + shape.older_room + TAG_SIZE as u64;
        Self { room, slots, segment_slots: slots.div_ceil(segments), slot_size, header_size }
    }

    pub fn segments(&self) -> u64 {
        self.slots.div_ceil(self.segment_slots)
    }

    pub fn slots_of(&self, segment: u64) -> Range<u64> {
        segment * self.segment_slots..self.slots.min((segment + 1) * self.segment_slots)
    }

    /// Where a segment's slots start. The first segment begins with the header.
    pub fn slots_offset(&self, segment: u64) -> u64 {
        if segment == 0 { self.header_size } else { 0 }
    }

    pub fn segment_size(&self, segment: u64) -> u64 {
        let slots = self.slots_of(segment);
        self.slots_offset(segment) + (slots.end - slots.start) * self.slot_size
    }

    pub fn bytes(&self) -> u64 {
        self.header_size + self.slots * self.slot_size
    }
}

/// A slot by its place in the secret order.
#[derive(Clone, Copy)]
pub(super) enum Place {
    Dummy(u32),
    Record(u32),
}

pub(super) struct Run {
    pub epoch: Arc<Epoch>,
    pub name: RunName,
    pub shape: PartitionRunShape,
    pub size: RunSize,
    seal_key: Key,
    /// Most commands probe few runs, so this is worked out at its first use.
    order: OnceLock<Vec<u32>>,
}

impl Run {
    /// All that is random about a run follows from its name, so whoever builds or rebuilds it writes
    /// the same bytes.
    pub fn new(
        epoch: &Arc<Epoch>,
        bits: u32,
        name: RunName,
        shape: PartitionRunShape,
    ) -> Arc<Self> {
        Arc::new(Self {
            epoch: epoch.clone(),
            name,
            shape,
            size: RunSize::new(epoch.geometry, bits, &shape),
            seal_key: epoch.master.derive("partition seal", &name.0),
            order: OnceLock::new(),
        })
    }

    pub fn is_live(&self, query: QueryNumber) -> bool {
        (self.shape.live_from..self.shape.live_until).contains(&query)
    }

    pub fn slot(&self, place: Place) -> u64 {
        let order = self.order.get_or_init(|| {
            let key = self.epoch.master.derive("partition order", &self.name.0);
            Stream::new(&key, 0).permutation(self.size.slots as u32, self.size.slots as u32)
        });
        u64::from(match place {
            Place::Dummy(number) => order[number as usize],
            Place::Record(rank) => order[order.len() - 1 - rank as usize],
        })
    }

    pub fn segment(&self, segment: u64) -> Object {
        Object::Segment { run: self.name, bucket: self.shape.partition.into(), segment }
    }

    /// The object of a slot, and its offset there.
    pub fn address(&self, slot: u64) -> (Object, u64) {
        let (segment, within) = (slot / self.size.segment_slots, slot % self.size.segment_slots);
        (self.segment(segment), self.size.slots_offset(segment) + within * self.size.slot_size)
    }

    fn slot_nonce(&self, slot: u64) -> Nonce {
        nonce([SLOT, self.epoch.context.settings.sampler.nonce_number(slot)])
    }

    /// Fills `sealed` with what a dummy in this slot looks like.
    pub fn seal_dummy(&self, slot: u64, sealed: &mut [u8]) {
        sealed.fill(0);
        self.seal_key.seal(&self.slot_nonce(slot), &[], sealed);
    }

    /// Verifies a slot that was fetched, and returns the bytes of its record. A dummy's are zeros.
    pub fn open_slot<'a>(&self, slot: u64, sealed: &'a mut [u8]) -> Result<&'a [u8]> {
        let opened = self.seal_key.open(&self.slot_nonce(slot), &[], sealed);
        opened.map_err(|_| altered(self.address(slot).0))
    }

    pub fn open_header<'a>(&self, sealed: &'a mut [u8]) -> Result<&'a [u8]> {
        self.seal_key.open(&nonce([HEADER]), &[], sealed).map_err(|_| altered(self.segment(0)))
    }

    /// Seals a header whose last bytes are free for the tag.
    pub fn seal_header(&self, header: &mut [u8]) {
        self.seal_key.seal(&nonce([HEADER]), &[], header);
    }

    /// Reads a segment, and yields its records, and an error for each slot that is damaged.
    pub fn read_segment<'a>(
        &'a self,
        segment: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = Result<Record<'a>>>> {
        Ok(self.read_slots(segment, buffer)?.filter_map(|(_, record)| record.transpose()))
    }

    /// Reads a segment, and yields each slot's number with its record, or `None` for a dummy.
    pub fn read_slots<'a>(
        &'a self,
        segment: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = (u64, Result<Option<Record<'a>>>)>> {
        let offset = self.size.slots_offset(segment);
        let buffer = sized(buffer, (self.size.segment_size(segment) - offset) as usize);
        self.epoch.context.server.stream(self.segment(segment), offset, buffer)?;
        let slots = buffer.chunks_exact_mut(self.size.slot_size as usize);
        Ok((self.size.slots_of(segment).zip(slots))
            .map(|(slot, sealed)| (slot, self.open_slot(slot, sealed).map(Record::parse))))
    }

    /// Returns for each slot the rank that lies there, if that is below `ranks`.
    pub fn ranks_by_slot(&self, ranks: u64) -> Vec<Option<u32>> {
        let mut by_slot = vec![None; self.size.slots as usize];
        for rank in 0..ranks as u32 {
            by_slot[self.slot(Place::Record(rank)) as usize] = Some(rank);
        }
        by_slot
    }

    /// Writes the run. `records` has the bytes for the ranks from 0 on, and all other slots are dummies.
    pub fn write(
        &self,
        sealed_header: &[u8],
        records: &[&[u8]],
        workers: &WorkerPool,
        sink: &dyn Sink,
    ) -> Result<()> {
        let ranks = self.ranks_by_slot(records.len() as u64);
        workers.run(self.size.segments(), |segment, buffer| {
            let bytes = sized(buffer, self.size.segment_size(segment) as usize);
            let (header, slots) = bytes.split_at_mut(self.size.slots_offset(segment) as usize);
            header.copy_from_slice(&sealed_header[..header.len()]);
            let slots = slots.chunks_exact_mut(self.size.slot_size as usize);
            for (slot, sealed) in self.size.slots_of(segment).zip(slots) {
                match ranks[slot as usize].map(|rank| records[rank as usize]) {
                    Some(record) => sealed[..record.len()].copy_from_slice(record),
                    None => sealed.fill(0),
                }
                self.seal_key.seal(&self.slot_nonce(slot), &[], sealed);
            }
            sink.write(self.segment(segment), bytes, true)
        })?;
        self.epoch.context.disk_cache.keep_header(self.segment(0), sealed_header);
        Ok(())
    }
}

pub(super) fn overflow() -> Error {
    Error::other(
        "a run overflowed, which has a chance below 2^-80; `check --salvage` saves the files",
    )
}
