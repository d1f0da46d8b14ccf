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
use super::crew::share_out;
use crate::slots::Slots;

/// What one new slot needs.
struct Step {
    /// The last slots have none: their blocks are all in the stash.
    source: Option<u32>,
    cell: u32,
    /// Whether the block is in that cell. If not, the cell is touched only for the time it takes.
    is_stashed: bool,
}

fn plan(old: &mut Array, positions: &[u32], random: &mut Stream) -> Vec<Step> {
    let (held, touched) = (old.touched.count as u32, &mut old.touched);
    let mut cells: Vec<_> =
        (0..positions.len() as u32).map(|block| touched.rank(block).unwrap_or(0) as u32).collect();
    let step = |block: u32| {
        let (is_stashed, any_cell) = (touched.rank(block).is_some(), random.below(held));
        let cell = if is_stashed { cells[block as usize] } else { any_cell };
        let fetched =
            (touched.count < positions.len()).then(|| touched.touch(block, random) as usize);
        fetched.inspect(|&fetched| cells[fetched] = cell);
        Step { source: fetched.map(|block| old.positions[block]), cell, is_stashed }
    };
    inverse(positions).into_iter().map(step).collect()
}

pub(super) struct Refresh<'a> {
    /// Where the new array goes.
    pub folder: String,
    pub threads: usize,
    pub entropy: &'a Entropy,
    /// Told the part that is done. An error ends the refresh.
    pub progress: &'a (dyn Fn(f64) -> Result<()> + Sync),
    /// For the audit: keeps the permutation.
    pub leaky: bool,
}

impl Refresh<'_> {
    /// `old` has at least one touched block.
    pub fn run(self, mut old: Array) -> Result<Array> {
        let mut random = Stream::new(&Key::from_bytes(self.entropy.bytes()), 0);
        let count = old.positions.len() as u32;
        let positions =
            if self.leaky { old.positions.clone() } else { random.permutation(count, count) };
        let steps = plan(&mut old, &positions, &mut random);
        let (store, key) = (old.slots.store.clone(), Key::from_bytes(self.entropy.bytes()));
        let new = Slots { store, folder: self.folder, key, ..*old.slots };
        let objects: Vec<_> = new.objects(0..new.count).collect();
        let (stash, turn_passed) = (Mutex::new((0, old.stash)), Condvar::new());

        share_out(self.threads, objects.len() as u64, |number, buffer: &mut Vec<u8>| {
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
                // Also after an error, since later objects wait for this turn to pass.
                let mut guard = stash.lock();
                turn_passed.wait_while(&mut guard, |(turn, _)| *turn != number);
                for (step, block) in steps.iter().zip(buffer.chunks_mut(new.sealed_size())) {
                    swap_if(
                        step.is_stashed,
                        &mut guard.1[step.cell as usize * new.size..][..new.size],
                        block,
                    );
                }
                guard.0 += 1;
            }
            turn_passed.notify_all();
            fetched.and_then(|()| new.write(start, buffer))?;
            (self.progress)(start as f64 / new.count as f64)
        })?;
        Ok(Array::new(new, positions, stash.into_inner().1))
    }
}
