//! What was written to a file and is not in the vault yet.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use super::appended::Appended;
use super::interface::AttributeChange;
use crate::attempt::Fault;
use crate::format::Time;
use crate::model::BlockLimits;
use crate::nodes::Patch;

/// Bytes at known offsets, by the number of their block.
#[derive(Default)]
pub(super) struct Patches {
    by_block: BTreeMap<u64, Arc<Patch>>,
    memory: u64,
}

impl Patches {
    pub fn write(&mut self, mut offset: u64, mut bytes: &[u8], limits: BlockLimits) {
        while !bytes.is_empty() {
            let start = (offset % limits.block_size) as usize;
            let (part, rest) = bytes.split_at(bytes.len().min(limits.block_size as usize - start));
            let number = offset / limits.block_size;
            self.memory -= self.by_block.get(&number).map_or(0, |patch| patch.memory());
            let patch = Arc::make_mut(self.by_block.entry(number).or_default());
            patch.write(start, part);
            self.memory += patch.memory();
            offset += part.len() as u64;
            bytes = rest;
        }
    }

    pub fn get(&self, block: u64) -> Option<&Patch> {
        self.by_block.get(&block).map(Arc::as_ref)
    }

    pub fn count(&self) -> usize {
        self.by_block.len()
    }

    pub fn first(&self, count: usize) -> impl Iterator<Item = (&u64, &Arc<Patch>)> {
        self.by_block.iter().take(count)
    }

    pub fn remove_first(&mut self, count: usize) {
        for (_, patch) in std::iter::from_fn(|| self.by_block.pop_first()).take(count) {
            self.memory -= patch.memory();
        }
    }

    /// Returns the offset behind the last byte.
    pub fn end(&self, limits: BlockLimits) -> u64 {
        let last = self.by_block.last_key_value();
        last.map_or(0, |(block, patch)| block * limits.block_size + patch.end() as u64)
    }
}

#[derive(Default)]
pub(super) struct Unwritten {
    pub patches: Patches,
    /// These bytes were written after all of `patches`.
    pub appended: Appended,
    /// When the first of the waiting bytes was written, and when the last.
    pub written: Option<(Instant, Time)>,
    /// Attributes that were set meanwhile, and when. They go with the first of the bytes.
    pub deferred: Option<(AttributeChange, Time)>,
    /// Why bytes were dropped, until a write or a sync has reported it.
    pub failure: Option<Fault>,
    /// The accesses that storing this run of writes has taken, which decide on its padding.
    pub accesses: Option<u64>,
    /// The blocks, fillers included, that copying the file out of its blob still has to take.
    pub copy_left: u64,
    /// Whether the writer has filled a whole batch since the file was last stored completely.
    pub is_streaming: bool,
}

impl Unwritten {
    pub fn is_empty(&self) -> bool {
        self.patches.count() == 0 && self.appended.is_empty()
    }

    /// Returns whether a sync has nothing to store and nothing to report.
    pub fn is_settled(&self) -> bool {
        self.is_empty() && self.failure.is_none()
    }

    /// Returns the file's size once all is stored, if nobody else changes it meanwhile.
    pub fn size(&self, stored: u64, limits: BlockLimits) -> u64 {
        stored.max(self.patches.end(limits)) + self.appended.length() as u64
    }

    pub fn blocks(&self, limits: BlockLimits) -> u64 {
        self.patches.count() as u64 + (self.appended.length() as u64).div_ceil(limits.block_size)
    }

    pub fn memory(&self) -> u64 {
        self.patches.memory + self.appended.memory()
    }

    pub fn note_write(&mut self) {
        let since = self.written.map_or_else(Instant::now, |(since, _)| since);
        self.written = Some((since, Time::now()));
        if let Some((change, at)) = &mut self.deferred {
            change.modified = None;
            *at = Time::now();
        }
    }
}
