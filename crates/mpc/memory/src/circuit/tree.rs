//! The tree of buckets with its stash, and the eviction that moves blocks down in one pass.

use std::collections::HashMap;

use veilram_circuit::{Party, Wire};

pub(super) const BUCKET: usize = 4;
/// The slots in the stash. With buckets of four, two evictions an access and the hole of the
/// removed block filled, the paper bounds the chance that the stash holds more than `r` blocks by
/// 14 e^-r. This size makes that 2^-80 an access, and so 2^-40 over 2^40 of them. One more slot
/// takes the block that is added.
pub(super) const STASH: usize = {
    let mut blocks = 0;
    let mut chance = 14.0;
    while chance > 1.0 / (1u128 << 80) as f64 {
        blocks += 1;
        chance /= std::f64::consts::E;
    }
    blocks + 1
};

/// The stash and the buckets. Each slot holds a bit that says whether it is full, an index, a leaf,
/// and the value.
pub(super) struct Tree {
    party: Party,
    /// The width of an index, and of a leaf.
    bits: usize,
    /// The wires in a slot.
    slot: usize,
    stash: Vec<Wire>,
    /// The buckets, by their depth and path. Those that were never touched are absent, and count as
    /// empty.
    buckets: HashMap<u64, Vec<Wire>>,
    evictions: u64,
    /// This wire is set once a block has found the stash full.
    pub overflow: Wire,
}

fn xor_rows(rows: &[Wire], stride: usize) -> Vec<Wire> {
    let mut sum = vec![0; stride];
    rows.chunks_exact(stride)
        .for_each(|row| sum.iter_mut().zip(row).for_each(|(sum, wire)| *sum ^= wire));
    sum
}

/// Swaps `held` with the one slot that is chosen, if there is one.
fn swap(party: &Party, chosen: &[Wire], slots: &mut [Wire], held: &mut [Wire]) {
    let differences: Vec<_> =
        slots.iter().zip(held.iter().cycle()).map(|(slot, held)| slot ^ held).collect();
    let changes = party.mask(chosen, &differences);
    slots.iter_mut().zip(&changes).for_each(|(wire, change)| *wire ^= change);
    let change = xor_rows(&changes, held.len());
    held.iter_mut().zip(change).for_each(|(wire, change)| *wire ^= change);
}

impl Tree {
    pub fn new(party: &Party, entries: u64, bits: usize, width: usize) -> Self {
        let slot = 1 + 2 * bits + width;
        let stash = vec![0; STASH.min(entries as usize) * slot];
        Self {
            party: party.clone(),
            bits,
            slot,
            stash,
            buckets: HashMap::new(),
            evictions: 0,
            overflow: 0,
        }
    }

    /// Calls `work` with the stash and then the buckets from the root to `leaf`, and stores what it
    /// leaves. A leaf's lowest bit chooses the first branch, so counting upwards visits the paths
    /// in reverse lexicographic order.
    fn with_path<T>(&mut self, leaf: u64, work: impl FnOnce(&Self, &mut [Wire]) -> T) -> T {
        let bucket = BUCKET * self.slot;
        let stash = self.stash.len();
        let nodes = (0..=self.bits).map(|depth| 1 << depth | leaf & !(!0 << depth));
        let mut path = self.stash.clone();
        for (depth, node) in nodes.clone().enumerate() {
            path.extend(self.buckets.get(&node).into_iter().flatten());
            path.resize(stash + (depth + 1) * bucket, 0);
        }
        let value = work(self, &mut path);
        self.stash.copy_from_slice(&path[..stash]);
        for (node, wires) in nodes.zip(path[stash..].chunks(bucket)) {
            wires.clone_into(self.buckets.entry(node).or_default());
        }
        value
    }

    /// Takes the block with this index off its path, if `valid`. Returns its value, or zeros.
    pub fn remove(&mut self, leaf: u64, valid: Wire, index: &[Wire]) -> Vec<Wire> {
        self.with_path(leaf, |tree @ Self { party, slot, bits, .. }, path| {
            let hits = party
                .mask(&[valid], &party.matches(&[&[party.one()], index].concat(), path, *slot));
            let values: Vec<_> =
                path.chunks_exact(*slot).flat_map(|slot| &slot[1 + 2 * bits..]).copied().collect();
            path.iter_mut().step_by(*slot).zip(&hits).for_each(|(is_full, hit)| *is_full ^= hit);
            // An eviction that ends where the block was fills its hole.
            let in_buckets = &hits[tree.stash.len() / slot..];
            let above_hole = (0..=*bits).map(|depth| xor_rows(&in_buckets[depth * BUCKET..], 1)[0]);
            tree.evict(leaf, path, &above_hole.collect::<Vec<_>>());
            xor_rows(&party.mask(&hits, &values), slot - 1 - 2 * bits)
        })
    }

