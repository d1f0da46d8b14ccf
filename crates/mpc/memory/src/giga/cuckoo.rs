//! The cuckoo table, which the builder lays out in the clear. No other party sees the rows' tags.

pub(super) const EMPTY: u32 = u32::MAX;

pub(super) struct Placement {
    /// The row in each slot of the table's first side, and then of its second.
    pub slots: Vec<u32>,
    /// The rows without a slot.
    pub stash: Vec<u32>,
}

/// Returns a tag's slot on side `which`, where each side has `side` slots.
#[inline]
pub(super) fn slot(tag: u128, side: usize, which: usize) -> usize {
    which * side + ((tag as u64 >> (32 * which)) as usize & (side - 1))
}

/// Returns the 80 bits that a slot keeps of a tag. They are independent of those that chose the
/// slot.
#[inline]
pub(super) fn fingerprint(tag: u128, which: usize) -> u128 {
    let other_choice = (tag as u64 >> (32 * (1 - which))) as u32;
    (tag >> 64 & !(!0 << 48)) | u128::from(other_choice) << 48
}

/// Places as many rows as any assignment could.
pub(super) fn place(tags: &[u128], side: usize) -> Placement {
    let mut slots = vec![EMPTY; 2 * side];
    let mut homeless: Vec<u32> = (0..tags.len() as u32).collect();
    // Most rows find a free slot. Without a branch on it, the cache misses overlap.
    for which in 0..2 {
        let mut left = 0;
        for at in 0..homeless.len() {
            let row = homeless[at];
            let slot = &mut slots[slot(tags[row as usize], side, which)];
            homeless[left] = std::mem::replace(slot, row);
            left += usize::from(homeless[left] != EMPTY);
        }
        homeless.truncate(left);
    }
    homeless.retain(|&row| !insert(&mut slots, tags, side, row));
    Placement { slots, stash: homeless }
}

/// Inserts `row` by evicting one row after another, and returns whether there was room. A walk that
/// throws the new row out of both its slots has gone round two cycles, so there is none.
fn insert(slots: &mut [u32], tags: &[u128], side: usize, row: u32) -> bool {
    let mut moving = row;
    let mut which = 0;
    let mut evictions = 0;
    while moving != EMPTY && evictions < 2 {
        moving = std::mem::replace(&mut slots[slot(tags[moving as usize], side, which)], moving);
        evictions += usize::from(moving == row);
        which = 1 - which;
    }
    moving == EMPTY
}

impl Placement {
    /// Moves rows to the stash until it has its public size.
    pub fn fill_stash(&mut self, size: usize) {
        let placed = self.slots.iter_mut().filter(|row| **row != EMPTY);
        let missing = size.saturating_sub(self.stash.len());
        self.stash.extend(placed.take(missing).map(|row| std::mem::replace(row, EMPTY)));
    }
}

#[cfg(test)]
mod tests {
    use veilram_kernel::{Isa, Prg};

    use super::*;

    /// In each component of the graph, the edges beyond its vertices cannot be placed.
    fn least_stash(tags: &[u128], side: usize) -> usize {
        let mut component: Vec<_> = (0..2 * side).collect();
        for &tag in tags {
            let [a, b] = [0, 1].map(|which| component[slot(tag, side, which)]);
            component.iter_mut().filter(|name| **name == a).for_each(|name| *name = b);
        }
        let edges =
            |name| tags.iter().filter(|&&tag| component[slot(tag, side, 0)] == name).count();
        let vertices = |name| component.iter().filter(|&&other| other == name).count();
        (0..2 * side).map(|name| edges(name).saturating_sub(vertices(name))).sum()
    }

    #[test]
    fn every_row_is_placed_or_stashed_and_the_stash_is_minimal() {
        let mut prg = Prg::new(Isa::best(), 2);
        for trial in 0..600 {
            let tags = prg.blocks(trial % 40);
            let Placement { slots, stash } = place(&tags, 16);
            assert_eq!(stash.len(), least_stash(&tags, 16));
            for (row, &tag) in (0..).zip(&tags) {
                let homes = [0, 1].map(|which| slots[slot(tag, 16, which)]);
                assert_eq!(homes.iter().chain(&stash).filter(|&&other| other == row).count(), 1);
            }
        }
    }
}
