//! What the command needs of a program in order to estimate it and run it.

use veilram_circuit::Party;
use veilram_error::Result;
use veilram_memory::{Demand, Estimate, Scheme, Setting, Shape};

/// A program whose public sizes the parties have exchanged.
pub trait Program {
    /// The program's result.
    type Output;

    /// Returns the program's arrays and their use, the largest first.
    fn arrays(&self) -> Vec<(Shape, Demand)>;

    /// Estimates the work that is not done by the arrays.
    fn other_work(&self, setting: Setting) -> Estimate;

    /// Runs the program, and returns the result to the parties that it is for.
    fn run(&self, party: &Party, scheme: Scheme) -> Result<Option<Self::Output>>;

    /// Estimates what `run` takes.
    fn estimate(&self, scheme: Scheme, setting: Setting) -> Estimate {
        let arrays = self
            .arrays()
            .into_iter()
            .map(|(shape, demand)| scheme.estimate(shape, demand, setting));
        arrays.sum::<Estimate>() + self.other_work(setting)
    }
}
