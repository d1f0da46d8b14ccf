//! SpeedCache (section 7): the latest entries, which every query is compared with at once.
//! It runs on shares alone, so nobody learns anything.

use veilram_error::Result;
use veilram_kernel::transpose;
use veilram_rep3::{Rep3, Replicated, bit_mask, xor_into};

use super::row::{FLAGS, LIVE, RowLayout, Rows};
use crate::matrix::{columns, combine};

#[derive(Clone)]
pub(super) struct Cache {
    layout: RowLayout,
    /// The rows as they were stored. Their live flags go stale, and the last plane has the true
    /// ones.
    rows: Replicated,
    /// There is a plane for each bit of the key and one for liveness, which holds that bit of all
    /// rows.
    planes: Vec<Replicated>,
}

/// Which queries equal which keys. Each query has a line of bits.
pub(super) struct Matches {
    pub cached: Replicated,
    /// The same among the queries themselves, if there are several.
    pub queries: Replicated,
}

impl Cache {
    pub fn new(layout: RowLayout) -> Self {
        Self {
            layout,
            rows: Replicated::default(),
            planes: vec![Replicated::default(); layout.key_bits + 1],
        }
    }

    fn len(&self) -> usize {
        self.rows.words() / self.layout.stride()
    }

    pub fn store(&mut self, rows: &Replicated) {
        let layout = self.layout;
        let first = self.len();
        let live_bit = 64 * layout.head_words() - 1;
        let words = (first + rows.words() / layout.stride()).div_ceil(64);
        for (plane, bit) in self.planes.iter_mut().zip((0..layout.key_bits).chain([live_bit])) {
            plane.update(rows, |plane, rows| {
                plane.resize(words, 0);
                for (at, row) in (first..).zip(rows.chunks_exact(layout.stride())) {
                    plane[at / 64] ^= bit_mask(row, bit) & 1 << (at % 64);
                }
            });
        }
        self.rows.append(rows);
    }

    /// Compares keys, of two words each, by a tree of ANDs. One that is not `valid` equals nothing.
    pub fn compare(
        &self,
        engine: &mut Rep3,
        keys: &Replicated,
        valid: &Replicated,
    ) -> Result<Matches> {
        let count = keys.words() / 2;
        let key_bits = self.layout.key_bits;
        let isa = engine.isa();
        let cached_words = self.len().div_ceil(64);
        let query_words = if count > 1 { count.div_ceil(64) } else { 0 };
        let line = cached_words + query_words;
        let mut query_planes = keys.map(|keys| transpose(isa, keys, count, key_bits));
        query_planes.append(valid);

        let flipped = engine.not(keys);
        let terms = |share: fn(&Replicated) -> &[u64]| {
            let flipped = share(&flipped);
            let mut terms = Vec::with_capacity((key_bits + 2) * count * line);
            let query_planes = share(&query_planes).chunks(count.div_ceil(64));
            for (bit, (cached, queries)) in self.planes.iter().zip(query_planes).enumerate() {
                let plane = [share(cached), &queries[..query_words]].concat();
                for key in flipped.chunks_exact(2) {
                    let mask = if bit < key_bits { bit_mask(key, bit) } else { 0 };
                    terms.extend(plane.iter().map(|word| word ^ mask));
                }
            }
            (0..count).for_each(|query| {
                terms.extend(std::iter::repeat_n(bit_mask(share(valid), query), line))
            });
            terms
        };
        let lines = engine
            .all(Replicated { own: terms(|x| &x.own), next: terms(|x| &x.next) }, count * line)?;
        Ok(Matches {
            cached: lines.map(|lines| columns(lines, line, 0..cached_words)),
            queries: lines.map(|lines| columns(lines, line, cached_words..line)),
        })
    }

    /// Returns the flags and the value of the row that each query matches, or zeros. It blanks
    /// those rows, so that no key is ever live twice. Of several queries for one key, `firsts`
    /// marks the first.
    pub fn take(
        &mut self,
        engine: &mut Rep3,
        matches: &Replicated,
        count: usize,
        firsts: &Replicated,
    ) -> Result<[Replicated; 2]> {
        let layout = self.layout;
        let isa = engine.isa();
        let line = matches.words() / count;
        let mut sums = combine(
            isa,
            matches,
            count,
            &self.rows,
            layout.stride(),
            layout.flags_word()..layout.stride(),
        );
        let found_words = sums.len();
        if count > 1 && line > 0 {
            sums.extend(combine(isa, firsts, 1, matches, line, 0..line));
        }
        let mut found = engine.reshare(sums)?;
        let taken = found.split_off(found_words);
        self.planes[layout.key_bits]
            .update(if count > 1 { &taken } else { matches }, |live, taken| xor_into(live, taken));
        let stride = 1 + layout.value_words();
        Ok([
            found.map(|found| found.iter().step_by(stride).map(|head| head & FLAGS).collect()),
            found.map(|found| columns(found, stride, 1..stride)),
        ])
    }

    /// Empties the cache, and returns its rows with their true live flags.
    pub fn extract(&mut self, engine: &Rep3) -> Rows {
        let count = self.len();
        let mut full = std::mem::replace(self, Self::new(self.layout));
        let live = engine.halve(full.planes.swap_remove(self.layout.key_bits));
        let mut rows = Rows { half: engine.halve(full.rows), count };
        for (at, flags) in rows.flags_mut(self.layout).enumerate() {
            *flags = *flags & !LIVE | bit_mask(&live, at) & LIVE;
        }
        rows
    }
}
