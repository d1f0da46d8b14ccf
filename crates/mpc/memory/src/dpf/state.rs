//! The protocol on shares: reading with the stash's correction, noting writes, and folding them in.

use std::ops::Range;

use veilram_circuit::{Uint, Wire};
use veilram_error::Result;
use veilram_kernel::Isa;
use veilram_rep3::{Rep3, Replicated, xor_into};

use super::keys;
use super::plan::DpfPlan;
use super::planes::{Selection, Tiling};
use super::stash::Stash;
use crate::Shape;
use crate::hooks::{Hooks, Sound};
use crate::matrix::mask_rows;
use crate::packed::{pack, pack_bits};

/// The most bits in the indexes of a pass. Their keys take some 300 bytes for each.
const MOST_INDEX_BITS: usize = 1 << 16;
/// So many writes at the most share one pass over the array of changes.
const MOST_UNSCATTERED: usize = 16;
/// Folding sends at least so many words at a time.
const FOLDED_WORDS: usize = 1 << 20;
/// During a pass over more words, the others are told that this party is busy.
const LONG_PASS: usize = 1 << 26;

pub(super) struct State {
    pub shape: Shape,
    pub plan: DpfPlan,
    tiling: Tiling,
    pub hooks: &'static dyn Hooks,
    tiles: Replicated,
    /// An additive share of what was written since the last folding. It is empty until the first write.
    changes: Vec<u64>,
    stash: Stash,
    /// The passes since the last write.
    reading_passes: usize,
    /// The last pass's writes, which are reshared with the next keys. For each there is its selection, and in
    /// `unshared` its column of the stash and its difference times its bit.
    unsent: Vec<Selection>,
    unshared: Vec<u64>,
    /// The writes that `changes` does not have yet.
    unscattered: Vec<(Selection, Replicated)>,
}

/// What a pass has found.
pub(super) struct Found {
    pub values: Replicated,
    /// For each access its selection, and if the stash is involved those of its two digits.
    selections: Vec<Vec<Selection>>,
    /// A bit for each access of a pass that may write, which is set if its index is in range.
    pub in_range: Replicated,
    /// A bit for each access, which is set if it is to write and its index is in range.
    pub writes: Replicated,
}

/// The write bits of a pass, and the condition that holds for all of them. Without bits, all are set.
#[derive(Clone, Copy)]
pub(super) struct Writes<'a> {
    pub bits: Option<&'a [Wire]>,
    pub condition: Wire,
}

impl State {
    /// Starts with these rows of whole words, or else with zeros.
    pub fn new(engine: &mut Rep3, shape: Shape, plan: DpfPlan, rows: Option<Replicated>) -> Self {
        let (isa, entries) = (engine.isa(), shape.entries as usize);
        let tiling = Tiling { plane: entries.div_ceil(64), width: shape.width };
        let arrange = |share: Vec<u64>| tiling.arrange(isa, &share);
        let arranged =
            |rows: Replicated| Replicated { own: arrange(rows.own), next: arrange(rows.next) };
        let tiles = engine.compute_locally(entries, || {
            rows.map_or_else(|| Replicated::zeros(tiling.words()), arranged)
        });
        let (reading_passes, changes, unsent, unshared, unscattered) = Default::default();
        let stash = Stash::new(plan, entries, shape.width);
        Self {
            shape,
            plan,
            tiling,
            hooks: &Sound,
            tiles,
            changes,
            stash,
            reading_passes,
            unsent,
            unshared,
            unscattered,
        }
    }

    /// Returns the entries in a public range.
    pub fn contents(&mut self, engine: &mut Rep3, range: Range<u64>) -> Result<Replicated> {
        if self.written() > 0 {
            self.fold(engine)?;
        }
        Ok(self.tiles.map(|tiles| {
            range.clone().flat_map(|index| self.tiling.entry(tiles, index as usize)).collect()
        }))
    }

    fn stride(&self) -> usize {
        self.shape.width.div_ceil(64)
    }

