//! AES-128 on shares, bit-sliced in tiles of 16 blocks. Each block takes 16 bits of a plane.
//!
//! The S-box inverts by raising to the power 254, with four products in three steps:
//! x^3, then x^14 and x^15, then x^240 times x^14.

use bytemuck::{cast_slice, cast_slice_mut};
use veilram_error::Result;
use veilram_kernel::{Bits256, Isa};

use super::field::{Bytes, double, multiply, scramble, slice, squared, unslice};
use crate::evaluation::{CipherSteps, PrfEvaluation, block_at};
use crate::{Rep3, Replicated};

const ROUNDS: usize = 10;
pub(super) const STEPS: usize = 3 * ROUNDS;
const TILE_WORDS: usize = 32;
/// The constant of the S-box's affine map, in every byte. MixColumns leaves it as it is, so it is
/// added with the round keys.
const AFFINE: u64 = 0x6363_6363_6363_6363;

struct Aes {
    isa: Isa,
    /// The round keys of each key. Without any, an evaluation stops after the S-box's linear part,
    /// as the key schedule needs.
    keys: Vec<Replicated>,
    /// The number of blocks under each key.
    blocks: usize,
    /// The squares of this round's input.
    squares: Vec<[Bytes; 2]>,
}

fn to_tiles(mut words: Vec<u64>) -> Vec<u64> {
    words.resize(words.len().next_multiple_of(TILE_WORDS), 0);
    words.as_chunks_mut().0.iter_mut().for_each(|tile| *tile = bytemuck::cast(slice(tile)));
    words
}

/// Runs the key schedule on shares, and returns all round keys.
pub(super) fn expand(engine: &mut Rep3, key: &Replicated) -> Result<Replicated> {
    let mut round_keys = key.clone();
    let mut key = key.clone();
    let mut constant = 1u8;
    for _ in 0..ROUNDS {
        let last_column =
            key.map(|share| to_tiles(vec![((share[1] >> 32) as u32).rotate_right(8).into()]));
        let sboxes = Aes { isa: engine.isa, keys: Vec::new(), blocks: 1, squares: Vec::new() };
        let substituted = engine.complete(PrfEvaluation::start(sboxes, 3, &last_column))?[0] as u64;
        let column =
            engine.reshare(vec![substituted])? ^ &engine.public(vec![AFFINE ^ u64::from(constant)]);
        key = key.zip(&column, |key, column| {
            let first = block_at(key, 0) ^ u128::from(column[0] as u32);
            let running = first ^ first << 32;
            cast_slice(&[running ^ running << 64]).to_vec()
        });
        round_keys.append(&(engine.public(vec![AFFINE; 2]) ^ &key));
        constant = constant << 1 ^ ((constant >> 7) * 0x1b);
    }
    Ok(round_keys)
}

pub(super) fn start(isa: Isa, keys: Vec<Replicated>, blocks: &Replicated) -> PrfEvaluation {
    let mut state = Replicated::default();
    for key in &keys {
        let whiten = |blocks: &[u64], key: &[u64]| {
            (0..).zip(blocks).map(|(at, word)| word ^ key[at % 2]).collect()
        };
        state.append(&blocks.zip(key, |blocks, key| to_tiles(whiten(blocks, key))));
    }
    PrfEvaluation::start(
        Aes { isa, keys, blocks: blocks.words() / 2, squares: Vec::new() },
        STEPS,
        &state,
    )
}

/// Rotates every group of `GROUP` bits towards its lowest.
#[inline(always)]
fn rotate<const GROUP: u32>(plane: Bits256, by: u32) -> Bits256 {
    let low = u64::MAX / ((1 << GROUP) - 1) * ((1 << (GROUP - by)) - 1);
    (plane >> by) & Bits256::splat(low) ^ (plane << (GROUP - by)) & Bits256::splat(!low)
}

#[inline(always)]
fn shift_rows(state: &mut Bytes) {
    for plane in state {
        let mut shifted = *plane & Bits256::splat(u64::MAX / 15);
        for row in 1..4 {
            shifted ^= rotate::<16>(*plane, 4 * row) & Bits256::splat((u64::MAX / 15) << row);
        }
        *plane = shifted;
    }
}

#[inline(always)]
fn mix_columns(state: &mut Bytes) {
    let mut pairs = *state;
    for (pair, plane) in pairs.iter_mut().zip(state.iter_mut()) {
        *plane = rotate::<4>(*plane, 1);
        *pair ^= *plane;
        *plane ^= rotate::<4>(*pair, 2);
    }
    for (plane, doubled) in state.iter_mut().zip(double(pairs)) {
        *plane ^= doubled;
    }
}

impl Aes {
    /// Takes step `number`. A round's three steps compute x^3, then x^14 and x^15, then x^254.
    #[inline(always)]
    fn advance(&mut self, number: usize, own: &[Bytes], next: &[Bytes], output: &mut [Bytes]) {
        match number % 3 {
            0 => {
                self.squares.clear();
                for (at, cube) in output.iter_mut().enumerate() {
                    let input = [own[at], next[at]];
                    self.squares.push(squared(input, 1));
                    *cube = multiply(&self.squares[at], &input);
                }
            }
            1 => {
                for (at, powers) in output.as_chunks_mut().0.iter_mut().enumerate() {
                    let cube = [own[at], next[at]];
                    let twelfth = squared(cube, 2);
                    *powers = [multiply(&twelfth, &self.squares[at]), multiply(&twelfth, &cube)];
                }
            }
            _ => {
                for (at, output) in output.iter_mut().enumerate() {
                    let fourteenth = [own[2 * at], next[2 * at]];
                    let fifteenth = [own[2 * at + 1], next[2 * at + 1]];
                    *output = scramble(multiply(&squared(fifteenth, 4), &fourteenth));
                }
                self.end_round(number / 3 + 1, output);
            }
        }
    }

    #[inline(always)]
    fn end_round(&self, round: usize, tiles: &mut [Bytes]) {
        for (key, tiles) in self.keys.iter().zip(tiles.chunks_mut(self.blocks.div_ceil(16))) {
            let key = slice(&std::array::from_fn(|at| key.own[2 * round + at % 2]));
            for tile in tiles {
                shift_rows(tile);
                if round < ROUNDS {
                    mix_columns(tile);
                }
                for (plane, key) in tile.iter_mut().zip(key) {
                    *plane ^= key;
                }
            }
        }
    }
}

impl CipherSteps for Aes {
    fn step(&mut self, number: usize, state: &Replicated) -> Vec<u64> {
        let mut output = vec![0; [state.words(), state.words() * 2, state.words() / 2][number % 3]];
        self.isa.run(
            #[inline(always)]
            || {
                self.advance(
                    number,
                    cast_slice(&state.own),
                    cast_slice(&state.next),
                    cast_slice_mut(&mut output),
                )
            },
        );
        output
    }

    fn blocks(&self, state: &[u64]) -> Vec<u128> {
        let under_key = |tiles: &[Bytes]| {
            let words: Vec<_> = tiles.iter().flat_map(unslice).collect();
            (0..self.blocks).map(move |at| block_at(&words, at))
        };
        cast_slice(state).chunks(self.blocks.div_ceil(16)).flat_map(under_key).collect()
    }
}
