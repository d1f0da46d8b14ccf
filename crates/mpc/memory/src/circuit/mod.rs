//! Circuit ORAM (Wang, Chan and Shi, 2015), on any engine.
//!
//! Every entry lies on the path to a secret, uniform leaf. An access reveals that leaf, takes the
//! entry off the path, and gives it a new leaf. The parties learn only those leaves.

mod tree;

use tree::{BUCKET, STASH, Tree};
use veilram_audit::Opening;
use veilram_circuit::{Party, Uint};
use veilram_error::{Error, Result};

use crate::hooks::{Hooks, Instruments};
use crate::{Demand, Estimate, Init, Memory, Setting, Shape, scan};

/// A block of the position map holds the leaves of 2^3 entries.
const PACK_BITS: usize = 3;
/// A position map with at most this many blocks is scanned.
const SCANNED_ENTRIES: u64 = 1 << 12;

/// An array whose accesses grow with the logarithm of its size. One of zeros starts at once.
pub struct CircuitOram {
    party: Party,
    shape: Shape,
    tree: Tree,
    /// The position map. For each entry it holds the leaf, and above that a bit that says whether
    /// the entry has a leaf yet.
    map: Map,
    instruments: Instruments,
}

enum Map {
    Scanned(Box<dyn Memory>),
    Recursive(Box<CircuitOram>),
}

fn map_shape(shape: Shape) -> Shape {
    Shape {
        entries: shape.entries.div_ceil(1 << PACK_BITS),
        width: (shape.index_bits() + 1) << PACK_BITS,
    }
}

impl CircuitOram {
    /// Sets up a memory with this content.
    pub fn new(party: &Party, shape: Shape, init: Init<'_>) -> Result<Self> {
        Self::with_scanned_entries(party, shape, init, SCANNED_ENTRIES)
    }

    /// Does what `new` does, and recurses until the position map has at most `scanned` blocks.
    pub fn with_scanned_entries(
        party: &Party,
        shape: Shape,
        init: Init<'_>,
        scanned: u64,
    ) -> Result<Self> {
        init.check(party, shape)?;
        let is_empty = matches!(init, Init::Zeros);
        party.agree(&format!(
            "circuit 1: {} entries of {} bits, empty {is_empty}, {scanned} scanned",
            shape.entries, shape.width
        ))?;
        let bits = shape.index_bits();
        let mut leaves = Vec::new();
        let mut tree = Tree::new(party, shape.entries, bits, shape.width);
        if !is_empty {
            let fresh = party.random(shape.entries as usize * bits)?.words(bits);
            for ((index, value), leaf) in (0..).zip(init.to_values(party, shape)?).zip(fresh) {
                tree.insert(
                    party.one(),
                    party.constant(index, bits).wires(),
                    leaf.wires(),
                    value.wires(),
                );
                leaves.push(Uint::join(party, [&leaf, &party.constant(1, 1)]));
            }
        }
        let blocks: Vec<_> =
            leaves.chunks(1 << PACK_BITS).map(|leaves| Uint::join(party, leaves)).collect();
        let map_shape = map_shape(shape);
        let init = if is_empty { Init::Zeros } else { Init::Values(&blocks) };
        let map = match map_shape.entries <= scanned.max(1) {
            true => Map::Scanned(scan::array(party, map_shape, init, Demand::changes(1))?),
            false => Map::Recursive(Box::new(Self::with_scanned_entries(
                party, map_shape, init, scanned,
            )?)),
        };
        Ok(Self { party: party.clone(), shape, tree, map, instruments: Instruments::default() })
    }

    /// Starts to record what this tree and those of its position map open.
    pub(crate) fn instrument(&mut self, hooks: &'static dyn Hooks) {
        self.instruments = Instruments { hooks, openings: Some(Vec::new()) };
        if let Map::Recursive(map) = &mut self.map {
            map.instrument(hooks);
        }
    }

    pub(crate) fn take_openings(&mut self) -> Vec<Opening> {
        let below =
            if let Map::Recursive(map) = &mut self.map { map.take_openings() } else { Vec::new() };
        self.instruments.openings.take().into_iter().flatten().chain(below).collect()
    }

