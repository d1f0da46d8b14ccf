//! AES in counter mode, as the generator from which parties draw the same masks.

use crate::{Aes, Isa};

/// A pseudorandom generator. Two parties with one seed get the same output as long as they make the
/// same calls.
#[derive(Clone)]
pub struct Prg {
    isa: Isa,
    aes: Aes,
    counter: u64,
}

impl Prg {
    /// Starts the stream of a secret, uniform seed.
    pub fn new(isa: Isa, seed: u128) -> Self {
        Self { isa, aes: Aes::new(isa, seed), counter: 0 }
    }

    /// Derives an independent generator from the next block.
    pub fn fork(&mut self) -> Self {
        Self::new(self.isa, self.block())
    }

    /// XORs the next words of the stream into `words`.
    pub fn mask(&mut self, words: &mut [u64]) {
        self.aes.xor_counters(self.counter, words);
        self.counter += words.len().div_ceil(2) as u64;
    }

    /// Returns the next words.
    pub fn words(&mut self, count: usize) -> Vec<u64> {
        let mut words = vec![0; count];
        self.mask(&mut words);
        words
    }

    /// Returns the next blocks.
    pub fn blocks(&mut self, count: usize) -> Vec<u128> {
        let mut blocks = vec![0; count];
        self.mask(bytemuck::cast_slice_mut(&mut blocks));
        blocks
    }

    /// Returns the next block.
    pub fn block(&mut self) -> u128 {
        self.counter += 1;
        self.block_at(self.counter - 1)
    }

    /// Returns a block of the stream by its number, which makes the stream an array that needs no
    /// memory.
    pub fn block_at(&self, number: u64) -> u128 {
        let mut block = [number.into()];
        self.aes.encrypt(&mut block);
        block[0]
    }

    /// XORs the stream from block `number` on into `words`, without advancing the generator.
    pub fn mask_at(&self, number: u64, words: &mut [u64]) {
        self.aes.xor_counters(number, words);
    }

    /// Draws an exactly uniform permutation of `0..size` (Fisher-Yates).
    pub fn permutation(&mut self, size: u32) -> Vec<u32> {
        const AHEAD: usize = 256;
        let mut order = crate::scattered_zeros(size as usize);
        order.iter_mut().zip(0..size).for_each(|(place, at)| *place = at);
        for first in (0..size).step_by(AHEAD) {
            // Drawing first lets the processor overlap the cache misses of the swaps.
            let mut draws = [0; AHEAD];
            self.mask(&mut draws);
            for (at, draw) in (first..size).zip(&mut draws) {
                *draw = self.reduce(*draw, u64::from(at) + 1);
            }
            for (at, other) in (first..size).zip(draws) {
                order.swap(at as usize, other as usize);
            }
        }
        order
    }

    /// Turns `draw` into a uniform number below `bound`, by Lemire's multiplying and rejecting.
    fn reduce(&mut self, mut draw: u64, bound: u64) -> u64 {
        loop {
            let product = u128::from(draw) * u128::from(bound);
            if product as u64 >= bound || product as u64 >= bound.wrapping_neg() % bound {
                return (product >> 64) as u64;
            }
            draw = self.block() as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn no_block_is_given_twice() {
        let mut prg = Prg::new(Isa::best(), 1);
        let array = prg.clone();
        assert_eq!(prg.words(3)[2], array.block_at(1) as u64);
        assert_eq!(prg.block(), array.block_at(2));
        assert_eq!(prg.blocks(40)[39], array.block_at(42));
    }

    #[test]
    fn permutations_are_uniform() {
        let mut prg = Prg::new(Isa::best(), 3);
        let mut counts: HashMap<Vec<u32>, f64> = HashMap::new();
        (0..24_000).for_each(|_| *counts.entry(prg.permutation(4)).or_default() += 1.0);
        assert_eq!(counts.len(), 24);
        let chi_square: f64 = counts.values().map(|n| (n - 1000.0).powi(2) / 1000.0).sum();
        assert!(chi_square < 49.7, "{chi_square}"); // The 99.9th percentile at 23 degrees.
    }
}
