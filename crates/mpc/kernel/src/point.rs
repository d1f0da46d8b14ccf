//! Distributed point functions with outputs of one bit (Boyle, Gilboa and Ishai, 2016).
//!
//! Two keys give bit vectors that differ at one point alone, and either key alone looks random. A key is a
//! root and the corrections, which both have alike. A node of the tree is a seed whose lowest bit is its
//! control bit, and a leaf gives 128 outputs. Each point has a cipher key of its own, so a search for
//! a seed gains nothing from all the others.

use crate::{Aes, Isa};

/// The lowest bits of a point choose within a leaf.
const LEAF_BITS: usize = 7;

/// Returns the blocks in the corrections for a point of so many bits: the cipher's key, two for each level,
/// and one for the leaves.
pub fn correction_blocks(bits: usize) -> usize {
    2 + 2 * bits.saturating_sub(LEAF_BITS)
}

/// Returns all ones if the lowest bit is set.
#[inline(always)]
fn mask_of(node: u128) -> u128 {
    (node & 1).wrapping_neg()
}

fn within_leaf(point: &[bool]) -> usize {
    point.iter().take(LEAF_BITS).rfold(0, |low, &bit| low << 1 | usize::from(bit))
}

fn hashed<const N: usize>(aes: &Aes, blocks: [u128; N]) -> [u128; N] {
    let mut encrypted = blocks;
    aes.encrypt(&mut encrypted);
    std::array::from_fn(|at| encrypted[at] ^ blocks[at])
}

/// Returns the first of two blocks, or the second if `side` is set, without a branch.
fn chosen([left, right]: [u128; 2], side: bool) -> u128 {
    left ^ (left ^ right) & mask_of(side.into())
}

/// Returns the corrections for a point, whose lowest bit comes first. The two `seeds` and the `cipher_key`
/// have to be fresh and random. Holder `h` has the root [`root`]`(seeds[h], h)`.
pub fn deal(isa: Isa, point: &[bool], seeds: [u128; 2], cipher_key: u128) -> Vec<u128> {
    let aes = Aes::new(isa, cipher_key);
    let mut nodes = [0, 1].map(|holder| root(seeds[holder], holder));
    let mut corrections = vec![cipher_key];
    for &side in point.iter().skip(LEAF_BITS).rev() {
        let children = nodes.map(|node| hashed(&aes, [node & !1, node | 1]));
        let apart = [0, 1].map(|child| children[0][child] ^ children[1][child]);
        // Off the path the two nodes become equal. On it their control bits come to differ.
        let seed = chosen(apart, !side) & !1;
        let both = [0, 1].map(|child| seed | (apart[child] & 1) ^ u128::from(side == (child == 1)));
        nodes = [0, 1].map(|holder| {
            chosen(children[holder], side) ^ chosen(both, side) & mask_of(nodes[holder])
        });
        corrections.extend(both);
    }
    let [first, second] = hashed(&aes, nodes.map(|node| node & !1));
    corrections.push(first ^ second ^ 1 << within_leaf(point));
    corrections
}

/// Returns the root of holder 0 or 1.
pub fn root(seed: u128, holder: usize) -> u128 {
    seed & !1 | holder as u128
}

/// Returns a key's output at `x ^ shift` for each `x` below `count`, and zeros up to a whole word. `shift` is
/// as wide as the point, and that is wide enough for every `x`. Only the nodes on the way are expanded.
pub fn expand(
    isa: Isa,
    root: u128,
    corrections: &[u128],
    shift: &[bool],
    count: usize,
) -> Vec<u64> {
    let aes = Aes::new(isa, corrections[0]);
    let leaves = count.div_ceil(1 << LEAF_BITS);
    let levels = shift.len().saturating_sub(LEAF_BITS);
    let mut nodes = vec![0; leaves.next_multiple_of(2)];
    nodes[0] = root;
    let needed = |level: usize| (leaves - 1).unbounded_shr(level as u32) + 1;
    for (level, &both) in (0..levels).rev().zip(corrections[1..].as_chunks::<2>().0) {
        expand_level(isa, &aes, &mut nodes, needed(level + 1), both, shift[LEAF_BITS + level]);
    }
    let last = corrections[corrections.len() - 1];
    let mut words = Vec::with_capacity(2 * leaves);
    for nodes in nodes[..leaves].chunks(CHUNK) {
        let mut blocks = [0; CHUNK];
        blocks.iter_mut().zip(nodes).for_each(|(block, node)| *block = node & !1);
        aes.encrypt(&mut blocks[..nodes.len()]);
        blocks
            .iter_mut()
            .zip(nodes)
            .for_each(|(block, &node)| *block ^= node & !1 ^ last & mask_of(node));
        words.extend_from_slice(bytemuck::cast_slice(&blocks[..nodes.len()]));
    }
    isa.run(
        #[inline(always)]
        || shift_within_leaves(&mut words, within_leaf(shift)),
    );
    words.truncate(count.div_ceil(64));
    words[(count - 1) / 64] &= !0 >> (count.wrapping_neg() % 64);
    words
}

