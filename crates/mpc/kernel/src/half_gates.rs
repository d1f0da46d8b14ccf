//! Garbled AND gates of two blocks each, with free XOR (Zahur, Rosulek and Evans, 2015).
//!
//! A wire's label for 1 is its label for 0, XOR `delta`, whose lowest bit is set.

use std::ops::Range;

use crate::{Aes, Isa, Prg};

/// The blocks that the portable code encrypts in one call.
const GROUP: usize = 32;
/// `delta` has 127 secret bits, so a search for it takes 2^127 / 128 = 2^120 steps.
const TWEAKS_PER_KEY: usize = 128;
/// A gate takes two tweaks.
const GATES_PER_KEY: usize = TWEAKS_PER_KEY / 2;

/// Returns all ones if the label's lowest bit, its colour, is set, and else zero.
#[inline(always)]
pub fn colour(label: u128) -> u128 {
    (label & 1).wrapping_neg()
}

/// The tweakable circular correlation-robust hash AES(AES(x) ^ tweak) ^ AES(x) (Guo, Katz, Wang
/// and Yu, 2020). It counts its tweaks, so both sides have to hash in the same order.
///
/// A search for `delta` gains from every tweak that was used under one AES key (Guo, Katz, Wang,
/// Weng and Yu, 2020), so no key serves more than `TWEAKS_PER_KEY`.
pub struct Hash {
    isa: Isa,
    keys: Prg,
    aes: Aes,
    tweak: u64,
}

impl Hash {
    /// Starts from a key that is public, and fresh for each session.
    pub fn new(isa: Isa, key: u128) -> Self {
        let mut keys = Prg::new(isa, key);
        Self { isa, aes: Aes::new(isa, keys.block()), keys, tweak: 0 }
    }

    /// Takes a new key, unless the present one can serve so many more tweaks.
    #[inline]
    fn make_room(&mut self, tweaks: usize) {
        if self.tweak as usize + tweaks > TWEAKS_PER_KEY {
            self.aes = Aes::new(self.isa, self.keys.block());
            self.tweak = 0;
        }
    }

    /// Hashes in place. Each `SHARING` blocks in a row take one tweak.
    pub fn hash<const SHARING: usize>(&mut self, blocks: &mut [u128]) {
        for blocks in blocks.chunks_mut(TWEAKS_PER_KEY * SHARING) {
            self.make_room(blocks.len() / SHARING);
            self.hash_on::<SHARING>(blocks);
        }
    }

    /// Hashes under the present key, for which `make_room` has made sure of enough tweaks.
    #[inline]
    fn hash_on<const SHARING: usize>(&mut self, blocks: &mut [u128]) {
        let mut again = [0; GROUP];
        for blocks in blocks.chunks_mut(GROUP) {
            let again = &mut again[..blocks.len()];
            self.aes.encrypt(blocks);
            for (at, (again, block)) in again.iter_mut().zip(&*blocks).enumerate() {
                *again = block ^ u128::from(self.tweak + (at / SHARING) as u64);
            }
            self.tweak += (blocks.len() / SHARING) as u64;
            self.aes.encrypt(again);
            blocks.iter_mut().zip(again).for_each(|(block, again)| *block ^= *again);
        }
    }

    /// Hashes each key to so many blocks, under a tweak each. Each `SHARING` keys in a row take
    /// the same tweaks.
    pub fn expand<const SHARING: usize>(&mut self, mut keys: Vec<u128>, each: usize) -> Vec<u128> {
        if each <= 1 {
            keys.truncate(keys.len() * each);
            self.hash::<SHARING>(&mut keys);
            return keys;
        }
        let mut blocks = vec![0; keys.len() * each];
        // One AES key serves several short rows, or a stretch of a long one.
        let rows = (TWEAKS_PER_KEY / each).max(1) * SHARING;
        for (keys, blocks) in keys.chunks(rows).zip(blocks.chunks_mut(rows * each)) {
            for first in (0..each).step_by(TWEAKS_PER_KEY) {
                self.expand_stretch::<SHARING>(
                    keys,
                    blocks,
                    first..each.min(first + TWEAKS_PER_KEY),
                );
            }
        }
        blocks
    }

