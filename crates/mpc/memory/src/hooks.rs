//! The points at which the audit reaches into the memories, to record what they open and to plant
//! leaks. The memories know only this module, and nothing of the audit or its leaks.

use veilram_audit::Opening;
use veilram_circuit::{Party, Uint};
use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated};

/// The product uses these methods as they are. The audit overrides one to plant a leak.
pub(crate) trait Hooks: Sync {
    /// Picks the order in which `permuter` shuffles a level of square-root ORAM. `draw` gives a
    /// uniform one.
    fn shuffle_order(
        &self,
        _permuter: usize,
        _count: usize,
        draw: &mut dyn FnMut() -> Vec<u32>,
    ) -> Vec<u32> {
        draw()
    }

    /// Picks the seed of SOCS-ORAM's permutation. `fresh` is uniform.
    fn order_seed(&self, fresh: u128) -> u128 {
        fresh
    }

    /// Picks the leaf to which Circuit ORAM moves an entry. `fresh` is uniform.
    fn next_leaf(&self, _old: &Uint, fresh: Uint) -> Uint {
        fresh
    }

    /// Picks a seed or the cipher's key for a point function. `fresh` is uniform.
    fn point_seed(&self, fresh: u128) -> u128 {
        fresh
    }

    /// Runs when Circuit ORAM has opened the old leaf of `index`.
    fn on_path_read(&self, _party: &Party, _index: &Uint, _new_leaf: &Uint) -> Result<()> {
        Ok(())
    }

    /// Runs before GigaDORAM or a point function seeks `keys`, when it has answered so many `queries`.
    fn on_query(&self, _engine: &mut Rep3, _keys: &Replicated, _queries: u64) -> Result<()> {
        Ok(())
    }

    /// Runs before GigaDORAM builds a level of these rows, of which this party has `half`.
    fn on_rebuild(
        &self,
        _engine: &mut Rep3,
        _half: &[u64],
        _rows: usize,
        _stride: usize,
    ) -> Result<()> {
        Ok(())
    }
}

/// The hooks of every memory outside the audit.
pub(crate) struct Sound;

impl Hooks for Sound {}

/// A memory's hooks, and the list of what it has opened. The default records nothing.
pub(crate) struct Instruments {
    pub hooks: &'static dyn Hooks,
    pub openings: Option<Vec<Opening>>,
}

impl Default for Instruments {
    fn default() -> Self {
        Self { hooks: &Sound, openings: None }
    }
}

impl Instruments {
    /// Records values that this party was shown, if the audit has asked for them.
    pub fn note(
        &mut self,
        kind: &'static str,
        structure: u64,
        range: usize,
        values: impl Iterator<Item = u64>,
    ) {
        if let Some(openings) = &mut self.openings {
            openings.extend(values.map(|value| Opening {
                kind,
                structure,
                value: value.into(),
                range: range as u128,
            }));
        }
    }
}
