//! SpeedCache (section 7): the latest entries, which every query is compared with at once.
//! It runs on shares alone, so nobody learns anything.

use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated, bit_mask, xor_into};

use super::key_planes::{KeyPlanes, bits_from};
use super::row::{FLAGS, LIVE, RowLayout, Rows};
use crate::matrix::{below, bit_column, columns, combine};

#[derive(Clone)]
pub(super) struct Cache {
    layout: RowLayout,
    /// The rows as they were stored, whose live flags go stale.
    rows: Replicated,
    /// The true live flag of each row.
    live: Replicated,
    /// The rows' keys. A query's key is added when it is compared, and a stash's by the next comparison.
    keys: KeyPlanes,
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
            live: Replicated::default(),
            keys: KeyPlanes::new(layout.key_bits),
        }
    }

    fn len(&self) -> usize {
        self.rows.words() / self.layout.stride()
    }

    pub fn store(&mut self, rows: &Replicated) {
        let layout = self.layout;
        let live = rows.map(|rows| bit_column(rows, layout.stride(), 64 * layout.head_words() - 1));
        self.live = self.live_with(&live, rows.words() / layout.stride());
        self.rows.append(rows);
    }

    /// Returns the live flags, with so many more behind them.
    fn live_with(&self, more: &Replicated, count: usize) -> Replicated {
        self.live.zip(more, |live, more| {
            let word = |at: usize| {
                let first = (64 * at) as isize;
                bits_from(live, first) & below(self.len(), at)
                    ^ bits_from(more, first - self.len() as isize) & below(self.len() + count, at)
            };
            (0..(self.len() + count).div_ceil(64)).map(word).collect()
        })
    }

    /// Compares keys, of two words each, whose rows have to be the next that are stored. One that is not `valid`
    /// equals nothing.
    pub fn compare(
        &mut self,
        engine: &mut Rep3,
        keys: &Replicated,
        valid: &Replicated,
    ) -> Result<Matches> {
        let layout = self.layout;
        let count = keys.words() / 2;
        let cached = self.len();
        let new_keys = self.rows.zip(keys, |rows, keys| {
            let stashed = rows.chunks_exact(layout.stride()).skip(self.keys.count);
            let stashed = stashed.map(|row| layout.key_of(row));
            let words = stashed.flat_map(|key| [key as u64, (key >> 64) as u64]);
            words.chain(keys.iter().copied()).collect()
        });
        let mut terms = self.keys.add_and_compare(engine, new_keys, count)?;
        let line = (cached + count).div_ceil(64);
        terms.update(&self.live_with(valid, count), |terms, live| {
            (0..count).for_each(|_| terms.extend_from_slice(live))
        });
        terms.update(valid, |terms, valid| {
            (0..count).for_each(|query| terms.resize(terms.len() + line, bit_mask(valid, query)))
        });
        let lines = engine.all(terms, count * line)?;
        let part = |first: usize, bits: usize| {
            lines.map(|lines| {
                let mut part = Vec::with_capacity(count * bits.div_ceil(64));
                for line in lines.chunks_exact(line) {
                    let word = |at| bits_from(line, (first + 64 * at) as isize) & below(bits, at);
                    part.extend((0..bits.div_ceil(64)).map(word));
                }
                part
            })
        };
        Ok(Matches {
            cached: part(0, cached),
            queries: part(cached, if count > 1 { count } else { 0 }),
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
        self.live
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
        let full = std::mem::replace(self, Self::new(self.layout));
        let live = engine.halve(full.live);
        let mut rows = Rows { half: engine.halve(full.rows), count };
        for (at, flags) in rows.flags_mut(self.layout).enumerate() {
            *flags = *flags & !LIVE | bit_mask(&live, at) & LIVE;
        }
        rows
    }
}