    /// Fills these columns of each key's row of `blocks`, under one AES key.
    fn expand_stretch<const SHARING: usize>(
        &mut self,
        keys: &[u128],
        blocks: &mut [u128],
        columns: Range<usize>,
    ) {
        let each = blocks.len() / keys.len();
        let tweaks = keys.len() / SHARING * columns.len();
        self.make_room(tweaks);
        let mut encrypted = [[0; SHARING]; TWEAKS_PER_KEY / 2];
        let encrypted = &mut encrypted.as_flattened_mut()[..keys.len()];
        encrypted.copy_from_slice(keys);
        self.aes.encrypt(encrypted);
        for (at, (row, key)) in blocks.chunks_exact_mut(each).zip(&*encrypted).enumerate() {
            let first = self.tweak + (at / SHARING * columns.len()) as u64;
            for (block, tweak) in row[columns.clone()].iter_mut().zip(first..) {
                *block = key ^ u128::from(tweak);
            }
        }
        self.tweak += tweaks as u64;
        if columns.len() == each {
            self.aes.encrypt(blocks);
        }
        for (row, key) in blocks.chunks_exact_mut(each).zip(&*encrypted) {
            let stretch = &mut row[columns.clone()];
            if stretch.len() < each {
                self.aes.encrypt(stretch);
            }
            stretch.iter_mut().for_each(|block| *block ^= key);
        }
    }

    /// Garbles gates between labels for 0. `left` becomes the outputs, and `tables` grows by two
    /// blocks a gate.
    pub fn garble(
        &mut self,
        delta: u128,
        left: &mut [u128],
        right: &[u128],
        tables: &mut Vec<u128>,
    ) {
        for (left, right) in left.chunks_mut(GATES_PER_KEY).zip(right.chunks(GATES_PER_KEY)) {
            self.make_room(2 * left.len());
            self.garble_on(delta, left, right, tables);
        }
    }

    #[inline]
    fn garble_on(
        &mut self,
        delta: u128,
        left: &mut [u128],
        right: &[u128],
        tables: &mut Vec<u128>,
    ) {
        #[cfg(target_arch = "x86_64")]
        if self.aes.x86().is_some_and(|keys| keys.garble(self.tweak, delta, left, right, tables)) {
            self.tweak += 2 * left.len() as u64;
            return;
        }
        let mut hashes = [[0; 4]; GROUP / 4];
        for (left, right) in left.chunks_mut(GROUP / 4).zip(right.chunks(GROUP / 4)) {
            let hashes = &mut hashes[..left.len()];
            for (hashes, (&a, &b)) in hashes.iter_mut().zip(left.iter().zip(right)) {
                *hashes = [a, a ^ delta, b, b ^ delta];
            }
            self.hash_on::<2>(hashes.as_flattened_mut());
            for (&[a0, a1, b0, b1], (a, &b)) in hashes.iter().zip(left.iter_mut().zip(right)) {
                // The first block is the garbler's half gate, and the second the evaluator's.
                let table = [a0 ^ a1 ^ (colour(b) & delta), b0 ^ b1 ^ *a];
                *a = a0 ^ (colour(*a) & table[0]) ^ b0 ^ (colour(b) & (b0 ^ b1));
                tables.extend(table);
            }
        }
    }

    /// Evaluates what `garble` made. `left` becomes the outputs.
    pub fn evaluate(&mut self, left: &mut [u128], right: &[u128], tables: &[u128]) {
        let gates = left.chunks_mut(GATES_PER_KEY).zip(right.chunks(GATES_PER_KEY));
        for ((left, right), tables) in gates.zip(tables.chunks(2 * GATES_PER_KEY)) {
            self.make_room(2 * left.len());
            self.evaluate_on(left, right, tables);
        }
    }

