//! The public shape of a run.
//!
//! A run is 2^`bucket_bits` buckets of equal size. Each record lies in the bucket that its secret
//! *label* names, in a random slot; the other slots are dummies. A bucket is stored as a header
//! and its slots, cut into segments.

use std::ops::Range;

use veilram_crypto::TAG_SIZE;
use veilram_crypto::tail::bin_room;
use veilram_store::Traffic;

use crate::format::RunShape;
use crate::geometry::{Geometry, bits_to_split};
use crate::numbers::{Period, QueryNumber};

/// Records and dummies together overflow a run with a chance of 2 to the minus this. That would
/// show a slot twice, and lose nothing.
const PROBE_BITS: u32 = 40;
/// The same for records alone, which would stop the merge. This margin costs next to nothing.
const RECORD_BITS: u32 = 80;
const SEGMENT_BYTES: u64 = 2 << 20;
/// Runs larger than this go to disk as they are written. Smaller ones are left to the
/// page cache, where most die. Together they stay few enough that a `sync` by another program
/// does not stall queries for long.
const CACHED_BYTES: u64 = 80 << 20;

pub(crate) const ENTRY_SIZE: usize = 16;

/// The query numbers at which a run's building starts, and its probing starts and ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Life {
    pub build_from: QueryNumber,
    pub live_from: QueryNumber,
    pub live_until: QueryNumber,
}

#[derive(Clone, Debug)]
pub(crate) struct RunSpec {
    pub geometry: Geometry,
    /// The periods whose results it holds.
    pub periods: Range<Period>,
    /// Whether it is the oldest run, which keeps neither tombstones nor markers.
    pub is_base: bool,
    /// The public bound on its records.
    pub payload: u64,
    pub life: Life,
    pub bucket_bits: u32,
    /// It is built in 2^`step_bits` steps, each of which fits in memory.
    pub step_bits: u32,
    /// The most records, and the most markers, in one bucket.
    pub bucket_records: u64,
    pub bucket_segments: u64,
    pub segment_slots: u64,
}

impl RunSpec {
    /// `consumer` is the payload of the run that this one will merge into. Buckets are as large
    /// as a step of that merge allows, since large buckets need little padding.
    pub fn new(
        geometry: Geometry,
        periods: Range<Period>,
        is_base: bool,
        payload: u64,
        consumer: u64,
        life: Life,
    ) -> Self {
        let step_bits = bits_to_split(payload, geometry.period_length);
        let bucket_bits = step_bits.max(bits_to_split(consumer, geometry.period_length));
        let probes = life.live_until - life.live_from;
        let bucket_records = record_room(payload, bucket_bits);
        let slots = bin_room(payload + probes, 1 << bucket_bits, 1, PROBE_BITS).max(bucket_records);
        let bucket_segments = slots.div_ceil((SEGMENT_BYTES / geometry.slot_size() as u64).max(1));
        Self {
            geometry,
            periods,
            is_base,
            payload,
            life,
            bucket_bits,
            step_bits,
            bucket_records,
            bucket_segments,
            segment_slots: slots.div_ceil(bucket_segments),
        }
    }

    /// Returns the form in which it is stored.
    pub fn shape(&self) -> RunShape {
        RunShape {
            block_size: self.geometry.block_size,
            period_length: self.geometry.period_length,
            first_period: self.periods.start,
            end_period: self.periods.end,
            is_base: self.is_base,
            payload: self.payload,
            build_from: self.life.build_from,
            live_from: self.life.live_from,
            live_until: self.life.live_until,
            bucket_bits: self.bucket_bits,
            step_bits: self.step_bits,
            bucket_records: self.bucket_records,
            bucket_segments: self.bucket_segments,
            segment_slots: self.segment_slots,
        }
    }

    /// The queries whose results it holds.
    pub fn queries(&self) -> Range<QueryNumber> {
        self.geometry.first_query(self.periods.start)..self.geometry.first_query(self.periods.end)
    }

    pub fn is_live(&self, query: QueryNumber) -> bool {
        (self.life.live_from..self.life.live_until).contains(&query)
    }

