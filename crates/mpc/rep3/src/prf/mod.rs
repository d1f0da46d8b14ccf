//! Pseudorandom functions with a shared key, a shared input and a shared output
//! (GigaDORAM, sections 2 and 5.3). Nobody learns anything.
//!
//! Both ciphers apply their linear layers to the additive share of the S-boxes' output, before it
//! is reshared. That is half the work of applying them to two shares, and leaves the last round's
//! message to the caller, who opens the result with it.

mod aes;
mod field;
mod lowmc;
mod lowmc_constants;

use veilram_error::Result;

use crate::{Rep3, Replicated};

/// A block cipher with 128-bit keys and blocks.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Prf {
    /// LowMC with 42 S-boxes and 13 rounds, and the designers' constants.
    #[default]
    LowMc,
    /// AES-128, which takes 30 rounds of messages.
    Aes,
}

impl Prf {
    /// Returns the rounds of messages that an evaluation takes.
    pub fn rounds(self) -> usize {
        match self {
            Self::LowMc => lowmc_constants::ROUNDS,
            Self::Aes => aes::STEPS,
        }
    }

    /// Returns the bytes that each party sends for a block.
    pub fn bytes_per_block(self) -> usize {
        match self {
            Self::LowMc => 16 * lowmc_constants::ROUNDS,
            Self::Aes => 16 * aes::STEPS / 3 * 4,
        }
    }
}

/// Shares of an expanded key: two words for each round key, with the round constants added.
#[derive(Clone)]
pub struct PrfKey {
    prf: Prf,
    round_keys: Replicated,
}

impl Rep3 {
    /// Expands a key of two words.
    pub fn prf_key(&mut self, prf: Prf, key: &Replicated) -> Result<PrfKey> {
        let round_keys = match prf {
            Prf::LowMc => lowmc::expand(self, key),
            Prf::Aes => aes::expand(self, key)?,
        };
        Ok(PrfKey { prf, round_keys })
    }

    /// Starts to encrypt every block, of two words, under every key. The evaluation shares the
    /// rounds of whatever is computed until `finish_prf`. All keys are for one cipher.
    pub fn start_prf(&mut self, keys: &[&PrfKey], blocks: &Replicated) {
        assert!(self.pending_prf.is_none(), "one evaluation at a time");
        let round_keys = keys.iter().map(|key| key.round_keys.clone()).collect();
        self.pending_prf = keys.first().map(|key| match key.prf {
            Prf::LowMc => lowmc::start(self.isa, round_keys, blocks),
            Prf::Aes => aes::start(self.isa, round_keys, blocks),
        });
    }

    /// Ends the evaluation, and returns additive shares of the encryptions: all under the first
    /// key, then all under the next.
    pub fn finish_prf(&mut self) -> Result<Vec<u128>> {
        self.pending_prf.take().map_or(Ok(Vec::new()), |evaluation| self.complete(evaluation))
    }
}
