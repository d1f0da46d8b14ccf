//! GigaDORAM as an array.

use veilram_circuit::{Bit, Party, Uint};
use veilram_error::Result;
use veilram_rep3::{HOLDERS, Rep3};

use super::cleanse::Occupancy;
use super::hierarchy::{Fetched, Hierarchy};
use super::plan::is_dealt;
use super::row::{LIVE, RowLayout, Rows};
use super::{GigaPlan, Usage, format};
use crate::packed::{pack, pack_bits, pack_init, unpack};
use crate::{Access, Init, Memory, Shape};

/// An array for the three-party engine. One of zeros starts at once, whatever its size.
pub struct Giga {
    party: Party,
    shape: Shape,
    pub(crate) hierarchy: Hierarchy,
}

impl Giga {
    /// Sets up a memory with this content, planned for this use and the parties' link.
    pub fn new(party: &Party, shape: Shape, init: Init<'_>, usage: Usage) -> Result<Self> {
        shape.check()?;
        let link = party.with(|engine: &mut Rep3| Ok(engine.net().link()))?;
        Self::with_plan(
            party,
            shape,
            init,
            GigaPlan::choose(shape.entries, shape.index_bits(), shape.width, usage, link),
        )
    }

    /// Does what `new` does, with the given parameters.
    pub fn with_plan(party: &Party, shape: Shape, init: Init<'_>, plan: GigaPlan) -> Result<Self> {
        init.check(party, shape).and(plan.check())?;
        let occupancy = if matches!(init, Init::Zeros) { Occupancy::Live } else { Occupancy::Full };
        party.agree(&format::array_job(shape, occupancy, plan))?;
        let layout = RowLayout { key_bits: shape.index_bits(), value_bits: shape.width };
        let mut hierarchy = Hierarchy::new(layout, plan, occupancy, shape.entries);
        if occupancy == Occupancy::Full {
            let values = pack_init(party, shape, init)?;
            party.with(|engine: &mut Rep3| {
                let values = engine.halve(values);
                let count = shape.entries as usize;
                let mut half =
                    Vec::with_capacity(values.len() / layout.value_words() * layout.stride());
                // The indexes are public, so one holder's half of them is zero.
                let mask = if engine.me() == HOLDERS[0] { !0 } else { 0 };
                for (index, value) in (0..).zip(values.chunks_exact(layout.value_words())) {
                    layout.push(&mut half, &[index & mask, 0], LIVE & mask, value);
                }
                drop(values);
                hierarchy.fill(engine, Rows { half, count })
            })?;
        }
        Ok(Self { party: party.clone(), shape, hierarchy })
    }

    /// Returns the parameters.
    pub fn plan(&self) -> GigaPlan {
        self.hierarchy.plan
    }

    /// Returns how often the bottom level was built. A memory of zeros starts without one.
    pub fn bottoms_built(&self) -> u64 {
        self.hierarchy.bottoms_built
    }

    fn run_passes(&mut self, mut accesses: &[Access]) -> Result<Vec<Uint>> {
        let mut found = Vec::with_capacity(accesses.len());
        let width = self.shape.width;
        while let Some(pass @ [_, ..]) =
            accesses.split_off(..self.hierarchy.room().min(accesses.len()))
        {
            let writes = effective_writes(&self.party, pass.iter().map(|access| &access.write));
            let values = pack(pass.iter().map(|access| &access.value), width, width.div_ceil(64));
            let fetched =
                self.fetch(&pass.iter().map(|access| &access.index).collect::<Vec<_>>())?;
            let [old, _] = self.party.with(|engine: &mut Rep3| {
                self.hierarchy.resolve(engine, fetched, &writes, values)
            })?;
            found.extend(unpack(&self.party, &old, width));
        }
        Ok(found)
    }

    fn fetch(&mut self, indexes: &[&Uint]) -> Result<Fetched> {
        let keys = pack(indexes.iter().copied(), self.shape.index_bits(), 2);
        self.party.with(|engine: &mut Rep3| {
            self.hierarchy.start_tagging(engine, &keys);
            Ok(())
        })?;
        // The PRF is under way, so the range check shares its rounds.
        let valid: Vec<_> = Uint::all_below(&self.party, indexes, self.shape.entries.into())
            .iter()
            .map(Bit::wire)
            .collect();
        self.party.with(|engine: &mut Rep3| self.hierarchy.fetch(engine, keys, &pack_bits(&valid)))
    }
}

/// Runs passes of so many queries, with the builder as their dealer if that pays. Users' own code must not run
/// in there, since the builder holds its messages back.
pub(super) fn dealt<T>(
    party: &Party,
    queries: usize,
    steps: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if !is_dealt(queries) {
        return steps();
    }
    party.with(|engine: &mut Rep3| {
        engine.start_dealing();
        Ok(())
    })?;
    let outcome = steps();
    let stopped = party.with(Rep3::stop_dealing);
    outcome.and_then(|value| stopped.map(|()| value))
}

/// Returns the write bits, ANDed with the conditions of the enclosing `when`s.
pub(super) fn effective_writes<'a>(
    party: &Party,
    writes: impl Iterator<Item = &'a Bit>,
) -> veilram_rep3::Replicated {
    let writes: Vec<_> = writes.map(Bit::wire).collect();
    pack_bits(&match party.condition() {
        Some(holds) => party.and(vec![holds.wire(); writes.len()], &writes),
        None => writes,
    })
}

impl Memory for Giga {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        let fetched = dealt(&self.party.clone(), 1, || self.fetch(&[index]))?;
        let width = self.shape.width;
        let old = unpack(&self.party, &fetched.values, width).remove(0);
        let new = pack([&change(&old)], width, width.div_ceil(64));
        self.party.with(|engine: &mut Rep3| self.hierarchy.store(engine, fetched, &new))?;
        Ok(old)
    }

    fn read_many(&mut self, indexes: &[Uint]) -> Result<Vec<Uint>> {
        let write = self.party.bit(false);
        let value = self.party.constant(0, 0);
        let read = |index: &Uint| Access {
            index: index.clone(),
            write: write.clone(),
            value: value.clone(),
        };
        self.batch(&indexes.iter().map(read).collect::<Vec<_>>())
    }

    fn batch(&mut self, accesses: &[Access]) -> Result<Vec<Uint>> {
        dealt(&self.party.clone(), accesses.len().min(self.plan().batch), || {
            self.run_passes(accesses)
        })
    }
}