    /// Gives an index a new leaf. Returns the old one, or a random one if it had none, and the new.
    fn remap(&mut self, index: &Uint) -> Result<[Uint; 2]> {
        let party = &self.party;
        let bits = self.shape.index_bits();
        let [mut old, mut new] = party.random(2 * bits)?.split([bits; 2]);
        let hot = party.decode(index.resize(PACK_BITS).wires(), 1 << PACK_BITS);
        let map: &mut dyn Memory = match &mut self.map {
            Map::Scanned(map) => &mut **map,
            Map::Recursive(map) => &mut **map,
        };
        map.exchange(&index.slice(PACK_BITS..index.width().max(PACK_BITS)), &mut |block| {
            let masked = Uint::from_wires(party, party.mask(&hot, block.wires()));
            let entries =
                (0..hot.len()).map(|at| masked.slice(at * (bits + 1)..(at + 1) * (bits + 1)));
            let entry = entries.fold(party.constant(0, bits + 1), |sum, entry| sum ^ entry);
            old = entry.bit(bits).select(&entry.resize(bits), &old);
            new = self.instruments.hooks.next_leaf(&old, new.clone());
            let change = Uint::join(party, [&new, &party.constant(1, 1)]) ^ entry;
            block ^ Uint::from_wires(party, party.mask(&hot, &change.wires().repeat(hot.len())))
        })?;
        Ok([old, new])
    }
}

impl Memory for CircuitOram {
    fn shape(&self) -> Shape {
        self.shape
    }

    fn exchange(&mut self, index: &Uint, change: &mut dyn FnMut(&Uint) -> Uint) -> Result<Uint> {
        let [leaf, new_leaf] = self.remap(index)?;
        let bits = self.shape.index_bits();
        // Safe to reveal: a leaf is uniform and shown once, and the stash all but never overflows.
        let opened =
            self.party.reveal(&[leaf, Uint::from_wires(&self.party, vec![self.tree.overflow])])?;
        if opened[1] == 1 {
            let error = Error::other(
                "a stash overflowed, which has a chance below 2^-80 unless a peer sends rubbish",
            );
            return self.party.with_engine(|_| Err(error));
        }
        self.instruments.hooks.on_path_read(&self.party, index, &new_leaf)?;
        self.instruments.note("leaves", 0, 1 << bits, std::iter::once(opened[0] as u64));
        let valid = index.below(self.shape.entries.into()).wire();
        let index = index.resize(bits);
        let old =
            Uint::from_wires(&self.party, self.tree.remove(opened[0] as u64, valid, index.wires()));
        self.tree.insert(valid, index.wires(), new_leaf.wires(), change(&old).wires());
        self.party.check().map(|()| old)
    }
}

pub(crate) fn estimate(shape: Shape, demand: Demand, setting: Setting) -> Estimate {
    let bits = shape.index_bits() as f64;
    let width = shape.width as f64;
    let stash = STASH.min(shape.entries as usize) as f64;
    let slot = 1.0 + 2.0 * bits + width;
    let slots = stash + BUCKET as f64 * (bits + 1.0);
    let prefix_cost = if setting.parties == 2 { 3.0 } else { 6.5 };
    let eviction = setting.gates(slots * (slot + prefix_cost * (bits + 1.0)), 27.0 + 2.0 * bits);
    let insertion = eviction * 2.0 + setting.gates(stash * slot, 8.0);
    let access = insertion
        + eviction
        + setting.gates(slots * (width + bits + 1.0) + 17.0 * bits, 15.0)
        + Estimate::trips(4.0);
    let accesses = demand.accesses();
    let first = if demand.is_filled { shape.entries } else { 0 };
    let touched =
        ((3 * accesses + 2 * first) as f64 * bits).min((2u64 << shape.index_bits()) as f64);
    let map_shape = map_shape(shape);
    let map_demand = Demand { reads: 0, changes: accesses, ..demand };
    let map = match map_shape.entries <= SCANNED_ENTRIES {
        true => scan::estimate(map_shape, map_demand, setting),
        false => estimate(map_shape, map_demand, setting),
    };
    access * accesses as f64
        + insertion * first as f64
        + map
        + Estimate::memory(16.0 * slot * (touched * BUCKET as f64 + 2.0 * first as f64))
}
