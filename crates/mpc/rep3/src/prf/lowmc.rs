//! The block cipher LowMC on shares (Albrecht, Rechberger, Schneider, Tiessen and Zohner, 2015). A
//! few blocks are kept as 128-bit numbers, and many are bit-sliced in tiles of 256.

use std::ops::{BitAnd, BitXor};

use bytemuck::{cast_slice, cast_slice_mut};
use veilram_kernel::{Bits256, Isa, transpose_square};

use super::lowmc_constants::{CONSTANTS, Matrix, ROUNDS};
use crate::evaluation::{CipherSteps, PrfEvaluation, block_at};
use crate::{Rep3, Replicated};

const TILE: usize = 256;
const SBOXES: usize = 42;
/// The lowest bit of every S-box.
const FIRST_BITS: u128 = (u128::MAX >> 2) / 7;

/// 256 blocks, of which element `i` holds every bit `i`.
type Tile = [Bits256; 128];

/// Returns all round keys. The key schedule is linear, so it needs no message.
pub(super) fn expand(engine: &Rep3, key: &Replicated) -> Replicated {
    let round_keys = key.map(|share| {
        let keys: Vec<_> =
            CONSTANTS.key_matrices.iter().map(|matrix| matrix.times(block_at(share, 0))).collect();
        cast_slice(&keys).to_vec()
    });
    engine.public(cast_slice(&CONSTANTS.round_constants).to_vec()) ^ &round_keys
}

struct LowMc {
    isa: Isa,
    keys: Vec<Replicated>,
    /// The number of blocks under each key.
    blocks: usize,
    /// How many of each key's words are in tiles. The blocks behind them are not sliced.
    sliced_words: usize,
}

pub(super) fn start(isa: Isa, keys: Vec<Replicated>, blocks: &Replicated) -> PrfEvaluation {
    let count = blocks.words() / 2;
    // Slicing is faster, but the padding of the last tile is sent too.
    let is_padded = count.next_multiple_of(TILE) - count <= TILE / 8;
    let sliced_words = 2 * TILE * if is_padded { count.div_ceil(TILE) } else { count / TILE };
    let mut state = Replicated::default();
    for key in &keys {
        let whitened = blocks.zip(key, |blocks, key| {
            let mut words: Vec<_> =
                blocks.iter().enumerate().map(|(at, word)| word ^ key[at % 2]).collect();
            words.resize(words.len().max(sliced_words), 0);
            isa.run(
                #[inline(always)]
                || slice(&mut words[..sliced_words]),
            );
            words
        });
        state.append(&whitened);
    }
    PrfEvaluation::start(LowMc { isa, keys, blocks: count, sliced_words }, ROUNDS, &state)
}

#[inline(always)]
fn slice(words: &mut [u64]) {
    for tile in words.as_chunks_mut::<{ 2 * TILE }>().0 {
        let mut squares = [[[0; 4]; 64]; 2];
        for (at, &[low, high]) in tile.as_chunks().0.iter().enumerate() {
            squares[0][at / 4][at % 4] = low;
            squares[1][at / 4][at % 4] = high;
        }
        for square in &mut squares {
            transpose_square(square);
        }
        tile.copy_from_slice(cast_slice(&squares));
    }
}

#[inline(always)]
fn unslice(tile: &Tile, blocks: &mut Vec<u128>) {
    let mut squares: [[[u64; 4]; 64]; 2] = bytemuck::cast(*tile);
    for square in &mut squares {
        transpose_square(square);
    }
    let halves = squares[0].as_flattened().iter().zip(squares[1].as_flattened());
    blocks.extend(halves.map(|(&low, &high)| u128::from(low) | u128::from(high) << 64));
}

/// Returns an additive share of the S-box's output. Each argument lists the bits from the lowest.
#[inline(always)]
fn sbox<T: Copy + BitXor<Output = T> + BitAnd<Output = T>>(own: [T; 3], next: [T; 3]) -> [T; 3] {
    let [c, b, a] = own;
    let [c_next, b_next, a_next] = next;
    let ab = a & (b ^ b_next) ^ a_next & b;
    let bc = b & (c ^ c_next) ^ b_next & c;
    let ca = c & (a ^ a_next) ^ c_next & a;
    [a ^ b ^ c ^ ab, a ^ b ^ ca, a ^ bc]
}

