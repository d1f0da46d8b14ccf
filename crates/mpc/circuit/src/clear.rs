//! The engine that hides nothing, for tests and cost estimates.

use veilram_channels::Channels;
use veilram_crypto::Stream;
use veilram_error::Result;

use crate::{Audience, Cost, Engine, Wire};

/// Plays all parties at once, and counts what a real engine would pay for.
pub struct Clear {
    is_interactive: bool,
    cost: Cost,
    random: Stream,
}

impl Clear {
    /// With `is_interactive`, programs pick the circuits for an engine whose layers each cost a
    /// round.
    pub fn new(is_interactive: bool) -> Self {
        Self { is_interactive, cost: Cost::default(), random: Stream::seeded(0) }
    }
}

impl Engine for Clear {
    fn one(&self) -> Wire {
        1
    }

    fn is_interactive(&self) -> bool {
        self.is_interactive
    }

    fn and(&mut self, left: &mut [Wire], right: &[Wire]) -> Result<()> {
        left.iter_mut().zip(right).for_each(|(a, b)| *a &= b);
        self.cost.and_gates += left.len() as u64;
        self.cost.rounds += u64::from(self.is_interactive);
        Ok(())
    }

    fn input(&mut self, _: usize, bits: &[bool]) -> Result<Vec<Wire>> {
        Ok(bits.iter().map(|&bit| bit.into()).collect())
    }

    fn random(&mut self, count: usize) -> Result<Vec<Wire>> {
        Ok((0..count).map(|_| (self.random.word() & 1).into()).collect())
    }

    fn reveal(&mut self, wires: &[Wire], _: Audience) -> Result<Option<Vec<bool>>> {
        Ok(Some(wires.iter().map(|&wire| wire == 1).collect()))
    }

    fn reveal_if_agreed(
        &mut self,
        _: &[u8; 32],
        wires: &[Wire],
        to: Audience,
    ) -> Result<Option<Vec<bool>>> {
        self.reveal(wires, to)
    }

    fn cost(&self) -> Cost {
        self.cost
    }

    fn channels(&mut self) -> Option<&mut Channels> {
        None
    }
}
