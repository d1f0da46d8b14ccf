//! GigaDORAM as a map with sparse keys. How many entries it has stays secret.

use veilram_circuit::{Bit, Party, Uint};
use veilram_error::{Error, Result};
use veilram_rep3::Rep3;

use super::array::{dealt, effective_writes};
use super::cleanse::Occupancy;
use super::hierarchy::Hierarchy;
use super::row::{LIVE, RowLayout, Rows};
use super::{GigaPlan, Usage, format};
use crate::Shape;
use crate::packed::{pack, pack_bits, unpack};

/// The public size of a map.
#[derive(Clone, Copy, Debug)]
pub struct MapShape {
    /// The most entries. The program keeps within it: a map that is found to hold more, which is
    /// checked when its bottom level is rebuilt, ends the computation with `ErrorKind::Full`.
    pub capacity: u64,
    /// The bits in a key, at most 127.
    pub key_bits: usize,
    /// The bits in a value.
    pub width: usize,
}

/// A lookup, an insertion or a deletion. Nobody learns which.
#[derive(Clone)]
pub struct MapAccess {
    /// The key, which is no wider than the map's keys.
    pub key: Uint,
    /// Whether to change the entry.
    pub write: Bit,
    /// Whether the change stores the value, rather than deleting the entry.
    pub present: Bit,
    /// What to store.
    pub value: Uint,
}

/// A map for the three-party engine.
pub struct GigaMap {
    party: Party,
    shape: MapShape,
    pub(crate) hierarchy: Hierarchy,
}

impl MapShape {
    /// Refuses a size beyond the limits.
    pub fn check(self) -> Result<()> {
        if !(1..=127).contains(&self.key_bits) {
            return Err(Error::invalid(format!("a key has 1 to 127 bits, not {}", self.key_bits)));
        }
        Shape { entries: self.capacity, width: self.width }.check()
    }

    /// Returns the rows' layout. One more bit above the value says whether there is an entry.
    fn layout(self) -> RowLayout {
        RowLayout { key_bits: self.key_bits, value_bits: self.width + 1 }
    }

    fn check_keys<'a>(self, mut keys: impl Iterator<Item = &'a Uint>) -> Result<()> {
        match keys.find(|key| key.width() > self.key_bits) {
            Some(key) => Err(Error::invalid(format!(
                "this map's keys have {} bits, not {}",
                self.key_bits,
                key.width()
            ))),
            None => Ok(()),
        }
    }
}

impl GigaMap {
    /// Sets up a map with these keys and values. A key that occurs twice is an error, and shows
    /// party 0 which entries share it.
    pub fn new(
        party: &Party,
        shape: MapShape,
        entries: &[(Uint, Uint)],
        usage: Usage,
    ) -> Result<Self> {
        shape.check()?;
        let link = party.with(|engine: &mut Rep3| Ok(engine.net().link()))?;
        Self::with_plan(
            party,
            shape,
            entries,
            GigaPlan::choose(shape.capacity, shape.key_bits, shape.width + 1, usage, link),
        )
    }

    /// Does what `new` does, with the given parameters.
    pub fn with_plan(
        party: &Party,
        shape: MapShape,
        entries: &[(Uint, Uint)],
        plan: GigaPlan,
    ) -> Result<Self> {
        shape
            .check()
            .and(plan.check())
            .and(shape.check_keys(entries.iter().map(|entry| &entry.0)))?;
        if entries.len() as u64 > shape.capacity {
            return Err(Error::invalid(format!(
                "{} entries exceed the capacity of {}",
                entries.len(),
                shape.capacity
            )));
        }
        party.agree(&format::map_job(
            entries.len(),
            shape.capacity,
            shape.key_bits,
            shape.width,
            plan,
        ))?;
        let layout = shape.layout();
        let mut map = Self {
            party: party.clone(),
            shape,
            hierarchy: Hierarchy::new(layout, plan, Occupancy::Present, shape.capacity),
        };
        if !entries.is_empty() {
            let keys = pack(entries.iter().map(|entry| &entry.0), shape.key_bits, 2);
            let values: Vec<_> =
                entries.iter().map(|(_, value)| map.marked(value, &party.bit(true))).collect();
            let values = pack(&values, layout.value_bits, layout.value_words());
            party.with(|engine: &mut Rep3| {
                let flags = engine.public(vec![LIVE; entries.len()]);
                let [keys, flags, values] = [keys, flags, values].map(|part| engine.halve(part));
                let mut half = Vec::new();
                for ((key, flags), value) in
                    keys.chunks(2).zip(flags).zip(values.chunks(layout.value_words()))
                {
                    layout.push(&mut half, key, flags, value);
                }
                map.hierarchy.fill(engine, Rows { half, count: entries.len() })
            })?;
        }
        Ok(map)
    }

    fn marked(&self, value: &Uint, present: &Bit) -> Uint {
        Uint::join(&self.party, [&value.resize(self.shape.width), &present.to_uint()])
    }

    /// Returns how often the bottom level was built.
    pub fn bottoms_built(&self) -> u64 {
        self.hierarchy.bottoms_built
    }

    /// Makes the accesses as if in order. Returns for each whether it finds an entry, and its value
    /// or zero.
    pub fn batch(&mut self, accesses: &[MapAccess]) -> Result<Vec<(Bit, Uint)>> {
        self.shape.check_keys(accesses.iter().map(|access| &access.key))?;
        dealt(&self.party.clone(), accesses.len().min(self.hierarchy.plan.batch), || {
            self.run_passes(accesses)
        })
    }

    fn run_passes(&mut self, mut accesses: &[MapAccess]) -> Result<Vec<(Bit, Uint)>> {
        let layout = self.shape.layout();
        let width = self.shape.width;
        let mut found = Vec::new();
        while let Some(pass @ [_, ..]) =
            accesses.split_off(..self.hierarchy.room().min(accesses.len()))
        {
            let keys = pack(pass.iter().map(|access| &access.key), layout.key_bits, 2);
            self.party.with(|engine: &mut Rep3| {
                self.hierarchy.start_tagging(engine, &keys);
                Ok(())
            })?;
            let writes = effective_writes(&self.party, pass.iter().map(|access| &access.write));
            let values: Vec<_> = pass
                .iter()
                .map(|access| self.marked(&access.value, &self.party.bit(true)))
                .collect();
            let present =
                pack_bits(&pass.iter().map(|access| access.present.wire()).collect::<Vec<_>>());
            let values = pack(&values, layout.value_bits, layout.value_words());
            let valid = pack_bits(&vec![self.party.one(); pass.len()]);
            let [old, _] = self.party.with(|engine: &mut Rep3| {
                let values = engine.reshare(crate::matrix::mask_rows(
                    &values,
                    layout.value_words(),
                    &present,
                ))?;
                let fetched = self.hierarchy.fetch(engine, keys, &valid)?;
                self.hierarchy.resolve(engine, fetched, &writes, values)
            })?;
            found.extend(
                unpack(&self.party, &old, layout.value_bits)
                    .iter()
                    .map(|old| (old.bit(width), old.resize(width))),
            );
        }
        Ok(found)
    }
}
