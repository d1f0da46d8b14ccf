//! A block cipher on shares as a sequence of steps, with one resharing between any two.
//!
//! The steps send nothing themselves. So the engine can add a step's message to one that it sends
//! anyway, and the cipher then costs no rounds of its own.

use crate::Replicated;

/// A cipher's state while it encrypts some blocks.
pub(crate) trait CipherSteps: Send {
    /// Takes replicated shares of the state, and returns an additive share of the next state.
    fn step(&mut self, number: usize, state: &Replicated) -> Vec<u64>;

    /// Returns the blocks in the last state.
    fn blocks(&self, state: &[u64]) -> Vec<u128>;
}

/// An encryption that is under way. `additive` is the state that has to be reshared next.
pub(crate) struct PrfEvaluation {
    cipher: Box<dyn CipherSteps>,
    steps: std::ops::Range<usize>,
    pub additive: Vec<u64>,
}

impl PrfEvaluation {
    pub fn start(cipher: impl CipherSteps + 'static, steps: usize, state: &Replicated) -> Self {
        let mut evaluation =
            Self { cipher: Box::new(cipher), steps: 0..steps, additive: Vec::new() };
        evaluation.advance(state);
        evaluation
    }

    pub fn is_done(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn advance(&mut self, state: &Replicated) {
        if let Some(number) = self.steps.next() {
            self.additive = self.cipher.step(number, state);
        }
    }

    /// Returns additive shares of the encrypted blocks, once the evaluation is done.
    pub fn blocks(&self) -> Vec<u128> {
        self.cipher.blocks(&self.additive)
    }
}

pub(crate) fn block_at(words: &[u64], at: usize) -> u128 {
    u128::from(words[2 * at]) | u128::from(words[2 * at + 1]) << 64
}
