//! A shuffled array and its stash, for the data and for each level of the position map.

use veilram_circuit::{Audience, Wire};
use veilram_error::Result;
use veilram_yao::{EVALUATOR, GARBLER, Row, Yao};

use crate::Shape;
use crate::hooks::Instruments;

/// Returns the bits that an index below `count` needs.
pub(super) fn bits_for(count: usize) -> usize {
    Shape { entries: count as u64, width: 0 }.index_bits()
}

/// One shuffled array with its stash. Its blocks are rows of XOR shares, which hold the data and in
/// their top bits the block's own index.
pub(super) struct Level {
    pub count: usize,
    pub stride: usize,
    row: Row,
    blocks: Vec<u64>,
    /// The blocks that were fetched in this period. `indexes` and `places` say which they are and
    /// where they came from.
    pub stash: Vec<u64>,
    pub indexes: Vec<Wire>,
    places: Vec<usize>,
    /// This number tells the latest shuffle from all others, for the audit.
    pub number: u64,
}

impl Level {
    pub fn row_for(count: usize, width: usize) -> Row {
        Row { low: width, high: bits_for(count) }
    }

    /// Takes rows in order, whose top bits are still clear.
    pub fn new(engine: &Yao, mut blocks: Vec<u64>, row: Row) -> Self {
        let count = blocks.len() / row.stride();
        let stride = row.stride();
        if engine.me() == GARBLER {
            (0..)
                .zip(blocks.chunks_exact_mut(stride))
                .for_each(|(index, block)| block[stride - 1] ^= index << (64 - bits_for(count)));
        }
        Self {
            count,
            stride,
            row,
            blocks,
            stash: Vec::new(),
            indexes: Vec::new(),
            places: Vec::new(),
            number: 0,
        }
    }

    pub fn stashed(&self) -> usize {
        self.places.len()
    }

    /// Puts the stash back, and has each party permute the blocks. Returns shares of the place of
    /// each index (section IV, "Computing the permutation"), with rubbish in their higher bits.
    pub fn shuffle(&mut self, engine: &mut Yao, instruments: &mut Instruments) -> Result<Vec<u64>> {
        let count = self.count;
        let stride = self.stride;
        for (place, block) in self.places.drain(..).zip(self.stash.chunks_exact(stride)) {
            self.blocks[place * stride..][..stride].copy_from_slice(block);
        }
        self.stash.clear();
        self.indexes.clear();
        for permuter in [GARBLER, EVALUATOR] {
            let order = instruments
                .hooks
                .shuffle_order(permuter, count, &mut || own_order(engine, permuter, count));
            permute(engine, permuter, &mut self.blocks, self.row, &order)?;
        }

        // The indexes say which block lies at each place. The garbler permutes them again, so that
        // they are safe to reveal to the evaluator: a uniform permutation.
        let mut indexes: Vec<_> = self
            .blocks
            .chunks_exact(stride)
            .map(|block| block[stride - 1] >> (64 - bits_for(count)))
            .collect();
        let mask = own_order(engine, GARBLER, count);
        let narrow = Row { low: bits_for(count), high: 0 };
        permute(engine, GARBLER, &mut indexes, narrow, &mask)?;
        indexes.iter_mut().for_each(|index| *index &= !(!0 << narrow.low));
        engine.open(&mut indexes, Audience::Only(EVALUATOR))?;

        // The block with index `indexes[i]` lies at `mask[i]`, and each party knows one of the two.
        let mut places = mask.into_iter().map(u64::from).collect::<Vec<_>>();
        let mut inverse = Vec::new();
        if engine.me() == EVALUATOR {
            instruments.note(
                "places of masked indexes",
                self.number,
                count,
                indexes.iter().copied(),
            );
            places = vec![0; count];
            inverse = vec![u32::MAX; count];
            for (at, &index) in (0..).zip(&indexes) {
                match inverse.get_mut(index as usize) {
                    Some(slot @ &mut u32::MAX) => *slot = at,
                    _ => {
                        return Err(engine
                            .net()
                            .protocol_violation(&[GARBLER], "a shuffle has lost a block"));
                    }
                }
            }
        }
        permute(engine, EVALUATOR, &mut places, narrow, &inverse).map(|()| places)
    }

    /// Moves the block at a shared place to the end of the stash.
    pub fn fetch(
        &mut self,
        engine: &mut Yao,
        place: u64,
        instruments: &mut Instruments,
    ) -> Result<()> {
        // Safe to reveal: no earlier access of this period has fetched the block, real or fake, so
        // its place is uniform among those that are left.
        let mut opened = [place & !(!0 << bits_for(self.count))];
        engine.open(&mut opened, Audience::All)?;
        let place = opened[0] as usize;
        if place >= self.count || self.places.contains(&place) {
            let peer = engine.peer();
            return Err(engine.net().protocol_violation(&[peer], "a lookup led to no block"));
        }
        instruments.note("places", self.number, self.count, opened.into_iter());
        let block = &self.blocks[place * self.stride..][..self.stride];
        self.indexes.extend(
            engine.to_wires(block, 64 * self.stride - bits_for(self.count)..64 * self.stride)?,
        );
        self.stash.extend_from_slice(block);
        self.places.push(place);
        Ok(())
    }
}

fn own_order(engine: &mut Yao, permuter: usize, count: usize) -> Vec<u32> {
    if engine.me() == permuter { engine.private().permutation(count as u32) } else { Vec::new() }
}

fn permute(
    engine: &mut Yao,
    permuter: usize,
    rows: &mut [u64],
    row: Row,
    order: &[u32],
) -> Result<()> {
    if engine.me() == permuter {
        engine.permute(rows, row, order)
    } else {
        engine.be_permuted(rows, row)
    }
}