    /// Adds a block to the stash, and evicts along the next two paths in reverse lexicographic order.
    pub fn insert(&mut self, valid: Wire, index: &[Wire], leaf: &[Wire], value: &[Wire]) {
        let party = &self.party;
        let mut block = [&[valid], index, leaf, value].concat();
        let is_full: Vec<_> = self.stash.iter().step_by(self.slot).copied().collect();
        swap(party, &party.firsts(&party.not(&is_full), 1), &mut self.stash, &mut block);
        self.overflow =
            party.not(&party.and(party.not(&[self.overflow]), &party.not(&block[..1])))[0];
        for _ in 0..2 {
            let leaf = self.evictions;
            self.evictions += 1;
            self.with_path(leaf, |tree, path| {
                tree.evict(leaf, path, &vec![tree.party.one(); tree.bits + 1])
            });
        }
    }

    /// Moves blocks down the path in one pass, holding at most one at a time. Only the buckets that
    /// are `open` receive a block.
    fn evict(&self, leaf: u64, path: &mut [Wire], open: &[Wire]) {
        let chosen = self.plan_eviction(leaf, path, open);
        let (stash, buckets) = path.split_at_mut(self.stash.len());
        let mut held = vec![0; self.slot];
        let mut chosen = &chosen[..];
        for slots in std::iter::once(stash).chain(buckets.chunks_mut(BUCKET * self.slot)) {
            let here;
            (here, chosen) = chosen.split_at(slots.len() / self.slot);
            swap(&self.party, here, slots, &mut held);
        }
    }

    /// Returns a wire for each slot and each depth, which is set if no block up to that slot may
    /// lie so deep.
    fn beyond_reach(&self, leaf: u64, path: &[Wire]) -> Vec<Wire> {
        let party = &self.party;
        let slots = path.len() / self.slot;
        let depths = self.bits + 1;
        let mut agrees: Vec<_> = path.iter().step_by(self.slot).copied().collect();
        for bit in 0..self.bits {
            let flip = if leaf >> bit & 1 == 1 { 0 } else { party.one() };
            agrees
                .extend(path.chunks_exact(self.slot).map(|slot| slot[1 + self.bits + bit] ^ flip));
        }
        let reaches = party.prefixes(agrees, slots);
        party.prefixes(
            (0..slots * depths)
                .map(|at| reaches[at % depths * slots + at / depths] ^ party.one())
                .collect(),
            depths,
        )
    }

    /// Returns a wire for each slot, which is set if the held block is swapped with that slot. The
    /// stash and each bucket have at most one. This is the paper's PrepareDeepest and
    /// PrepareTarget.
    fn plan_eviction(&self, leaf: u64, path: &[Wire], open: &[Wire]) -> Vec<Wire> {
        let party = &self.party;
        let slots = path.len() / self.slot;
        let depths = self.bits + 1;
        let stash = slots - BUCKET * depths;
        let beyond = self.beyond_reach(leaf, path);

        // A record is a block that may go deeper than all before it. A level's last is its deepest.
        let before = |slot: usize, depth| {
            if slot == 0 { party.one() } else { beyond[(slot - 1) * depths + depth] }
        };
        let unchanged = (0..depths).flat_map(|depth| (0..slots).map(move |slot| (slot, depth)));
        let unchanged = unchanged
            .map(|(slot, depth)| beyond[slot * depths + depth] ^ before(slot, depth) ^ party.one());
        let is_record = party.not(&party.all(unchanged.collect(), slots));
        let mut deepest_in_stash =
            party.firsts(&is_record[..stash].iter().rev().copied().collect::<Vec<_>>(), 1);
        deepest_in_stash.reverse();
        // The candidates run from each bucket's last slot to its first. Each row has the records of
        // all buckets, and then their empty slots.
        let slot_at = |rank: usize, depth: usize| stash + depth * BUCKET + BUCKET - 1 - rank;
        let mut candidates = Vec::new();
        for rank in 0..BUCKET {
            candidates.extend((0..depths).map(|depth| is_record[slot_at(rank, depth)]));
            candidates.extend(
                (0..depths).map(|depth| path[slot_at(rank, depth) * self.slot] ^ party.one()),
            );
        }
        let firsts = party.firsts(&candidates, 2 * depths);
        let any = xor_rows(&firsts, 2 * depths);

        // Going upwards, a bucket that can take a block from above seeks one, until the next record
        // is met. A bucket has room if it has an empty slot, or gives its own record away.
        let can_receive: Vec<_> =
            (0..depths).map(|depth| before(stash + depth * BUCKET, depth) ^ party.one()).collect();
        let can_receive = party.and(can_receive, open);
        let receives = party.and(any.clone(), &can_receive.repeat(2));
        let mut seeks = vec![0; depths + 1];
        for depth in (0..depths).rev() {
            let if_sought = any[depth] ^ party.one() ^ receives[depth];
            let otherwise = receives[depths + depth];
            seeks[depth] =
                otherwise ^ party.and(vec![seeks[depth + 1]], &[if_sought ^ otherwise])[0];
        }
        let fills = party.and(party.not(&seeks[1..]), &can_receive);
        let mut enabled = [&seeks[1..], &fills[..]].concat().repeat(BUCKET);
        enabled.extend(vec![seeks[0]; stash]);
        let picks = party.and(enabled, &[firsts, deepest_in_stash].concat());
        let (in_buckets, in_stash) = picks.split_at(2 * BUCKET * depths);
        let in_bucket = |at: usize| {
            let first = (BUCKET - 1 - at % BUCKET) * 2 * depths + at / BUCKET;
            in_buckets[first] ^ in_buckets[first + depths]
        };
        in_stash.iter().copied().chain((0..BUCKET * depths).map(in_bucket)).collect()
    }
}

