//! Writing the buckets of one slice of a run.

use veilram_crypto::TAG_SIZE;
use veilram_error::Result;

use super::header::Header;
use super::index::entry;
use super::spec::Slice;
use super::stored::{Run, overflow};
use crate::layout::{Sink, WorkerPool, sized};
use crate::numbers::QueryNumber;
use crate::record::Record;

/// What goes into a slice, each thing with its label.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub records: Vec<(u64, Record<'a>)>,
    pub markers: Vec<(u64, QueryNumber)>,
}

struct Bucket<'a> {
    number: u64,
    header: Vec<u8>,
    slots: Vec<Option<Record<'a>>>,
}

impl Run {
    /// Writes every bucket under `slice` in full, so that the storage cannot tell records from dummies.
    pub fn write_slice(
        &self,
        slice: Slice,
        mut contents: Contents<'_>,
        workers: &WorkerPool,
        sink: &dyn Sink,
    ) -> Result<()> {
        // The order is fixed, so that a repeated step puts the same plaintext under each nonce.
        contents.records.sort_unstable_by_key(|(label, record)| (*label, record.version()));
        contents.markers.sort_unstable();
        let buckets: Vec<Bucket<'_>> = (slice.buckets(&self.spec))
            .map(|bucket| self.arrange(bucket, &contents))
            .collect::<Result<_>>()?;
        let segments = self.spec.bucket_segments;
        workers.run(buckets.len() as u64 * segments, |task, buffer| {
            self.write_segment(&buckets[(task / segments) as usize], task % segments, buffer, sink)
        })?;
        Ok(())
    }

    /// Gives each record of a bucket its slot, and seals the header that lists them.
    fn arrange<'a>(&self, number: u64, contents: &Contents<'a>) -> Result<Bucket<'a>> {
        let size = self.spec.bucket_slots();
        let records = self.in_bucket(&contents.records, number);
        if records.len() as u64 > size {
            return Err(overflow());
        }
        let mut slots = vec![None; size as usize];
        let mut header = Header::default();
        for (&(_, record), &slot) in
            records.iter().zip(self.order.first_slots(number, size as u32).iter().rev())
        {
            slots[slot as usize] = Some(record);
            header.entries.push(entry(record.key(), (number * size) as u32 + slot));
        }
        header.markers.extend(self.in_bucket(&contents.markers, number).iter().map(|(_, v)| v));
        Ok(Bucket { number, header: self.seal_header(number, &header)?, slots })
    }

    fn in_bucket<'a, T>(&self, sorted: &'a [(u64, T)], bucket: u64) -> &'a [(u64, T)] {
        let start_of = |bucket| {
            sorted.partition_point(|(label, _)| Slice::of(*label, self.spec.bucket_bits) < bucket)
        };
        &sorted[start_of(bucket)..start_of(bucket + 1)]
    }

    fn write_segment(
        &self,
        bucket: &Bucket<'_>,
        segment: u64,
        buffer: &mut Vec<u8>,
        sink: &dyn Sink,
    ) -> Result<()> {
        let spec = &self.spec;
        let bytes = sized(buffer, spec.segment_size(segment) as usize);
        let (header, slots) = bytes.split_at_mut(spec.slots_offset(segment) as usize);
        header.copy_from_slice(&bucket.header[..header.len()]);
        let first = segment * spec.segment_slots;
        for (slot, sealed) in (first..).zip(slots.chunks_exact_mut(spec.geometry.slot_size())) {
            let text_size = sealed.len() - TAG_SIZE;
            match bucket.slots[slot as usize] {
                Some(record) => sealed[..text_size].copy_from_slice(record.bytes()),
                None => sealed.fill(0),
            }
            let number = bucket.number * spec.bucket_slots() + slot;
            self.seal_key.seal(&self.slot_nonce(number), &[], sealed);
        }
        sink.write(self.segment(bucket.number, segment), bytes, spec.is_long_lived())
    }
}