    #[inline]
    fn evaluate_on(&mut self, left: &mut [u128], right: &[u128], tables: &[u128]) {
        #[cfg(target_arch = "x86_64")]
        if self.aes.x86().is_some_and(|keys| keys.evaluate(self.tweak, left, right, tables)) {
            self.tweak += 2 * left.len() as u64;
            return;
        }
        let mut hashes = [[0; 2]; GROUP / 2];
        let groups = left.chunks_mut(GROUP / 2).zip(right.chunks(GROUP / 2));
        for ((left, right), tables) in groups.zip(tables.as_chunks::<2>().0.chunks(GROUP / 2)) {
            let hashes = &mut hashes[..left.len()];
            for (hashes, (&a, &b)) in hashes.iter_mut().zip(left.iter().zip(right)) {
                *hashes = [a, b];
            }
            self.hash_on::<1>(hashes.as_flattened_mut());
            for ((hash, table), (a, &b)) in
                hashes.iter().zip(tables).zip(left.iter_mut().zip(right))
            {
                *a = hash[0] ^ (colour(*a) & table[0]) ^ hash[1] ^ (colour(b) & (table[1] ^ *a));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hash of a zero block under each tweak of each key, in order.
    fn hashes_of_zero(count: usize) -> Vec<u128> {
        let mut keys = Prg::new(Isa::best(), 9);
        let under_next_key = |_| {
            let aes = Aes::new(Isa::best(), keys.block());
            let encrypted = |block| {
                let mut blocks = [block];
                aes.encrypt(&mut blocks);
                blocks[0]
            };
            (0..128).map(|tweak| encrypted(encrypted(0) ^ tweak) ^ encrypted(0)).collect::<Vec<_>>()
        };
        (0..count.div_ceil(128)).flat_map(under_next_key).take(count).collect()
    }

    #[test]
    fn no_key_serves_more_than_128_tweaks_however_large_a_step_is() {
        let fresh = || Hash::new(Isa::best(), 9);
        let expected = hashes_of_zero(1024);
        let mut blocks = vec![0; 1024];
        fresh().hash::<1>(&mut blocks);
        assert_eq!(blocks, expected);
        for each in [1, 4, 128, 512] {
            assert_eq!(fresh().expand::<1>(vec![0; 1024 / each], each), expected);
            let pairs = fresh().expand::<2>(vec![0; 2048 / each], each);
            assert!(pairs.chunks(each).eq(expected.chunks(each).flat_map(|row| [row; 2])));
        }
        let mut outputs = vec![0; 512];
        fresh().evaluate(&mut outputs, &[0; 512], &[0; 1024]);
        assert!(outputs.into_iter().eq(expected.chunks(2).map(|pair| pair[0] ^ pair[1])));
    }

    #[test]
    fn gates_compute_and_between_any_two_kernels() {
        let mut prg = Prg::new(Isa::best(), 1);
        let delta = prg.block() | 1;
        let active = |zeros: &[u128], value: fn(usize) -> bool| -> Vec<u128> {
            (0..).zip(zeros).map(|(at, zero)| zero ^ (delta * u128::from(value(at)))).collect()
        };
        for isas in Isa::available()
            .into_iter()
            .flat_map(|first| Isa::available().into_iter().map(move |second| [first, second]))
        {
            let [mut garbler, mut evaluator] = isas.map(|isa| Hash::new(isa, 9));
            for count in [103, 1, 300, 4, 18] {
                let mut left = prg.blocks(count);
                let right = prg.blocks(count);
                let mut tables = Vec::new();
                let mut a = active(&left, |at| at & 1 > 0);
                let b = active(&right, |at| at & 2 > 0);
                garbler.garble(delta, &mut left, &right, &mut tables);
                evaluator.evaluate(&mut a, &b, &tables);
                assert_eq!(a, active(&left, |at| at & 3 == 3));
            }
        }
    }
}
