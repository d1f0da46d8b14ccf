//! Replicated shares of a vector of words, and what a party can do with them alone.

use std::ops::{BitXor, BitXorAssign, Range};

/// Replicated shares of a vector of words. Of the three shares whose XOR is the secret, party `i`
/// has numbers `i` and `i + 1`.
#[derive(Clone, Debug, Default)]
pub struct Replicated {
    /// The share that the previous party has too.
    pub own: Vec<u64>,
    /// The share that the next party has too.
    pub next: Vec<u64>,
}

/// XORs `from` into `to`, as far as both go.
#[inline(always)]
pub fn xor_into(to: &mut [u64], from: &[u64]) {
    to.iter_mut().zip(from).for_each(|(to, from)| *to ^= from);
}

/// Returns all ones if bit `at` of the words is set, and else zero.
#[inline(always)]
pub fn bit_mask(words: &[u64], at: usize) -> u64 {
    (words[at / 64] >> (at % 64) & 1).wrapping_neg()
}

impl Replicated {
    /// Returns shares of so many zero words.
    pub fn zeros(words: usize) -> Self {
        Self { own: vec![0; words], next: vec![0; words] }
    }

    /// Returns the number of words.
    pub fn words(&self) -> usize {
        self.own.len()
    }

    /// Applies a function that commutes with XOR, such as one that moves or masks bits.
    pub fn map(&self, linear: impl Fn(&[u64]) -> Vec<u64>) -> Self {
        Self { own: linear(&self.own), next: linear(&self.next) }
    }

    /// Applies a function that commutes with XOR to each word.
    pub fn map_words(&self, linear: impl Fn(u64) -> u64) -> Self {
        self.map(|words| words.iter().map(|&word| linear(word)).collect())
    }

    /// Applies a function of two secrets that commutes with XOR.
    pub fn zip(&self, other: &Self, linear: impl Fn(&[u64], &[u64]) -> Vec<u64>) -> Self {
        Self { own: linear(&self.own, &other.own), next: linear(&self.next, &other.next) }
    }

    /// Does what `zip` does, in place.
    pub fn update(&mut self, other: &Self, linear: impl Fn(&mut Vec<u64>, &[u64])) {
        linear(&mut self.own, &other.own);
        linear(&mut self.next, &other.next);
    }

    /// Returns some of the words.
    pub fn slice(&self, words: Range<usize>) -> Self {
        self.map(|share| share[words.clone()].to_vec())
    }

    /// Adds words at the end.
    pub fn append(&mut self, other: &Self) {
        self.update(other, |share, more| share.extend_from_slice(more));
    }

    /// Removes and returns the words from `at` on.
    pub fn split_off(&mut self, at: usize) -> Self {
        Self { own: self.own.split_off(at), next: self.next.split_off(at) }
    }

    /// Returns an additive share of any function that is linear in each of two secrets. `bilinear`
    /// XORs its value into its last argument. However much it sums up, only the `words` of the
    /// result have to be reshared. `small` is copied once, so it should be the smaller secret.
    #[inline(always)]
    pub fn product(
        &self,
        small: &Self,
        words: usize,
        bilinear: impl Fn(&[u64], &[u64], &mut [u64]),
    ) -> Vec<u64> {
        let mut both = small.own.clone();
        let mut sum = vec![0; words];
        xor_into(&mut both, &small.next);
        bilinear(&self.own, &both, &mut sum);
        bilinear(&self.next, &small.own, &mut sum);
        sum
    }
}

impl BitXorAssign<&Replicated> for Replicated {
    fn bitxor_assign(&mut self, other: &Replicated) {
        assert_eq!(self.words(), other.words());
        self.update(other, |share, other| xor_into(share, other));
    }
}

impl BitXor<&Replicated> for Replicated {
    type Output = Replicated;
    fn bitxor(mut self, other: &Replicated) -> Replicated {
        self ^= other;
        self
    }
}
