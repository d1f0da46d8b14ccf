//! The recursive position map (section III-D, Figure 6). All its levels share the data's period.
//!
//! A block that was fetched has its map entry in the stash of the level below. So every entry of a
//! block that was not fetched yet points to such a block too, which is what a fake lookup needs.

use veilram_circuit::{Bit, Party, Uint, Wire};
use veilram_error::Result;
use veilram_yao::Yao;

use super::level::{Level, bits_for};
use crate::hooks::Instruments;

/// The number of places that a block holds.
pub(super) const PACK: usize = 8;
pub(super) const PACK_BITS: usize = PACK.ilog2() as usize;

pub(super) struct PositionMap {
    /// The number of places that it maps to.
    count: usize,
    pub levels: Vec<Level>,
    /// The last level is scanned. It has a place in each word.
    base: Vec<u64>,
    /// A wire for each entry of the base, which is set once a lookup has used it.
    is_used: Vec<Wire>,
    accesses: usize,
}

/// Returns the blocks in each level of a map to `count` places. A level needs a fresh block for
/// every access of a period, which ends the recursion.
pub(super) fn level_sizes(count: usize, period: usize) -> impl Iterator<Item = usize> {
    let next = move |&count: &usize| {
        Some(count.div_ceil(PACK)).filter(|&blocks| count > PACK && blocks >= period)
    };
    std::iter::successors(Some(count), next).skip(1)
}

impl PositionMap {
    /// Builds the map to these shared places. `number` counts the shuffles, for the audit.
    pub fn new(
        engine: &mut Yao,
        mut places: Vec<u64>,
        period: usize,
        number: &mut u64,
        instruments: &mut Instruments,
    ) -> Result<Self> {
        let count = places.len();
        let mut levels = Vec::new();
        for blocks in level_sizes(count, period) {
            let bits = bits_for(places.len());
            let shape = Level::row_for(blocks, PACK * bits);
            let stride = shape.stride();
            let mut rows = vec![0; blocks * stride];
            for (at, place) in places.iter().enumerate() {
                let row = &mut rows[at / PACK * stride..][..stride];
                let first = at % PACK * bits;
                let shifted = u128::from(place & !(!0 << bits)) << (first % 64);
                row[first / 64..]
                    .iter_mut()
                    .zip([shifted, shifted >> 64])
                    .for_each(|(word, part)| *word ^= part as u64);
            }
            let mut level = Level::new(engine, rows, shape);
            *number += 1;
            level.number = *number;
            places = level.shuffle(engine, instruments)?;
            levels.push(level);
        }
        Ok(Self { count, levels, is_used: vec![0; places.len()], base: places, accesses: 0 })
    }

    /// Returns a share of the place of `index` or, if `fake`, of some block that was not fetched
    /// yet. `hits` says where each level has the index in its stash.
    pub fn lookup(
        &mut self,
        party: &Party,
        index: &Uint,
        fake: &Bit,
        hits: Vec<Vec<Wire>>,
        instruments: &mut Instruments,
    ) -> Result<u64> {
        // On the way down, a level whose stash has the block makes a fake lookup in the next.
        let mut index = index.clone();
        let mut fake = fake.clone();
        let mut searches = Vec::new();
        for (level, hits) in self.levels.iter().zip(hits) {
            // A fake lookup takes a block's first entry, since the last block may have no other.
            let offset = Uint::from_wires(
                party,
                party.mask(&[(!&fake).wire()], index.resize(PACK_BITS).wires()),
            );
            index = index.slice(PACK_BITS..PACK_BITS + bits_for(level.count));

            let from_stash =
                Bit::from_wire(party, hits.iter().fold(0, |any, hit| any ^ hit)) & !&fake;
            fake = fake ^ &from_stash;
            searches.push((hits, from_stash, offset));
        }
        let chosen = self.scan_base(party, &index, &fake);

        let (mut place, stashed) = party.with(|engine: &mut Yao| {
            let mut begun = vec![engine.begin_masking(&chosen, &self.base, 1)?];
            for (level, (hits, ..)) in self.levels.iter().zip(&searches) {
                begun.push(engine.begin_masking(hits, &level.stash, level.stride)?);
            }
            let mut selected = begun.into_iter().map(|masking| engine.finish_select(masking));
            Ok((
                selected.next().expect("the base is first")?[0],
                selected.collect::<Result<Vec<_>>>()?,
            ))
        })?;

        // On the way up, each level fetches a block, and finds the next place in it or in its
        // stash.
        for (at, ((_, from_stash, offset), stashed)) in
            searches.iter().zip(stashed).enumerate().rev()
        {
            let bits =
                bits_for(at.checked_sub(1).map_or(self.count, |above| self.levels[above].count));
            let level = &mut self.levels[at];
            let [stashed, fetched] = party.with(|engine: &mut Yao| {
                level.fetch(engine, place, instruments)?;
                let fetched = &level.stash[level.stash.len() - level.stride..];
                Ok([
                    engine.to_wires(&stashed, 0..PACK * bits)?,
                    engine.to_wires(fetched, 0..PACK * bits)?,
                ])
            })?;
            let mut entries = from_stash
                .select(&Uint::from_wires(party, stashed), &Uint::from_wires(party, fetched));
            for bit in (0..PACK_BITS).rev() {
                let half = entries.width() / 2;
                entries =
                    offset.bit(bit).select(&entries.slice(half..2 * half), &entries.resize(half));
            }
            place = Yao::to_share(entries.wires(), 1)[0];
        }
        Ok(place)
    }

    /// Picks the entry of `index`, or if `fake` the first unused one, and marks it used.
    fn scan_base(&mut self, party: &Party, index: &Uint, fake: &Bit) -> Vec<Wire> {
        // A set top bit makes the index too large for any entry.
        let real = party.decode(
            Uint::join(party, [&index.resize(bits_for(self.base.len())), &fake.to_uint()]).wires(),
            self.base.len(),
        );
        // One of the first entries is unused, since each access uses only one.
        let unused = party.not(&self.is_used[..self.base.len().min(self.accesses + 1)]);
        let first_unused = party.firsts(&[&[(!fake).wire()], &unused[..]].concat(), 1);
        let mut chosen = real;
        chosen.iter_mut().zip(&first_unused[1..]).for_each(|(chosen, first)| *chosen ^= first);
        self.is_used.iter_mut().zip(&chosen).for_each(|(used, chosen)| *used ^= chosen);
        self.accesses += 1;
        chosen
    }
}
