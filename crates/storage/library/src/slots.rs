//! Sealed slots of one size, a few to an object. The master, the arrays and the shuffle's tiles are
//! all stored in this way.

use std::ops::Range;
use std::sync::Arc;

use veilram_crypto::{Key, TAG_SIZE, nonce};
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::{BlobStore, Read};

use crate::format::MASTERS;

pub(crate) struct Slots {
    pub store: Arc<dyn BlobStore>,
    pub folder: String,
    /// The key serves these slots alone, so that no other can stand in for one of them.
    pub key: Key,
    /// The size of a slot, without its tag.
    pub size: usize,
    pub count: u64,
    /// A new object begins every `run` slots, and within a run every `per_object`.
    pub run: u64,
    pub per_object: u64,
}

/// Explains a missing object. It was tampered with, unless the whole store is away, like a disk
/// that is not mounted.
pub(crate) fn explain_missing(store: &dyn BlobStore, error: Error) -> Error {
    if error.kind() != ErrorKind::NotFound {
        return error;
    }
    let away = |why: String| Error::new(ErrorKind::Unreachable, why);
    match store.list(MASTERS) {
        Ok(editions) if editions.is_empty() => away(format!(
            "the library's store is missing or empty; mount it, or publish again ({error})"
        )),
        Ok(_) => Error::tampered(format!("the library's storage is damaged: {error}")),
        Err(cause) => away(format!("the library's store cannot be reached: {cause}")),
    }
}

impl Slots {
    pub fn sealed_size(&self) -> usize {
        self.size + TAG_SIZE
    }

    /// Returns the slots that share an object with `slot`.
    pub fn object(&self, slot: u64) -> Range<u64> {
        let in_run = slot % self.run;
        let first = slot - in_run % self.per_object;
        first..(first + self.per_object).min(slot - in_run + self.run).min(self.count)
    }

    /// Cuts a range of slots where objects end.
    pub fn objects(&self, slots: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let from =
            move |first| (first < slots.end).then(|| first..self.object(first).end.min(slots.end));
        std::iter::successors(from(slots.start), move |before| from(before.end))
    }

    pub fn name(&self, slot: u64) -> String {
        format!("{}/{}", self.folder, self.object(slot).start)
    }

    /// Seals one whole object in place, and stores it.
    pub fn write(&self, first: u64, buffer: &mut [u8]) -> Result<()> {
        for (slot, sealed) in (first..).zip(buffer.chunks_exact_mut(self.sealed_size())) {
            self.key.seal(&nonce([slot]), &[], sealed);
        }
        self.store.put(&self.name(first), buffer)
    }

    /// Reads ranges, each within one object, to the front of `buffer`, and opens them in place.
    pub fn read(&self, ranges: &[Range<u64>], buffer: &mut [u8]) -> Result<()> {
        let size = self.sealed_size();
        let mut rest = &mut *buffer;
        let mut reads = Vec::with_capacity(ranges.len());
        for range in ranges {
            let (buffer, others) = rest.split_at_mut((range.end - range.start) as usize * size);
            let offset = (range.start - self.object(range.start).start) * size as u64;
            reads.push(Read { name: self.name(range.start), offset, buffer });
            rest = others;
        }
        self.store.read(&mut reads).map_err(|error| explain_missing(&*self.store, error))?;
        let mut each = ranges.iter().cloned().flatten().zip(buffer.chunks_exact_mut(size));
        match each.find_map(|(slot, sealed)| {
            self.key.open(&nonce([slot]), &[], sealed).err().and(Some(slot))
        }) {
            Some(slot) => Err(Error::tampered(format!(
                "the library's storage was altered or replayed, in {}",
                self.name(slot)
            ))),
            None => Ok(()),
        }
    }
}
