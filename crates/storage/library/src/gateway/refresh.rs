//! Permuting an array anew in one read and one write (K-oblivious shuffling; Patel, Persiano and
//! Yeo, 2018), given its touched blocks in the stash.
//!
//! The new slots are written in order. Each fetches its own block, or if that is in the stash, a
//! random unread one that takes its place there. So the store sees the untouched slots read in a
//! uniform order, whatever the new permutation is. The old array must never be probed again.

use std::ops::Range;

use parking_lot::{Condvar, Mutex};
use veilram_crypto::{Entropy, Key, Stream};
use veilram_error::Result;

use super::array::{Array, inverse, swap_if};
use super::workers::for_each_in_order;
use crate::slots::Slots;

/// The choice on which a refresh's secrecy rests. The product uses the method as it is, and the
/// audit overrides it to plant a leak.
pub(super) trait Sampler: Sync {
    /// Picks each block's position in the new array, given its position in the old one.
    fn positions(&self, old: &[u32], random: &mut Stream) -> Vec<u32> {
        random.permutation(old.len() as u32, old.len() as u32)
    }
}

/// The sampler of every gateway outside the audit.
pub(super) struct Sound;

impl Sampler for Sound {}

/// What one new slot needs.
struct Step {
    /// The old slot to read. The last new slots read none, since by then all blocks are in the
    /// stash.
    source: Option<u32>,
    /// The cell of the stash that is swapped with the block that was read.
    cell: u32,
    /// Whether the slot's own block is in that cell. If not, the swap is only pretended, to take
    /// the same time.
    is_stashed: bool,
}

/// Decides the reads and swaps for every new slot, before any block is moved.
fn plan_steps(old: &mut Array, positions: &[u32], random: &mut Stream) -> Vec<Step> {
    let stash_cells = old.touched.count as u32;
    let touched = &mut old.touched;
    // This follows which cell each stashed block is in.
    let mut cells: Vec<_> =
        (0..positions.len() as u32).map(|block| touched.rank(block).unwrap_or(0) as u32).collect();
    let step = |block: u32| {
        let is_stashed = touched.rank(block).is_some();
        let any_cell = random.below(stash_cells);
        let cell = if is_stashed { cells[block as usize] } else { any_cell };
        let fetched =
            (touched.count < positions.len()).then(|| touched.touch(block, random) as usize);
        fetched.inspect(|&fetched| cells[fetched] = cell);
        Step { source: fetched.map(|block| old.positions[block]), cell, is_stashed }
    };
    inverse(positions).into_iter().map(step).collect()
}

/// The stash, which the new objects have to use in their order.
struct OrderedStash {
    next_object: u64,
    cells: Vec<u8>,
}

pub(super) struct Refresh<'a> {
    /// Where the new array goes.
    pub folder: String,
    pub threads: usize,
    pub entropy: &'a Entropy,
    /// A callback that is told which fraction is done. An error from it ends the refresh.
    pub progress: &'a (dyn Fn(f64) -> Result<()> + Sync),
    pub sampler: &'a dyn Sampler,
}

impl Refresh<'_> {
    /// Writes the new array. `old` must have at least one touched block.
    pub fn run(self, mut old: Array) -> Result<Array> {
        let mut random = Stream::new(&Key::from_bytes(self.entropy.bytes()), 0);
        let positions = self.sampler.positions(&old.positions, &mut random);
        let steps = plan_steps(&mut old, &positions, &mut random);
        let store = old.slots.store.clone();
        let key = Key::from_bytes(self.entropy.bytes());
        let new = Slots { store, folder: self.folder, key, ..*old.slots };
        let objects: Vec<_> = new.objects(0..new.count).collect();
        let stash = Mutex::new(OrderedStash { next_object: 0, cells: old.stash });
        let stash_passed = Condvar::new();

        for_each_in_order(self.threads, objects.len() as u64, |number, buffer: &mut Vec<u8>| {
            let Range { start, end } = objects[number as usize];
            let steps = &steps[start as usize..end as usize];
            let sources: Vec<_> = steps
                .iter()
                .filter_map(|step| step.source.map(u64::from))
                .map(|slot| slot..slot + 1)
                .collect();
            buffer.resize(steps.len() * new.sealed_size(), 0);
            let fetched = old.slots.read(&sources, buffer);
            {
                // The stash is passed on even after a failed read, since later objects wait for it.
                let mut guard = stash.lock();
                stash_passed.wait_while(&mut guard, |stash| stash.next_object != number);
                for (step, block) in steps.iter().zip(buffer.chunks_mut(new.sealed_size())) {
                    swap_if(
                        step.is_stashed,
                        &mut guard.cells[step.cell as usize * new.size..][..new.size],
                        block,
                    );
                }
                guard.next_object += 1;
            }
            stash_passed.notify_all();
            fetched.and_then(|()| new.write(start, buffer))?;
            (self.progress)(start as f64 / new.count as f64)
        })?;
        Ok(Array::new(new, positions, stash.into_inner().cells))
    }
}
