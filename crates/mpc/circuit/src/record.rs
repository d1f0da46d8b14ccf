//! The engine that evaluates nothing, and only writes the gates down.
//!
//! Its wires are the numbers of their gates. Number 0 is the constant zero, and 1 is one. Gates on those
//! two are left out. So a record may be given no constant that the parties could differ in: its size would
//! show that number.

use std::sync::Arc;

use parking_lot::Mutex;
use veilram_channels::Channels;
use veilram_error::{Error, Result};

use crate::{Audience, Cost, Engine, Wire};

/// Where a wire of a record comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Gate {
    /// An input, or one of the two constants.
    Given,
    /// The XOR of two earlier gates.
    Xor(u32, u32),
    /// The AND of two earlier gates.
    And(u32, u32),
}

/// Gates in the order in which they were made.
pub struct Record {
    /// Each gate, by its number.
    pub gates: Vec<Gate>,
    /// For each gate, the most ANDs on a path to it, its own among them.
    pub depths: Vec<u32>,
}

impl Default for Record {
    fn default() -> Self {
        Self { gates: vec![Gate::Given; 2], depths: vec![0; 2] }
    }
}

impl Record {
    fn push(&mut self, gate: Gate, depth: u32) -> Wire {
        self.gates.push(gate);
        self.depths.push(depth);
        self.gates.len() as Wire - 1
    }

    fn depth(&self, a: Wire, b: Wire) -> u32 {
        self.depths[a as usize].max(self.depths[b as usize])
    }

    /// Adds so many inputs, and returns their wires.
    pub(crate) fn inputs(&mut self, count: usize) -> Vec<Wire> {
        (0..count).map(|_| self.push(Gate::Given, 0)).collect()
    }

    pub(crate) fn xor(&mut self, a: Wire, b: Wire) -> Wire {
        match a == 0 || b == 0 || a == b {
            true => a ^ b,
            false => self.push(Gate::Xor(a as u32, b as u32), self.depth(a, b)),
        }
    }

    fn and(&mut self, a: Wire, b: Wire) -> Wire {
        match (a.min(b), a.max(b)) {
            (0, _) => 0,
            (1, other) => other,
            _ if a == b => a,
            _ => self.push(Gate::And(a as u32, b as u32), self.depth(a, b) + 1),
        }
    }
}

/// Adds ANDs to a record. The party adds the XORs.
pub(crate) struct Recorder {
    pub record: Arc<Mutex<Record>>,
    pub is_interactive: bool,
}

fn only_gates<T>() -> Result<T> {
    Err(Error::other("a circuit that is recorded can have nothing but gates"))
}

impl Engine for Recorder {
    fn one(&self) -> Wire {
        1
    }

    fn is_interactive(&self) -> bool {
        self.is_interactive
    }

    fn and(&mut self, left: &mut [Wire], right: &[Wire]) -> Result<()> {
        let mut record = self.record.lock();
        left.iter_mut().zip(right).for_each(|(a, &b)| *a = record.and(*a, b));
        Ok(())
    }

    fn input(&mut self, _: usize, _: &[bool]) -> Result<Vec<Wire>> {
        only_gates()
    }

    fn random(&mut self, _: usize) -> Result<Vec<Wire>> {
        only_gates()
    }

    fn reveal(&mut self, _: &[Wire], _: Audience) -> Result<Option<Vec<bool>>> {
        only_gates()
    }

    fn reveal_if_agreed(
        &mut self,
        _: &[u8; 32],
        _: &[Wire],
        _: Audience,
    ) -> Result<Option<Vec<bool>>> {
        only_gates()
    }

    fn cost(&self) -> Cost {
        Cost::default()
    }

    fn channels(&mut self) -> Option<&mut Channels> {
        None
    }
}
