//! A permuted copy of the collection, and the blocks of it that have been touched (section 4.2).
//!
//! The paper adds dummy slots. Here a repeated read takes a real block that is still untouched.
//! The store sees the same, a uniform slot among the unread, and checks are alike for all.

use std::sync::Arc;

use veilram_crypto::Stream;

use super::budget::returnable;
use crate::slots::Slots;

pub(super) struct Array {
    pub slots: Arc<Slots>,
    /// The slot that each block lies in.
    pub positions: Vec<u32>,
    pub touched: Touched,
    /// The touched blocks, in the order of their touching.
    pub stash: Vec<u8>,
}

/// The set of touched blocks, kept so that a uniform untouched one can be drawn in constant time.
pub(super) struct Touched {
    /// All blocks. The first `count` are the touched ones, in the order of their touching.
    blocks: Vec<u32>,
    /// The index of each block in `blocks`.
    ranks: Vec<u32>,
    pub count: usize,
}

impl Touched {
    /// Returns how many blocks were touched before this one, if it is touched. That is also its
    /// cell in the stash.
    pub fn rank(&self, block: u32) -> Option<usize> {
        Some(self.ranks[block as usize] as usize).filter(|&rank| rank < self.count)
    }

    /// Touches `block`, or a random untouched one if it is touched already, and returns which.
    pub fn touch(&mut self, block: u32, random: &mut Stream) -> u32 {
        let decoy = self.count + random.below((self.blocks.len() - self.count) as u32) as usize;
        let own = self.ranks[block as usize] as usize;
        let rank = if own < self.count { decoy } else { own };
        self.blocks.swap(self.count, rank);
        for at in [self.count, rank] {
            self.ranks[self.blocks[at] as usize] = at as u32;
        }
        self.count += 1;
        self.blocks[self.count - 1]
    }
}

impl Array {
    pub fn new(slots: Slots, positions: Vec<u32>, stash: Vec<u8>) -> Self {
        let all = || (0..positions.len() as u32).collect();
        let touched = Touched { blocks: all(), ranks: all(), count: 0 };
        Self { slots: Arc::new(slots), positions, touched, stash }
    }

    /// Returns how many blocks the stash has room for.
    pub fn room(&self) -> usize {
        self.stash.len() / self.slots.size
    }

    /// Gives the stash room for `reads` blocks, or for those that it holds.
    pub fn fit(&mut self, reads: usize) {
        let size = reads.max(self.touched.count) * self.slots.size;
        if self.touched.count == 0 && size != self.stash.len() {
            self.stash = returnable(size);
        } else if size < self.stash.len() {
            self.stash.truncate(size);
            self.stash.shrink_to_fit();
        }
    }
}

/// Inverts the permutation: returns the block that each position holds.
pub(super) fn inverse(positions: &[u32]) -> Vec<u32> {
    let mut blocks = vec![0; positions.len()];
    (0..).zip(positions).for_each(|(block, &position)| blocks[position as usize] = block);
    blocks
}

/// Swaps the bytes if `condition` holds, and takes the same time either way. Whether a block came
/// from the stash is the secret, and the store and the readers have clocks.
pub(super) fn swap_if(condition: bool, a: &mut [u8], b: &mut [u8]) {
    let mask = std::hint::black_box(0u8.wrapping_sub(condition.into()));
    for (a, b) in a.iter_mut().zip(b) {
        let difference = (*a ^ *b) & mask;
        *a ^= difference;
        *b ^= difference;
    }
}

/// Copies the bytes if `condition` holds, and takes the same time either way.
pub(super) fn copy_if(condition: bool, from: &[u8], to: &mut [u8]) {
    let mask = std::hint::black_box(0u8.wrapping_sub(condition.into()));
    to.iter_mut().zip(from).for_each(|(to, from)| *to ^= (*to ^ from) & mask);
}
