//! The cache and the levels together (section 8, Figure 4), on packed shares.
//!
//! A key is live in at most one row. A query takes that row out, wherever it is, and puts a new one
//! in the cache, also if there was none. So the key is found above every table that it was sought
//! in, until that table is rebuilt.

use veilram_error::{Error, ErrorKind, Result};
use veilram_rep3::{BUILDER, HOLDERS, Rep3, Replicated, bit_mask};

use super::GigaPlan;
use super::cache::Cache;
use super::cleanse::{Occupancy, cleanse};
use super::row::{LIVE, RowLayout, Rows, alibi};
use super::shuf_table::{ShufTable, TableSpec, live_blocks};
use crate::hooks::{Hooks, Sound};
use crate::matrix::mask_rows;
use crate::repeats::Repeats;

#[derive(Clone)]
pub(crate) struct Hierarchy {
    layout: RowLayout,
    pub plan: GigaPlan,
    occupancy: Occupancy,
    /// The most entries.
    capacity: usize,
    cache: Cache,
    /// The table of each level, from the smallest. An empty level has none.
    levels: Vec<Option<ShufTable>>,
    pub queries: u64,
    pub tables_built: u64,
    pub bottoms_built: u64,
    pub hooks: &'static dyn Hooks,
}

/// Queries whose rows are out of the memory, and have to be stored again.
pub(super) struct Fetched {
    keys: Replicated,
    pub repeats: Repeats,
    /// The value that each query's key had before these queries.
    pub values: Replicated,
}

impl Hierarchy {
    pub(super) fn new(
        layout: RowLayout,
        plan: GigaPlan,
        occupancy: Occupancy,
        capacity: u64,
    ) -> Self {
        Self {
            layout,
            plan,
            occupancy,
            capacity: capacity as usize,
            cache: Cache::new(layout),
            levels: (0..plan.levels).map(|_| None).collect(),
            queries: 0,
            tables_built: 0,
            bottoms_built: 0,
            hooks: &Sound,
        }
    }

    /// Builds the bottom level of a new memory.
    pub(super) fn fill(&mut self, engine: &mut Rep3, rows: Rows) -> Result<()> {
        self.build(engine, self.plan.levels - 1, rows, self.occupancy == Occupancy::Present)
    }

    /// Returns the most queries that the next pass takes. A pass never runs past a rebuild.
    pub(super) fn room(&self) -> usize {
        self.plan.batch.min(self.plan.cache - (self.queries % self.plan.cache as u64) as usize)
    }

    /// Starts to tag keys, of two words each, for all levels. Whatever is computed before the
    /// tables are asked shares these rounds.
    pub(super) fn start_tagging(&self, engine: &mut Rep3, keys: &Replicated) {
        let prf_keys: Vec<_> = self.levels.iter().flatten().map(|table| &table.key).collect();
        engine.start_prf(&prf_keys, &live_blocks(engine, keys));
    }

    /// Takes out the rows of the keys that were given to `start_tagging`. A query that is not
    /// `valid` finds nothing.
    pub(super) fn fetch(
        &mut self,
        engine: &mut Rep3,
        keys: Replicated,
        valid: &Replicated,
    ) -> Result<Fetched> {
        let count = keys.words() / 2;
        self.hooks.on_query(engine, &keys, self.queries)?;
        let matches = self.cache.compare(engine, &keys, valid)?;
        let repeats = Repeats::find(engine, matches.queries, count, valid)?;
        let [mut flags, cached] =
            self.cache.take(engine, &matches.cached, count, &repeats.firsts)?;
        if count > 1 {
            flags = engine.reshare(mask_rows(&flags, 1, &repeats.firsts))?;
        }
        // Repeated and invalid queries go on as if they had found their key, without an Alibi. So
        // they read dummies in all tables.
        flags ^= &live_flags(&engine.not(&repeats.firsts), count);
        let stored = self.ask_tables(engine, engine.split(flags))?;
        let values = repeats.spread(engine, stored)? ^ &cached;
        Ok(Fetched { keys, repeats, values })
    }

    /// Seeks the keys in each table from the top, and returns the values that are found. `flags`
    /// are split shares of the flags of what each query has found in the cache.
    fn ask_tables(&mut self, engine: &mut Rep3, mut flags: Vec<u64>) -> Result<Replicated> {
        let count = flags.len();
        let words = flags.len() * self.layout.value_words();
        let mut tags = engine.finish_prf()?;
        let mut places = Vec::new();
        if tags.is_empty() {
            return Ok(Replicated::zeros(words));
        }
        for (table, tags) in self.levels.iter_mut().flatten().zip(tags.chunks_mut(count)) {
            places.extend(table.locate(engine, self.plan.matcher(count), tags, &mut flags)?);
        }
        // Safe to reveal to the holders: each is a place that no query has read, in a secret order.
        if engine.is_builder() {
            HOLDERS.into_iter().for_each(|holder| engine.net().send(holder, &places));
            engine.net().try_flush();
        } else {
            let theirs: Vec<u32> = engine.net().receive_vec(BUILDER, places.len())?;
            places.iter_mut().zip(theirs).for_each(|(place, theirs)| *place ^= theirs);
        }
        let mut values = engine.zero_half(words);
        for (table, places) in self.levels.iter_mut().flatten().zip(places.chunks(count)) {
            table.take(engine, places, self.layout.head_words(), &mut values)?;
        }
        engine.replicate(values, words)
    }