#[cfg(test)]
mod tests {
    use veilram_circuit::Clear;
    use veilram_crypto::Stream;

    use super::*;

    /// The paper's slow definition of an eviction, on leaves alone. Level 0 is the stash.
    fn evict_plainly(levels: &mut [Vec<u64>], leaf: u64, mut level: usize) {
        let last = levels.len() - 1;
        let reach = |block: u64| ((block ^ leaf).trailing_zeros() as usize + 1).min(last);

        while level >= 1 {
            let blocks = (0..level).flat_map(|from| {
                levels[from].iter().enumerate().map(move |(at, &block)| (from, at, block))
            });
            let deepest = blocks.min_by_key(|&(from, _, block)| (usize::MAX - reach(block), from));
            match deepest
                .filter(|&(_, _, block)| levels[level].len() < BUCKET && reach(block) >= level)
            {
                Some((from, at, block)) => {
                    levels[from].remove(at);
                    levels[level].push(block);
                    level = from;
                }
                None => level -= 1,
            }
        }
    }

    #[test]
    fn an_eviction_moves_what_the_papers_definition_moves() {
        let party = Party::new(Clear::new(false));
        let mut random = Stream::seeded(1);
        let bits = 4;
        let tree = Tree::new(&party, 6, bits, 0);
        for trial in 0..2000 {
            let leaf = u64::from(random.below(16));
            let mut path = Vec::new();
            for slot in 0..6 + BUCKET * (bits + 1) {
                let shared = !(!0 << (slot.saturating_sub(6) / BUCKET));
                let block = u64::from(random.below(16)) & !shared | leaf & shared;
                let is_full = random.below(10) < trial % 10;
                path.extend(
                    party
                        .constant(u128::from(is_full) | u128::from(block) << (1 + bits), tree.slot)
                        .wires(),
                );
            }
            let leaves = |slots: &[Wire]| -> Vec<u64> {
                let full = slots.chunks(tree.slot).filter(|slot| slot[0] == 1);
                full.map(|slot| {
                    slot[1 + bits..].iter().rev().fold(0, |leaf, &bit| leaf << 1 | bit as u64)
                })
                .collect()
            };
            let levels = |path: &[Wire]| -> Vec<Vec<u64>> {
                let (stash, buckets) = path.split_at(6 * tree.slot);
                std::iter::once(stash)
                    .chain(buckets.chunks(BUCKET * tree.slot))
                    .map(leaves)
                    .collect()
            };
            let mut expected = levels(&path);
            let open = (trial as usize / 10 % 9).min(bits + 1);
            evict_plainly(&mut expected, leaf, open);
            tree.evict(
                leaf,
                &mut path,
                &(0..=bits).map(|depth| (depth < open).into()).collect::<Vec<_>>(),
            );
            let mut found = levels(&path);
            for level in found.iter_mut().chain(&mut expected) {
                // Of equally deep blocks, either may move.
                level.iter_mut().for_each(|block| *block = (*block ^ leaf).trailing_zeros().into());
                level.sort_unstable();
            }
            assert_eq!(found, expected);
        }
    }
}