/// So many nodes go through the cipher at once.
const CHUNK: usize = 64;

/// Replaces the first `parents` nodes by their children, from the back, with each pair swapped if `swaps`.
fn expand_level(
    isa: Isa,
    aes: &Aes,
    nodes: &mut [u128],
    parents: usize,
    both: [u128; 2],
    swaps: bool,
) {
    let sides = [swaps, !swaps].map(|side| (u128::from(side), chosen(both, side)));
    let (mut before, mut children) = ([0; CHUNK], [[0; 2]; CHUNK]);
    isa.run(
        #[inline(always)]
        || {
            for first in (0..parents).step_by(CHUNK).rev() {
                let count = CHUNK.min(parents - first);
                before[..count].copy_from_slice(&nodes[first..][..count]);
                for (children, node) in children.iter_mut().zip(&before[..count]) {
                    *children = sides.map(|(side, _)| node & !1 | side);
                }
                aes.encrypt(children[..count].as_flattened_mut());
                let places = nodes[2 * first..].as_chunks_mut::<2>().0.iter_mut();
                for ((place, children), &node) in places.zip(&children).zip(&before[..count]) {
                    for (at, (side, correction)) in sides.into_iter().enumerate() {
                        place[at] = children[at] ^ (node & !1 | side) ^ correction & mask_of(node);
                    }
                }
            }
        },
    );
}

/// Moves bit `x ^ shift` of each 128 to place `x`, in a time that does not depend on `shift`.
#[inline(always)]
fn shift_within_leaves(words: &mut [u64], shift: usize) {
    let if_set = |bit: usize| (shift as u64 >> bit & 1).wrapping_neg();
    let lower: [u64; 6] =
        std::array::from_fn(|bit| (u64::MAX / ((1 << (1 << bit)) + 1)) & if_set(bit));
    for word in words.iter_mut() {
        for (bit, lower) in lower.into_iter().enumerate() {
            let moved = (*word ^ *word >> (1 << bit)) & lower;
            *word ^= moved | moved << (1 << bit);
        }
    }
    for [low, high] in words.as_chunks_mut().0 {
        let moved = (*low ^ *high) & if_set(6);
        (*low, *high) = (*low ^ moved, *high ^ moved);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Prg;

    #[test]
    fn two_keys_differ_at_their_point_alone_on_every_processor() {
        let mut random = Prg::new(Isa::best(), 21);
        for (bits, count) in [(1, 1), (3, 5), (7, 128), (8, 129), (9, 300), (15, 20_000), (40, 700)]
        {
            let digits =
                |number: u64| (0..bits).map(|at| number >> at & 1 == 1).collect::<Vec<_>>();
            for x in [0, count as u64 / 2, count as u64 - 1, count as u64, (1 << bits) - 1] {
                let (x, shift, seeds) =
                    (x % (1 << bits), random.block() as u64, [random.block(), random.block()]);
                let corrections = deal(Isa::PORTABLE, &digits(x ^ shift), seeds, random.block());
                assert_eq!(corrections.len(), correction_blocks(bits));
                let output = |isa, holder| {
                    expand(isa, root(seeds[holder], holder), &corrections, &digits(shift), count)
                };
                let first = output(Isa::PORTABLE, 0);
                let unit =
                    |word: usize| u64::from(x < count as u64 && word as u64 == x / 64) << (x % 64);
                for second in Isa::available().into_iter().map(|isa| output(isa, 1)) {
                    assert!(
                        first
                            .iter()
                            .zip(&second)
                            .map(|(a, b)| a ^ b)
                            .eq((0..count.div_ceil(64)).map(unit))
                    );
                }
                let ones = first.iter().map(|word| word.count_ones() as usize).sum::<usize>();
                assert!(count < 20_000 || ones.abs_diff(count / 2) < 400);
            }
        }
    }
}
