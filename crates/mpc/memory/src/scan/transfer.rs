//! Linear scan for two parties, on shares that are selected by oblivious transfer. Nobody learns
//! anything. An entry costs one gate and one transfer, and twice its own bytes.

use std::ops::Range;

use veilram_circuit::{Party, Uint};
use veilram_error::Result;
use veilram_yao::Yao;

use crate::packed::share_init;
use crate::{Init, Memory, Shape};

/// A scanned memory for the two-party engine.
pub struct TransferScan {
    party: Party,
    shape: Shape,
    rows: Vec<u64>,
}

impl TransferScan {
    /// Sets up a memory with this content.
    pub fn new(party: &Party, shape: Shape, init: Init<'_>) -> Result<Self> {
        init.check(party, shape)?;
        Ok(Self {
            party: party.clone(),
            shape,
            rows: share_init(party, shape, init, shape.width.div_ceil(64)),
        })
    }

    fn select(&self, hot: &[u128]) -> Result<Uint> {
        let wires = self.party.with(|engine: &mut Yao| {
            let row = engine.select(hot, &self.rows, self.shape.width.div_ceil(64))?;
            engine.to_wires(&row, 0..self.shape.width)
        })?;
        Ok(Uint::from_wires(&self.party, wires))
    }
}

impl Memory for TransferScan {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&mut self, index: &Uint) -> Result<Uint> {
        self.select(&self.party.decode(index.wires(), self.shape.entries as usize))
    }

    fn contents(&mut self, party: &Party, range: Range<u64>) -> Result<Vec<Uint>> {
        let width = self.shape.width;
        let stride = self.shape.width.div_ceil(64);
        let rows = &self.rows[range.start as usize * stride..range.end as usize * stride];
        let wires = party.with(|engine: &mut Yao| engine.to_wires(rows, 0..64 * rows.len()))?;
        Ok(wires
            .chunks(64 * stride)
            .map(|row| Uint::from_wires(party, row[..width].to_vec()))
            .collect())
    }

    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        let hot = self.party.decode(index.wires(), self.shape.entries as usize);
        let old = self.select(&hot)?;
        let difference =
            Yao::to_share((change(&old) ^ &old).wires(), self.shape.width.div_ceil(64));
        self.party.with(|engine: &mut Yao| engine.scatter(&hot, &difference, &mut self.rows))?;
        Ok(old)
    }
}