    /// Whether enough dies when it goes live to be worth a checkpoint.
    pub fn frees_much(&self) -> bool {
        self.is_base || self.periods.end - self.periods.start >= 16
    }

    pub fn is_from_log(&self) -> bool {
        !self.is_base && self.periods.end - self.periods.start == 1
    }

    pub fn is_long_lived(&self) -> bool {
        self.buckets() * self.bucket_size() > CACHED_BYTES
    }

    /// Whether this run is an input of `output`. An input dies just when its output goes live.
    pub fn feeds(&self, output: &Self) -> bool {
        self.life.live_until == output.life.live_from
            && output.periods.start <= self.periods.start
            && self.periods.end <= output.periods.end
    }

    pub fn buckets(&self) -> u64 {
        1 << self.bucket_bits
    }

    pub fn bucket_slots(&self) -> u64 {
        self.bucket_segments * self.segment_slots
    }

    /// A header has two counts, the index entries, the markers and a tag.
    pub fn header_size(&self) -> u64 {
        let per_record = ENTRY_SIZE as u64 + if self.is_base { 0 } else { 8 };
        16 + self.bucket_records * per_record + TAG_SIZE as u64
    }

    /// Where the slots start in a segment: the first segment has the header in front.
    pub fn slots_offset(&self, segment: u64) -> u64 {
        if segment == 0 { self.header_size() } else { 0 }
    }

    pub fn segment_size(&self, segment: u64) -> u64 {
        self.slots_offset(segment) + self.segment_slots * self.geometry.slot_size() as u64
    }

    pub fn bucket_size(&self) -> u64 {
        self.header_size() + self.bucket_slots() * self.geometry.slot_size() as u64
    }

    /// The traffic of reading every header once.
    pub fn header_traffic(&self) -> Traffic {
        Traffic::reads(1, self.header_size()).times(self.buckets())
    }

    /// The traffic of reading the buckets under one of 2^`slice_bits` slices.
    pub fn read_traffic(&self, slice_bits: u32) -> Traffic {
        Traffic::reads(1 + self.bucket_segments, self.bucket_size())
            .times(1 << self.bucket_bits.saturating_sub(slice_bits))
    }

    /// The traffic of writing one step.
    pub fn write_traffic(&self) -> Traffic {
        Traffic::writes(self.bucket_segments, self.bucket_size())
            .times(1 << (self.bucket_bits - self.step_bits))
    }
}

impl From<RunShape> for RunSpec {
    fn from(shape: RunShape) -> Self {
        let RunShape { block_size, period_length, build_from, live_from, live_until, .. } = shape;
        Self {
            geometry: Geometry::of_levels(block_size, period_length),
            periods: shape.first_period..shape.end_period,
            is_base: shape.is_base,
            payload: shape.payload,
            life: Life { build_from, live_from, live_until },
            bucket_bits: shape.bucket_bits,
            step_bits: shape.step_bits,
            bucket_records: shape.bucket_records,
            bucket_segments: shape.bucket_segments,
            segment_slots: shape.segment_slots,
        }
    }
}

/// The most of `payload` records that fall into one of 2^`bits` slices.
pub(crate) fn record_room(payload: u64, bits: u32) -> u64 {
    bin_room(payload, 1 << bits, 1, RECORD_BITS)
}

/// The labels whose top `bits` bits are `index`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slice {
    pub bits: u32,
    pub index: u64,
}

impl Slice {
    pub fn of(label: u64, bits: u32) -> u64 {
        label.unbounded_shr(64 - bits)
    }

    pub fn contains(self, label: u64) -> bool {
        Self::of(label, self.bits) == self.index
    }

    /// The buckets of `run` that hold labels of this slice.
    pub fn buckets(self, run: &RunSpec) -> Range<u64> {
        match run.bucket_bits.checked_sub(self.bits) {
            Some(finer) => self.index << finer..(self.index + 1) << finer,
            None => {
                let bucket = self.index >> (self.bits - run.bucket_bits);
                bucket..bucket + 1
            }
        }
    }
}
