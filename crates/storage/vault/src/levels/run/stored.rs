//! One run: its keys, how far it is built, and reading its slots.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use veilram_crypto::{Key, Nonce, nonce};
use veilram_error::{Error, Result};

use super::dummies::{Dummies, SlotOrder};
use super::filter_page::FilterKeys;
use super::index::Index;
use super::job::Job;
use super::spec::RunSpec;
use crate::context::Epoch;
use crate::format::{Object, altered};
use crate::layout::sized;
use crate::names::RunName;
use crate::numbers::QueryNumber;
use crate::record::Record;

/// The kinds of thing sealed under a run's key, as the first word of their nonce.
const SLOT: u64 = 0;
pub(super) const HEADER: u64 = 1;
pub(super) const PAGE: u64 = 2;

pub(crate) struct Run {
    pub epoch: Arc<Epoch>,
    pub name: RunName,
    pub spec: RunSpec,
    pub job: Job,
    steps_done: AtomicU64,
    pub(super) seal_key: Key,
    pub(super) order: SlotOrder,
    pub(super) filter_keys: FilterKeys,
    pub(super) index: Mutex<Option<Arc<Index>>>,
    dummies: Mutex<Dummies>,
}

impl Run {
    /// All that is random about a run follows from its name, so whoever builds or rebuilds it
    /// writes the same bytes.
    pub fn new(epoch: Arc<Epoch>, name: RunName, spec: RunSpec, steps_done: u64) -> Self {
        let master = &epoch.master;
        Self {
            seal_key: master.derive("run seal", &name.0),
            order: SlotOrder::new(master.derive("run order", &name.0), &spec),
            filter_keys: FilterKeys::new(master, name),
            dummies: Mutex::new(Dummies::new(&master.derive("run dummies", &name.0))),
            index: Mutex::default(),
            steps_done: steps_done.into(),
            job: Job::new(&spec, epoch.context.settings.ram),
            epoch,
            name,
            spec,
        }
    }

    pub fn steps_done(&self) -> u64 {
        self.steps_done.load(SeqCst)
    }

    /// Notes that the first `count` steps are done, by whomever.
    pub fn finish_steps(&self, count: u64) {
        self.steps_done.fetch_max(count, SeqCst);
    }

    /// Whether its records are all written. A filter can be added to it at any time.
    pub fn has_data(&self) -> bool {
        self.steps_done() >= self.job.data_steps
    }

    /// Whether this instance can probe it.
    pub fn is_ready(&self) -> bool {
        self.steps_done() >= self.job.steps()
    }

    /// The buckets that are written so far.
    pub fn buckets_done(&self) -> u64 {
        self.steps_done().min(self.job.data_steps) << (self.spec.bucket_bits - self.spec.step_bits)
    }

    /// The slots of the dummies for `count` queries from number `first` on. Asking in the order of
    /// the queries is quickest.
    pub fn dummy_slots(&self, first: QueryNumber, count: usize) -> Vec<u32> {
        self.dummies.lock().slots(&self.order, first - self.spec.life.live_from, count)
    }

    pub fn segment(&self, bucket: u64, segment: u64) -> Object {
        Object::Segment { run: self.name, bucket, segment }
    }

    /// The object of a slot, and its offset there.
    pub fn address(&self, slot: u32) -> (Object, u64) {
        let spec = &self.spec;
        let slot = u64::from(slot);
        let segment = slot % spec.bucket_slots() / spec.segment_slots;
        let within = slot % spec.segment_slots * spec.geometry.slot_size() as u64;
        let object = self.segment(slot / spec.bucket_slots(), segment);
        (object, spec.slots_offset(segment) + within)
    }

    pub(super) fn slot_nonce(&self, slot: u64) -> Nonce {
        nonce([SLOT, self.epoch.context.settings.sampler.nonce_number(slot)])
    }

    /// Fills `sealed` with what a dummy in this slot looks like.
    pub fn seal_dummy(&self, slot: u32, sealed: &mut [u8]) {
        sealed.fill(0);
        self.seal_key.seal(&self.slot_nonce(slot.into()), &[], sealed);
    }

    /// Verifies a slot that was fetched. Returns `None` for a dummy.
    pub fn open_slot<'a>(&self, slot: u32, sealed: &'a mut [u8]) -> Result<Option<Record<'a>>> {
        self.open(self.slot_nonce(slot.into()), self.address(slot).0, sealed).map(Record::parse)
    }

    /// Reads a segment, and yields its records, and an error for each slot that is damaged.
    pub fn read_segment<'a>(
        &'a self,
        bucket: u64,
        segment: u64,
        buffer: &'a mut Vec<u8>,
    ) -> Result<impl Iterator<Item = Result<Record<'a>>>> {
        let spec = &self.spec;
        let object = self.segment(bucket, segment);
        let size = spec.geometry.slot_size();
        let buffer = sized(buffer, spec.segment_slots as usize * size);
        self.epoch.context.server.stream(object, spec.slots_offset(segment), buffer)?;
        let first = bucket * spec.bucket_slots() + segment * spec.segment_slots;
        Ok((first..).zip(buffer.chunks_exact_mut(size)).filter_map(move |(slot, sealed)| {
            self.open(self.slot_nonce(slot), object, sealed).map(Record::parse).transpose()
        }))
    }

    pub(super) fn open<'a>(
        &self,
        nonce: Nonce,
        object: Object,
        sealed: &'a mut [u8],
    ) -> Result<&'a [u8]> {
        self.seal_key.open(&nonce, &[], sealed).map_err(|_| altered(object))
    }
}

pub(super) fn overflow() -> Error {
    Error::other(
        "a run overflowed, which has a chance below 2^-64; `check --salvage` saves the files",
    )
}
