//! Linear scan on any engine: every access touches every entry. Nobody learns anything.

use std::ops::Range;

use veilram_circuit::{Party, Uint, Wire};
use veilram_error::Result;

use crate::{Init, Memory, Shape};

/// The gates in one layer, so that a large memory needs no large temporaries.
const LAYER_GATES: usize = 1 << 16;

/// A memory that costs one AND gate a stored bit to read, and two to change.
pub struct Scan {
    party: Party,
    shape: Shape,
    wires: Vec<Wire>,
}

impl Scan {
    /// Sets up a memory with this content.
    pub fn new(party: &Party, shape: Shape, init: Init<'_>) -> Result<Self> {
        init.check(party, shape)?;
        let wires = Uint::join(party, &init.to_values(party, shape)?).wires().to_vec();
        Ok(Self { party: party.clone(), shape, wires })
    }

    fn entries_per_layer(&self) -> usize {
        LAYER_GATES.div_ceil(self.shape.width)
    }

    /// Returns the entry whose wire in `hot` is set, or zero if none is.
    fn select(&self, hot: &[Wire]) -> Uint {
        let width = self.shape.width;
        let step = self.entries_per_layer();
        let mut sum = vec![0; width];
        for (hot, entries) in hot.chunks(step).zip(self.wires.chunks(step * width)) {
            for masked in self.party.mask(hot, entries).chunks(width) {
                sum.iter_mut().zip(masked).for_each(|(sum, wire)| *sum ^= wire);
            }
        }
        Uint::from_wires(&self.party, sum)
    }
}

impl Memory for Scan {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&mut self, index: &Uint) -> Result<Uint> {
        let value = self.select(&self.party.decode(index.wires(), self.shape.entries as usize));
        self.party.check().map(|()| value)
    }

    fn contents(&mut self, party: &Party, range: Range<u64>) -> Result<Vec<Uint>> {
        let entries =
            self.wires.chunks(self.shape.width).take(range.end as usize).skip(range.start as usize);
        Ok(entries.map(|wires| Uint::from_wires(party, wires.to_vec())).collect())
    }

    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        let width = self.shape.width;
        let step = self.entries_per_layer();
        let hot = self.party.decode(index.wires(), self.shape.entries as usize);
        let old = self.select(&hot);
        let difference = change(&old) ^ &old;
        for (hot, entries) in hot.chunks(step).zip(self.wires.chunks_mut(step * width)) {
            let masked = self.party.mask(hot, &difference.wires().repeat(hot.len()));
            entries.iter_mut().zip(masked).for_each(|(wire, flip)| *wire ^= flip);
        }
        self.party.check().map(|()| old)
    }
}