#[inline(always)]
fn packed_round(matrix: &Matrix, own: u128, next: u128) -> u128 {
    let spread =
        |state: u128| [state & FIRST_BITS, state >> 1 & FIRST_BITS, state >> 2 & FIRST_BITS];
    let [low, middle, high] = sbox(spread(own), spread(next));
    matrix.times(low | middle << 1 | high << 2 | own >> (3 * SBOXES) << (3 * SBOXES))
}

/// Computes one round on a tile. The matrix product is by the method of the four Russians.
#[inline(always)]
fn sliced_round(
    matrix: &Matrix,
    key: u128,
    own: &Tile,
    next: &Tile,
    sums: &mut Sums,
    output: &mut Tile,
) {
    let mut state = *own;
    for (bits, next) in state.as_chunks_mut::<3>().0.iter_mut().zip(next.as_chunks().0) {
        *bits = sbox(*bits, *next);
    }
    for (sums, group) in sums.0.iter_mut().zip(state.as_chunks::<4>().0) {
        let low = [Bits256::ZERO, group[0], group[1], group[0] ^ group[1]];
        let high = [Bits256::ZERO, group[2], group[3], group[2] ^ group[3]];
        for (value, sum) in sums.iter_mut().enumerate() {
            *sum = low[value % 4] ^ high[value / 4];
        }
    }
    for (bit, (output, nibbles)) in output.iter_mut().zip(&matrix.row_nibbles).enumerate() {
        let mut sum = Bits256::splat(((key >> bit) as u64 & 1).wrapping_neg());
        for (sums, nibble) in sums.0.iter().zip(nibbles) {
            sum ^= sums[usize::from(nibble & 15)];
        }
        *output = sum;
    }
}

/// Every XOR of each group of four bits. It is aligned, so that no load spans two cache lines.
#[repr(align(64))]
struct Sums([[Bits256; 16]; 32]);

impl CipherSteps for LowMc {
    fn step(&mut self, round: usize, state: &Replicated) -> Vec<u64> {
        let matrix = &CONSTANTS.linear_layers[round];
        let mut output = vec![0; state.words()];
        let each = state.words() / self.keys.len();
        let inputs = state.own.chunks(each).zip(state.next.chunks(each));
        for ((key, output), (own, next)) in
            self.keys.iter().zip(output.chunks_mut(each)).zip(inputs)
        {
            let key = block_at(&key.own, round + 1);
            let (tiles, rest) = output.split_at_mut(self.sliced_words);
            if !tiles.is_empty() {
                self.isa.run(
                    #[inline(always)]
                    || {
                        let mut sums = Sums([[Bits256::ZERO; 16]; 32]);
                        let [own, next] =
                            [own, next].map(|words| cast_slice(&words[..tiles.len()]));
                        for (output, (own, next)) in
                            cast_slice_mut(tiles).iter_mut().zip(own.iter().zip(next))
                        {
                            sliced_round(matrix, key, own, next, &mut sums, output);
                        }
                    },
                );
            }
            for (at, output) in (self.sliced_words / 2..).zip(rest.as_chunks_mut().0) {
                *output = bytemuck::cast::<_, [u64; 2]>(
                    packed_round(matrix, block_at(own, at), block_at(next, at)) ^ key,
                );
            }
        }
        output
    }

    fn blocks(&self, state: &[u64]) -> Vec<u128> {
        let mut blocks = Vec::with_capacity(state.len() / 2);
        for (done, words) in (1..).zip(state.chunks(state.len() / self.keys.len())) {
            let (tiles, rest) = words.split_at(self.sliced_words);
            self.isa.run(
                #[inline(always)]
                || {
                    for tile in cast_slice(tiles) {
                        unslice(tile, &mut blocks);
                    }
                },
            );
            blocks.extend((0..rest.len() / 2).map(|at| block_at(rest, at)));
            blocks.truncate(done * self.blocks);
        }
        blocks
    }
}
