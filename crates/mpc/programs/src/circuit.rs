//! A circuit from a Bristol Fashion file. Party 0 has its first input and party 1 its second, and
//! both learn the outputs. The circuit is public.

use veilram_circuit::bristol::Circuit;
use veilram_circuit::{Party, Uint};
use veilram_error::{Error, Result};
use veilram_memory::{Demand, Estimate, Scheme, Setting, Shape};

use crate::{Program, public};

/// The evaluation, with this party's input.
pub struct Evaluation<'a> {
    circuit: &'a Circuit,
    inputs: [&'a [bool]; 2],
}

impl<'a> Evaluation<'a> {
    /// Each party passes its own bits, from the lowest, and none for the other.
    pub fn new(circuit: &'a Circuit, inputs: [&'a [bool]; 2]) -> Self {
        Self { circuit, inputs }
    }

    /// Turns a number in hex into the bits of an input. `name` is what errors call it.
    pub fn parse_input(text: &str, width: usize, name: &str) -> Result<Vec<bool>> {
        let text = text.trim();
        let digits = text.strip_prefix("0x").or(text.strip_prefix("0X")).unwrap_or(text);
        let digits: Option<Vec<_>> =
            digits.chars().rev().filter(|c| !c.is_whitespace()).map(|c| c.to_digit(16)).collect();
        let digits = digits
            .filter(|digits| !digits.is_empty())
            .ok_or_else(|| Error::invalid(format!("{name} is not a number in hex")))?;
        let mut bits: Vec<_> =
            digits.iter().flat_map(|digit| (0..4).map(move |bit| digit >> bit & 1 == 1)).collect();
        if bits.iter().skip(width).any(|&bit| bit) {
            return Err(Error::invalid(format!("{name} does not fit in the input's {width} bits")));
        }
        bits.resize(width, false);
        Ok(bits)
    }
}

impl Program for Evaluation<'_> {
    /// Each output in hex.
    type Output = Vec<String>;

    fn arrays(&self) -> Vec<(Shape, Demand)> {
        Vec::new()
    }

    fn other_work(&self, setting: Setting) -> Estimate {
        let size = self.circuit.size();
        setting.gates(size.and_gates as f64, size.depth as f64)
            + Estimate::memory(32.0 * size.wires as f64)
    }

    fn run(&self, party: &Party, _: Scheme) -> Result<Option<Self::Output>> {
        let input = |(owner, &width): (usize, &usize)| {
            let bits = self
                .inputs
                .get(owner)
                .ok_or_else(|| Error::invalid("a circuit has at most two inputs"))?;
            party.input_bits(
                owner,
                &bits
                    .iter()
                    .copied()
                    .chain(std::iter::repeat(false))
                    .take(width)
                    .collect::<Vec<_>>(),
            )
        };
        let inputs: Vec<Uint> =
            self.circuit.input_widths().iter().enumerate().map(input).collect::<Result<_>>()?;
        let outputs = self.circuit.evaluate(party, &inputs)?;
        let digits = public::reveal_to_both(
            party,
            &outputs.iter().flat_map(|output| output.words(4)).collect::<Vec<_>>(),
        )?;
        Ok(digits.map(|digits| {
            let mut digits =
                digits.into_iter().filter_map(|digit| char::from_digit(digit as u32, 16));
            let hex = |output: &Uint| {
                digits
                    .by_ref()
                    .take(output.width().div_ceil(4))
                    .collect::<Vec<_>>()
                    .iter()
                    .rev()
                    .collect()
            };
            outputs.iter().map(hex).collect()
        }))
    }
}
