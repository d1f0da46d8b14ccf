//! A memory on distributed point functions for three parties, after Floram (Doerner and shelat, 2017) and
//! Duoram (Vadapalli, Henry and Goldberg, 2023). It scans the whole array locally and talks very little, so it
//! wins on slow links.
//!
//! The array that is read stays as it is. Differences wait in a stash, and are also added to an unreplicated
//! array of changes, which is folded in after a fixed number of writes. A read takes two trips while the stash
//! is empty, and any access three. The parties learn the sizes, and the number and batching of accesses.

mod keys;
mod plan;
mod planes;
mod stash;
mod state;

use std::ops::Range;

pub use plan::DpfPlan;
pub(crate) use plan::estimate;
use veilram_circuit::{Party, Uint, Wire};
use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated};

use self::state::{Found, State, Writes};
use crate::hooks::Hooks;
use crate::packed::{pack, pack_bits, pack_init, unpack};
use crate::repeats::replay;
use crate::{Access, Init, Memory, Shape};

/// The most writes in a pass. Finding their repeats takes the square of this.
const MOST_WRITES: usize = 64;

/// An array for the three-party engine.
pub struct Dpf {
    party: Party,
    state: State,
}

impl Dpf {
    /// Sets up a memory with this content.
    pub fn new(party: &Party, shape: Shape, init: Init<'_>) -> Result<Self> {
        shape.check().and_then(|()| Self::with_plan(party, shape, init, DpfPlan::choose(shape)))
    }

    /// Does what `new` does, with the given parameters.
    pub fn with_plan(party: &Party, shape: Shape, init: Init<'_>, plan: DpfPlan) -> Result<Self> {
        init.check(party, shape)?;
        let rows =
            (!matches!(init, Init::Zeros)).then(|| pack_init(party, shape, init)).transpose()?;
        let state = party.with(|engine: &mut Rep3| Ok(State::new(engine, shape, plan, rows)))?;
        Ok(Self { party: party.clone(), state })
    }

    pub(crate) fn instrument(&mut self, hooks: &'static dyn Hooks) {
        self.state.hooks = hooks;
    }

    fn find(&mut self, indexes: &[&Uint], writes: Option<Writes<'_>>) -> Result<Found> {
        self.party.with(|engine: &mut Rep3| self.state.find(engine, indexes, writes))
    }

    /// Returns for each index a line with a bit for each that is in range, and equal in the bits that count there.
    fn equalities(&self, indexes: &[&Uint], in_range: &Replicated) -> Result<Replicated> {
        let (count, bits) = (indexes.len(), self.state.shape.index_bits());
        let planes = (0..bits)
            .map(|bit| indexes.iter().map(|index| index.bit(bit).wire()).collect::<Vec<_>>());
        let differing = |plane: Vec<Wire>| {
            pack_bits(&plane).map(|bits| {
                (0..count).map(|at| bits[0] ^ (bits[0] >> at & 1).wrapping_neg()).collect()
            })
        };
        let mut terms = Replicated::default();
        planes.map(differing).for_each(|plane| terms.append(&plane));
        self.party.with(|engine: &mut Rep3| {
            let mut terms = engine.not(&terms);
            terms.append(&in_range.map(|bits| bits.repeat(count)));
            engine.all(terms, count)
        })
    }
}

impl Memory for Dpf {
    fn shape(&self) -> Shape {
        self.state.shape
    }

    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        let found = self.find(&[index], Some(Writes { bits: None, condition: 0 }))?;
        let width = self.state.shape.width;
        let old = unpack(&self.party, &found.values, width).remove(0);
        let difference = pack([&(change(&old) ^ &old)], width, width.div_ceil(64));
        self.party.with(|engine: &mut Rep3| {
            self.state.store(engine, found, &difference);
            Ok(old)
        })
    }

    fn read(&mut self, index: &Uint) -> Result<Uint> {
        Ok(self.read_many(std::slice::from_ref(index))?.remove(0))
    }

    fn read_many(&mut self, indexes: &[Uint]) -> Result<Vec<Uint>> {
        let mut values = Vec::with_capacity(indexes.len());
        for pass in indexes.chunks(self.state.pass(indexes.iter())) {
            let found = self.find(&Vec::from_iter(pass), None)?;
            values.extend(unpack(&self.party, &found.values, self.state.shape.width));
        }
        Ok(values)
    }

    fn contents(&mut self, party: &Party, range: Range<u64>) -> Result<Vec<Uint>> {
        let entries = party.with(|engine: &mut Rep3| self.state.contents(engine, range))?;
        Ok(unpack(party, &entries, self.state.shape.width))
    }

    fn write(&mut self, index: &Uint, value: &Uint) -> Result<()> {
        self.batch(&[Access {
            index: index.clone(),
            write: self.party.bit(true),
            value: value.clone(),
        }])
        .map(drop)
    }

    fn batch(&mut self, accesses: &[Access]) -> Result<Vec<Uint>> {
        let (width, plan) = (self.state.shape.width, self.state.plan);
        let condition = self.party.condition().map_or(self.party.one(), |holds| holds.wire());
        let most = self.state.pass(accesses.iter().map(|access| &access.index));
        let mut values = Vec::with_capacity(accesses.len());
        for pass in accesses.chunks(most.min(plan.period).min(MOST_WRITES)) {
            let (indexes, bits): (Vec<_>, Vec<_>) =
                pass.iter().map(|access| (&access.index, access.write.wire())).unzip();
            let found = self.find(&indexes, Some(Writes { bits: Some(&bits), condition }))?;
            let new = pack(pass.iter().map(|access| &access.value), width, width.div_ceil(64));
            let same = if pass.len() > 1 {
                self.equalities(&indexes, &found.in_range)?
            } else {
                Replicated::default()
            };
            let old = self.party.with(|engine: &mut Rep3| {
                // Each difference is taken from what the access before it has left.
                let old =
                    replay(engine, &same, pass.len(), found.values.clone(), &found.writes, &new)?;
                self.state.store(engine, found, &(new ^ &old));
                Ok(old)
            })?;
            values.extend(unpack(&self.party, &old, width));
        }
        Ok(values)
    }
}
