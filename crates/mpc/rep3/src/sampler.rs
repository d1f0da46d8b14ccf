//! The random choices on which the engine's secrecy rests, behind a trait so that the audit can
//! spoil them. Each method is called once for a whole message, and not for each word.

use veilram_kernel::Prg;

/// The product uses these methods as they are. The audit overrides one to plant a leak.
pub trait Sampler: Sync {
    /// XORs party `me`'s part of a fresh sharing of zero into `words`. Each of the `pairwise`
    /// generators is shared with one neighbour. All three parties know `common`, so it hides
    /// nothing.
    fn add_zero_share(
        &self,
        _me: usize,
        pairwise: [&mut Prg; 2],
        _common: &mut Prg,
        words: &mut [u64],
    ) {
        for generator in pairwise {
            generator.mask(words);
        }
    }

    /// Draws the permutation that a pair of parties applies in a shuffle, from their generator.
    fn permutation(&self, _pair: [usize; 2], generator: &mut Prg, rows: u32) -> Vec<u32> {
        generator.permutation(rows)
    }

    /// XORs noise from a generator that the builder shares with a holder into party `me`'s `words`.
    fn add_noise(&self, _me: usize, generator: &mut Prg, words: &mut [u64]) {
        generator.mask(words);
    }
}

/// The sampler of every engine outside the audit.
pub(crate) struct Sound;

impl Sampler for Sound {}
