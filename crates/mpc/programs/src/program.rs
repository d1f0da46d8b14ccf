//! What the command needs of a program in order to estimate it and run it.

use veilram_circuit::Party;
use veilram_error::Result;
use veilram_memory::{Demand, Estimate, Scheme, Setting, Shape};

/// A program whose public sizes the parties have exchanged.
pub trait Program {
    /// Its result.
    type Output;

    /// Its arrays and their use, the largest first.
    fn arrays(&self) -> Vec<(Shape, Demand)>;

    /// What it takes beside the arrays.
    fn other_work(&self, setting: Setting) -> Estimate;

    /// Returns the result to the parties that it is for.
    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>>;

    /// What `run` is expected to take.
    fn estimate(&self, scheme: Scheme, setting: Setting) -> Estimate {
        let arrays = self
            .arrays()
            .into_iter()
            .map(|(shape, demand)| scheme.estimate(shape, demand, setting));
        arrays.sum::<Estimate>() + self.other_work(setting)
    }
}

/// The bits that hold every number up to this one.
pub(crate) fn bits_for(largest: usize) -> usize {
    largest.max(1).ilog2() as usize + 1
}
