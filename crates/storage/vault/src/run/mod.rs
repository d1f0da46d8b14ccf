//! A run: an immutable, shuffled set of records and dummies (the paper's level and generation).
//!
//! The storage learns the run's [`RunSpec`], and for each probe a uniform bucket and a uniform
//! slot of that bucket that was never probed before.

mod dummies;
mod filter;
mod header;
mod index;
mod spec;
mod write;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use dummies::Dummies;
pub(crate) use filter::FilterPlan;
pub(crate) use header::{Header, read_headers};
use index::Index;
use parking_lot::Mutex;
pub(crate) use spec::{ENTRY_SIZE, Life, RunSpec, Slice, record_room};
use veilram_audit::Leak;
use veilram_crypto::{Key, Nonce, Stream, nonce};
use veilram_error::{Error, Result};
pub(crate) use write::Contents;

use crate::context::Epoch;
use crate::job::Job;
use crate::record::{BlockKey, Record};
use crate::server::{Name, Object};

/// The kinds of thing sealed under a run's key, as the first word of their nonce.
const SLOT: u64 = 0;
const HEADER: u64 = 1;
const PAGE: u64 = 2;

pub(crate) struct Run {
    pub epoch: Arc<Epoch>,
    pub name: Name,
    pub spec: RunSpec,
    pub job: Job,
    steps_done: AtomicU64,
    seal_key: Key,
    order_key: Key,
    filter_keys: filter::Keys,
    index: Mutex<Option<Arc<Index>>>,
    dummies: Mutex<Dummies>,
}

impl Run {
    /// All that is random about a run follows from its name, so whoever builds or rebuilds it
    /// writes the same bytes.
    pub fn new(epoch: Arc<Epoch>, name: Name, spec: RunSpec, steps_done: u64) -> Self {
        let master = &epoch.context.master;
        Self {
            seal_key: master.derive("run seal", &name),
            order_key: master.derive("run order", &name),
            filter_keys: filter::Keys::new(master, &name),
            dummies: Mutex::new(Dummies::new(&master.derive("run dummies", &name))),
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

    /// The first `count` slots of a bucket's secret order. Dummies take them from the front, and
    /// records from the back.
    fn order(&self, bucket: u64, count: u32) -> Vec<u32> {
        Stream::new(&self.order_key, bucket).permutation(self.spec.bucket_slots() as u32, count)
    }

    /// The slots of the dummies for `count` queries from number `first` on. Quickest in query order.
    pub fn dummy_slots(&self, first: u64, count: usize) -> Vec<u32> {
        self.dummies.lock().slots(self, first - self.spec.life.live_from, count)
    }

    /// The round trips that [`Run::locate`] takes now, at least.
    pub fn lookup_trips(&self) -> u64 {
        u64::from(!self.job.held || self.index.lock().is_none())
    }

    /// The slot of each key that is still sought (`Some`) and lies in this run.
    pub fn locate(&self, first: u64, sought: &[Option<BlockKey>]) -> Result<Vec<Option<u32>>> {
        if !self.job.held {
            return self.locate_remotely(first, sought);
        }
        let index = self.index()?;
        Ok(sought.iter().map(|key| index.find((*key)?)).collect())
    }

    /// The held index, downloaded on first use.
    pub fn index(&self) -> Result<Arc<Index>> {
        let mut held = self.index.lock();
        let index = held.take().map_or_else(|| Index::load(self).map(Arc::new), Ok)?;
        Ok(held.insert(index).clone())
    }

    pub fn segment(&self, bucket: u64, segment: u64) -> Object {
        Object::Segment { run: self.name, bucket, segment }
    }

    /// The object of a slot, and its offset there.
    pub fn address(&self, slot: u32) -> (Object, u64) {
        let (spec, slot) = (&self.spec, u64::from(slot));
        let segment = slot % spec.bucket_slots() / spec.segment_slots;
        let within = slot % spec.segment_slots * spec.geometry.slot_size() as u64;
        let object = self.segment(slot / spec.bucket_slots(), segment);
        (object, spec.slots_offset(segment) + within)
    }

    fn slot_nonce(&self, slot: u64) -> Nonce {
        let is_repeated = self.epoch.context.settings.leak == Some(Leak::RepeatedNonce);
        nonce([SLOT, if is_repeated { 0 } else { slot }])
    }

    /// What a dummy in this slot looks like.
    pub fn seal_dummy(&self, slot: u32, sealed: &mut [u8]) {
        sealed.fill(0);
        self.seal_key.seal(&self.slot_nonce(slot.into()), &[], sealed);
    }

    /// Verifies a slot that was fetched. `None` for a dummy.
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
        let (spec, object) = (&self.spec, self.segment(bucket, segment));
        let size = spec.geometry.slot_size();
        let buffer = crate::lanes::sized(buffer, spec.segment_slots as usize * size);
        self.epoch.context.server.stream(object, spec.slots_offset(segment), buffer)?;
        let first = bucket * spec.bucket_slots() + segment * spec.segment_slots;
        Ok((first..).zip(buffer.chunks_exact_mut(size)).filter_map(move |(slot, sealed)| {
            self.open(self.slot_nonce(slot), object, sealed).map(Record::parse).transpose()
        }))
    }

    fn open<'a>(&self, nonce: Nonce, object: Object, sealed: &'a mut [u8]) -> Result<&'a [u8]> {
        self.seal_key.open(&nonce, &[], sealed).map_err(|_| altered(object))
    }
}

pub(crate) fn altered(object: Object) -> Error {
    Error::tampered(format!("the vault's storage was altered: {object} fails its check"))
}

fn overflow() -> Error {
    Error::other(
        "a run overflowed, which has a chance below 2^-64; `check --salvage` saves the files",
    )
}
