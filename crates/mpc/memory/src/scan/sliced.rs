//! Linear scan for three parties, bit-sliced. Nobody learns anything.
//!
//! A read is an inner product, so beyond decoding the index it sends one entry's worth. A change
//! sends the whole memory.

use std::ops::Range;

use veilram_circuit::{Party, Uint};
use veilram_error::Result;
use veilram_kernel::transpose;
use veilram_rep3::{Rep3, Replicated, bit_mask};

use crate::packed::{pack, pack_bits, pack_init, unpack};
use crate::{Init, Memory, Shape};

/// A scanned memory for the three-party engine.
pub struct SlicedScan {
    party: Party,
    shape: Shape,
    /// There is a plane for each bit of an entry, which holds that bit of all entries.
    planes: Replicated,
}

impl SlicedScan {
    /// Sets up a memory with this content.
    pub fn new(party: &Party, shape: Shape, init: Init<'_>) -> Result<Self> {
        init.check(party, shape)?;
        let rows = pack_init(party, shape, init)?;
        let isa = party.with(|engine: &mut Rep3| Ok(engine.isa()))?;
        let planes = rows.map(|rows| transpose(isa, rows, shape.entries as usize, shape.width));
        Ok(Self { party: party.clone(), shape, planes })
    }

    /// Returns a plane in which only the index's bit is set.
    fn decode(&self, index: &Uint) -> Result<Replicated> {
        let entries = self.shape.entries as usize;
        let (low, high) = index.wires().split_at(index.width().min(6));
        let within_word = pack_bits(&self.party.decode(low, 64));
        let word = pack_bits(&self.party.decode(high, entries.div_ceil(64)));
        let mut hot = self
            .party
            .with(|engine: &mut Rep3| outer(engine, &within_word, &word, entries.div_ceil(64)))?;
        hot.update(&Replicated::default(), |hot, _| {
            hot[(entries - 1) / 64] &= !0 >> (63 - (entries - 1) % 64)
        });
        Ok(hot)
    }

    fn select(&self, hot: &Replicated) -> Result<Uint> {
        let value = self.party.with(|engine: &mut Rep3| {
            let isa = engine.isa();
            engine.reshare(self.planes.product(
                hot,
                self.shape.width.div_ceil(64),
                |planes, hot, value| {
                    isa.run(
                        #[inline(always)]
                        || {
                            for (bit, plane) in planes.chunks_exact(hot.len()).enumerate() {
                                let sum = plane
                                    .iter()
                                    .zip(hot)
                                    .fold(0, |sum, (word, hot)| sum ^ word & hot);
                                value[bit / 64] ^= u64::from(sum.count_ones() & 1) << (bit % 64);
                            }
                        },
                    )
                },
            ))
        })?;
        Ok(unpack(&self.party, &value, self.shape.width).remove(0))
    }
}

/// Returns for each of `count` bits a copy of `row` if it is set, and else zeros.
fn outer(
    engine: &mut Rep3,
    row: &Replicated,
    bits: &Replicated,
    count: usize,
) -> Result<Replicated> {
    engine.reshare(row.product(bits, count * row.words(), |row, bits, rows| {
        for (at, masked) in rows.chunks_exact_mut(row.len()).enumerate() {
            let mask = bit_mask(bits, at);
            masked.iter_mut().zip(row).for_each(|(sum, word)| *sum ^= word & mask);
        }
    }))
}

impl Memory for SlicedScan {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn read(&mut self, index: &Uint) -> Result<Uint> {
        self.select(&self.decode(index)?)
    }

    fn contents(&mut self, party: &Party, range: Range<u64>) -> Result<Vec<Uint>> {
        let plane = self.shape.entries.next_multiple_of(64) as usize;
        let planes: Vec<_> = (0..self.shape.width)
            .map(|bit| {
                self.planes
                    .wires(bit * plane + range.start as usize..bit * plane + range.end as usize)
            })
            .collect();
        Ok((0..range.count())
            .map(|at| Uint::from_wires(party, planes.iter().map(|plane| plane[at]).collect()))
            .collect())
    }

    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        let hot = self.decode(index)?;
        let width = self.shape.width;
        let old = self.select(&hot)?;
        let difference = pack([&(change(&old) ^ &old)], width, width.div_ceil(64));
        self.planes ^=
            &self.party.with(|engine: &mut Rep3| outer(engine, &hot, &difference, width))?;
        Ok(old)
    }
}