    /// Carries out the writes among the fetched queries. Returns what each query finds, and what
    /// it leaves.
    pub(super) fn resolve(
        &mut self,
        engine: &mut Rep3,
        mut fetched: Fetched,
        writes: &Replicated,
        values: Replicated,
    ) -> Result<[Replicated; 2]> {
        let found =
            fetched.repeats.replay(engine, std::mem::take(&mut fetched.values), writes, &values)?;
        let changes =
            engine.reshare(mask_rows(&(values ^ &found), self.layout.value_words(), writes))?;
        let left = changes ^ &found;
        self.store(engine, fetched, &left)?;
        Ok([found, left])
    }

    /// Puts the fetched keys in the cache with these values, and rebuilds if it is then full.
    pub(super) fn store(
        &mut self,
        engine: &mut Rep3,
        fetched: Fetched,
        values: &Replicated,
    ) -> Result<()> {
        let layout = self.layout;
        let count = fetched.keys.words() / 2;
        let flags = live_flags(&fetched.repeats.lasts, count);
        let rows = |share: fn(&Replicated) -> &[u64]| {
            let mut rows = Vec::with_capacity(count * layout.stride());
            let parts = share(&fetched.keys)
                .chunks(2)
                .zip(share(&flags))
                .zip(share(values).chunks(layout.value_words()));
            parts.for_each(|((key, &flags), value)| layout.push(&mut rows, key, flags, value));
            rows
        };
        self.cache.store(&Replicated { own: rows(|x| &x.own), next: rows(|x| &x.next) });
        self.queries += count as u64;
        let due = (0..self.plan.levels)
            .rfind(|&level| self.queries.is_multiple_of(self.plan.period(level)));
        due.map_or(Ok(()), |level| self.rebuild(engine, level))
    }

    /// Empties the cache and all levels down to this one, and returns their rows.
    pub(super) fn extract(&mut self, engine: &mut Rep3, level: usize) -> Rows {
        let layout = self.layout;
        let cached = self.cache.extract(engine);
        let tables: Vec<_> =
            self.levels[..=level].iter_mut().rev().filter_map(Option::take).collect();
        let size = self.plan.period(level) as usize
            + if level + 1 == self.plan.levels { self.capacity } else { 0 };
        engine.compute_locally(size * self.plan.amplification, || {
            let mut parts = tables.into_iter().map(ShufTable::extract).chain([cached]);
            let mut rows = parts.next().expect("the cache is a part");
            parts.for_each(|part| rows.append(part));
            // The Alibi bits of these levels refer to tables that are now gone.
            let spent: u64 = (0..=level).map(alibi).sum();
            rows.flags_mut(layout).for_each(|flags| *flags &= !spent);
            rows
        })
    }

    /// Merges the cache and all levels down to this one into it (section 6).
    fn rebuild(&mut self, engine: &mut Rep3, level: usize) -> Result<()> {
        let layout = self.layout;
        let mut rows = self.extract(engine, level);
        self.hooks.on_rebuild(engine, &rows.half, rows.count, layout.stride())?;
        let is_bottom = level + 1 == self.plan.levels;
        let fillers =
            if is_bottom && rows.count > self.capacity && self.occupancy != Occupancy::Full {
                self.capacity
            } else {
                0
            };
        if rows.count + fillers.max(self.plan.period(level) as usize) >= u32::MAX as usize {
            return Err(Error::new(ErrorKind::Full, "a level would have more than 2^32 rows"));
        }
        if is_bottom && rows.count > self.capacity {
            cleanse(engine, layout, self.occupancy, self.capacity, &mut rows, self.tables_built)?;
        }
        self.build(engine, level, rows, false)
    }

    /// Builds a level's table of these rows. Its stash goes into the cache.
    fn build(
        &mut self,
        engine: &mut Rep3,
        level: usize,
        rows: Rows,
        checks_keys: bool,
    ) -> Result<()> {
        let prf = self.plan.prf;
        let lifetime = self.plan.period(level) as usize;
        let spec = TableSpec {
            layout: self.layout,
            prf,
            level,
            compared_bits: super::shuf_table::compared_bits(self.plan.levels),
            lifetime,
            number: self.tables_built,
            checks_keys,
        };
        let (table, stash) = ShufTable::build(engine, spec, rows)?;
        self.levels[level] = Some(table);
        self.cache.store(&stash);
        self.tables_built += 1;
        self.bottoms_built += u64::from(level + 1 == self.plan.levels);
        Ok(())
    }
}

/// Turns each bit into a word of flags, in which it is the live flag.
fn live_flags(bits: &Replicated, count: usize) -> Replicated {
    bits.map(|bits| (0..count).map(|at| bit_mask(bits, at) & LIVE).collect())
}