    /// Returns how many of these accesses share a pass.
    pub fn pass<'a>(&self, indexes: impl Iterator<Item = &'a Uint>) -> usize {
        let widest = indexes.map(Uint::width).max().unwrap_or(0);
        self.plan.pass.min(MOST_INDEX_BITS / (widest + 1)).max(1)
    }

    /// Returns the writes since the last folding.
    fn written(&self) -> usize {
        self.stash.writes + self.unsent.len()
    }

    /// Reads the entries, in two trips or three.
    pub fn find(
        &mut self,
        engine: &mut Rep3,
        indexes: &[&Uint],
        writes: Option<Writes<'_>>,
    ) -> Result<Found> {
        self.reading_passes = if writes.is_some() { 0 } else { self.reading_passes + 1 };
        // Once an array is only read, a folding saves every later read a trip.
        let is_resting = self.written() > 0 && self.reading_passes > 8 + self.plan.period / 4;
        if is_resting || self.written() >= self.plan.period {
            self.fold(engine)?;
        }
        let (isa, count, stride) = (engine.isa(), indexes.len(), self.stride());
        self.hooks.on_query(engine, &pack(indexes.iter().copied(), 64, 1), 0)?;
        let widened: Vec<_> = indexes
            .iter()
            .map(|index| index.resize(index.width().max(self.shape.index_bits())))
            .collect();
        let each = if writes.is_some() || self.written() > 0 { 3 } else { 1 };
        let points = widened.iter().flat_map(|index| {
            let (low, high) = index.wires().split_at(self.plan.low_bits);
            let [highs, lows] = self.stash.rows;
            [(index.wires(), self.shape.entries as usize), (high, highs), (low, lows)]
                .into_iter()
                .take(each)
        });
        let points: Vec<_> = points.collect();
        let (all, reshared) =
            keys::select(engine, self.hooks, &points, std::mem::take(&mut self.unshared))?;
        let mut all = all.into_iter();
        let selections: Vec<Vec<_>> =
            (0..count).map(|_| all.by_ref().take(each).collect()).collect();
        self.settle(&reshared);

        let threads = engine.net().thread_count();
        let mains: Vec<_> = selections.iter().map(|selections| &selections[0]).collect();
        let is_long = self.tiling.words() * (count + self.unscattered.len()) > LONG_PASS;
        let mut pass = || {
            if self.unscattered.len() >= (self.shape.width / 2).clamp(1, MOST_UNSCATTERED) {
                self.scatter(isa, threads);
            }
            self.tiling.select(isa, threads, &self.tiles, &mains)
        };
        let mut additive = if is_long { engine.net().while_busy(pass) } else { pass() };
        for selections in selections.iter().filter(|_| self.stash.writes > 0) {
            additive.extend(self.stash.rows_of(isa, &selections[1..]));
        }
        if let Some(writes) = writes {
            additive.extend(write_terms(engine, &mains, writes));
        }
        let mut values = engine.reshare(additive)?;

        let flags = writes.map(|_| values.split_off(values.words() - 2));
        let (rows, row_words) = (values.split_off(count * stride), self.stash.row_words());
        let mut products = Vec::new();
        for at in (0..count).filter(|_| self.stash.writes > 0) {
            products
                .extend(self.stash.correction(rows.slice(at * row_words..(at + 1) * row_words)));
        }
        let in_range = flags.as_ref().map(|flags| flags.slice(0..1)).unwrap_or_default();
        let mut effective = in_range.clone();
        let has_bits = writes.is_some_and(|writes| writes.bits.is_some());
        if let Some(flags) = flags.filter(|_| has_bits) {
            products
                .extend(in_range.product(&flags.slice(1..2), 1, |a, b, sum| sum[0] ^= a[0] & b[0]));
        }
        if !products.is_empty() {
            let mut corrections = engine.reshare(products)?;
            if has_bits {
                effective = corrections.split_off(corrections.words() - 1);
            }
            values.update(&corrections, |values, corrections| xor_into(values, corrections));
        }
        Ok(Found { values, selections, in_range, writes: effective })
    }

    /// Notes the differences of a pass, each of which counts only if its write bit is set. It takes no message.
    pub fn store(
        &mut self,
        engine: &Rep3,
        Found { selections, writes, .. }: Found,
        differences: &Replicated,
    ) {
        let stride = self.stride();
        let products = mask_rows(differences, stride, &writes);
        for (at, mut selections) in selections.into_iter().enumerate() {
            let words = at * stride..(at + 1) * stride;
            let bit = writes.map_words(|bits| bits >> at);
            self.unshared.extend(self.stash.column(
                engine.isa(),
                &selections[1..],
                &bit,
                &differences.slice(words.clone()),
            ));
            self.unshared.extend_from_slice(&products[words]);
            self.unsent.push(selections.swap_remove(0));
        }
    }

    /// Takes in the last pass's writes, once they are reshared.
    fn settle(&mut self, reshared: &Replicated) {
        let (stride, mut front) = (self.stride(), 0);
        for selection in self.unsent.drain(..) {
            self.stash.push(reshared, &mut front);
            self.unscattered.push((selection, reshared.slice(front..front + stride)));
            front += stride;
        }
    }

    fn scatter(&mut self, isa: Isa, threads: usize) {
        self.changes.resize(self.tiling.words(), 0);
        self.tiling.scatter(
            isa,
            threads,
            &mut self.changes,
            &std::mem::take(&mut self.unscattered),
        );
    }

    /// Adds the changes to the array. That is the only traffic that grows as the array does.
    fn fold(&mut self, engine: &mut Rep3) -> Result<()> {
        let reshared = engine.reshare(std::mem::take(&mut self.unshared))?;
        self.settle(&reshared);
        let (isa, threads) = (engine.isa(), engine.net().thread_count());
        engine.compute_locally(self.tiling.words() / 16, || self.scatter(isa, threads));
        let step = engine.chunk_words().max(FOLDED_WORDS);
        for (first, changes) in (0..).step_by(step).zip(self.changes.chunks_mut(step)) {
            let shares = engine.reshare(changes.to_vec())?;
            self.tiles.update(&shares, |tiles, share| xor_into(&mut tiles[first..], share));
            changes.fill(0);
        }
        self.stash.clear();
        Ok(())
    }
}

/// Returns additive shares of two words: whether each index is in range, and each write bit times the
/// condition. The first is what reading an array of ones would give.
fn write_terms(engine: &Rep3, selections: &[&Selection], writes: Writes<'_>) -> [u64; 2] {
    let ones = engine.public(vec![!0]);
    let parity = |[own, next]: &&Selection| {
        let [own, next] = [own, next].map(|vector| vector.iter().fold(0, |sum, word| sum ^ word));
        u64::from((own & ones.own[0] ^ next & ones.next[0]).count_ones() & 1)
    };
    let in_range = selections.iter().rfold(0, |word, selection| word << 1 | parity(selection));
    let wanted = writes
        .bits
        .map_or(0, |bits| mask_rows(&pack_bits(bits), 1, &pack_bits(&[writes.condition]))[0]);
    [in_range, wanted]
}
