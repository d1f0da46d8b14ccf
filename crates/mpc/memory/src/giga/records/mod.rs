//! The table service's memory: a map of fixed-size records that refuses a put when it is full.
//!
//! The parties learn the number of operations, how they are batched, and which were barred from
//! writing. They do not learn the number of entries, or whether a put was refused.
//!
//! An operation and a row of [content](RecordShape) are both a key of two words and a record. The
//! top byte of a record holds flags.

mod content;
mod counting;
mod merge;

use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated, bit_mask};

use super::GigaPlan;
use super::cleanse::Occupancy;
use super::hierarchy::{Fetched, Hierarchy};
use crate::matrix::bit_column;
pub use content::RecordShape;
use content::{REFUSED, WRITES, fresh_number};
pub use merge::{merge, repeats_a_key, share_rows};

/// The records, ready for operations.
pub struct Records {
    shape: RecordShape,
    pub(crate) hierarchy: Hierarchy,
    first_rows: usize,
    /// This party's summand of the number of entries.
    entries: u32,
}

/// What a batch of operations gives.
#[derive(Default)]
pub struct Served {
    /// The record that each operation found, with the flag of a refused put.
    pub answers: Replicated,
    /// The row that each operation left, for `replay`.
    pub changes: Replicated,
}

impl Records {
    /// Builds the memory under fresh keys.
    pub fn open(
        engine: &mut Rep3,
        shape: RecordShape,
        plan: GigaPlan,
        content: Replicated,
    ) -> Result<Self> {
        plan.check()?;
        let first_rows = content.words() / shape.stride();
        let entries = counting::count(engine, &shape.present(&content), first_rows)?;
        let capacity = shape.capacity as u64;
        let mut hierarchy = Hierarchy::new(shape.layout(), plan, Occupancy::Present, capacity);
        hierarchy.tables_built = fresh_number(engine);
        if first_rows > 0 {
            let rows = shape.to_rows(engine, content);
            hierarchy.fill(engine, rows)?;
        }
        Ok(Self { shape, hierarchy, first_rows, entries })
    }

    /// Returns how many operations are left before the bottom level falls due. Its rebuild gathers
    /// the whole content anyway, so a caller who wants a snapshot calls `drain` and `open` in its
    /// place.
    pub fn room(&self) -> u64 {
        let Hierarchy { plan, queries, .. } = self.hierarchy;
        plan.period(plan.levels - 1).saturating_sub(queries + 1)
    }

    /// Carries out operations, of which each party has one XOR share. Every string of bits is a
    /// valid operation, so a client cannot make this fail.
    pub fn serve(
        &mut self,
        engine: &mut Rep3,
        parts: Vec<u64>,
        may_write: &[bool],
    ) -> Result<Served> {
        let shape = self.shape;
        let operations = engine.reshare(parts)?;
        let mut served = Served::default();
        let mut done = 0;
        while let Some(pass) = self.next_pass(&operations, done) {
            let count = pass.words() / shape.stride();
            let writes = pass.map(|pass| {
                let mut bits = bit_column(pass, shape.stride(), shape.flag_bit(WRITES));
                (0..count).for_each(|at| {
                    bits[at / 64] &= !(u64::from(!may_write[done + at]) << (at % 64))
                });
                bits
            });
            let [keys, records] = shape.split(&pass);
            let fetched = self.fetch(engine, keys.clone())?;
            let puts = engine.and_words(&writes, &shape.present(&pass))?;
            let refused = self.refuse(engine, &fetched, &puts)?;
            let [mut found, left] = self.apply(engine, fetched, &(writes ^ &refused), records)?;
            found.update(&refused, |found, refused| {
                let flags = found.iter_mut().skip(shape.words - 1).step_by(shape.words);
                flags.enumerate().for_each(|(at, flags)| *flags ^= REFUSED & bit_mask(refused, at));
            });
            served.answers.append(&found);
            served.changes.append(&shape.join(&keys, &left));
            done += count;
        }
        engine.net().flush().map(|()| served)
    }

    /// Applies the changes of earlier batches.
    pub fn replay(&mut self, engine: &mut Rep3, changes: &Replicated) -> Result<()> {
        let mut done = 0;
        while let Some(pass) = self.next_pass(changes, done) {
            let count = pass.words() / self.shape.stride();
            let [keys, records] = self.shape.split(&pass);
            let fetched = self.fetch(engine, keys)?;
            self.apply(engine, fetched, &ones(engine, count), records)?;
            done += count;
        }
        Ok(())
    }

    /// Returns the content, in as many rows as there could be entries judging by what is public.
    pub fn drain(mut self, engine: &mut Rep3) -> Result<Replicated> {
        let bound = self.first_rows + self.hierarchy.queries as usize;
        let rows = self.hierarchy.extract(engine, self.hierarchy.plan.levels - 1);
        self.shape.compact(engine, rows, bound)
    }

    fn next_pass(&self, rows: &Replicated, done: usize) -> Option<Replicated> {
        let stride = self.shape.stride();
        let count = self.hierarchy.room().min(rows.words() / stride - done);
        (count > 0).then(|| rows.slice(done * stride..(done + count) * stride))
    }

    fn fetch(&mut self, engine: &mut Rep3, keys: Replicated) -> Result<Fetched> {
        self.hierarchy.start_tagging(engine, &keys);
        let valid = ones(engine, keys.words() / 2);
        self.hierarchy.fetch(engine, keys, &valid)
    }

    fn holds_entry(&self, records: &Replicated) -> Replicated {
        records.map(|records| bit_column(records, self.shape.words, 64 * self.shape.words - 1))
    }

    /// Returns a bit for each operation, which is set if it is a put that finds no room. New keys
    /// claim room in the order of their first occurrence, and what a pass deletes is free only
    /// after that pass.
    fn refuse(
        &self,
        engine: &mut Rep3,
        fetched: &Fetched,
        puts: &Replicated,
    ) -> Result<Replicated> {
        let repeats = &fetched.repeats;
        let count = fetched.values.words() / self.shape.words;
        // A key claims room at its first occurrence, if it is absent and any operation puts it.
        let mut terms = repeats.any(engine, puts)?;
        terms.append(&engine.not(&self.holds_entry(&fetched.values)));
        terms.append(&repeats.firsts);
        let claims = engine.all(terms, count.div_ceil(64))?;

        let mut free = counting::public(engine, self.shape.capacity).wrapping_sub(self.entries);
        let mut left = counting::summands(engine, &claims, count)?;
        for claim in &mut left {
            free = free.wrapping_sub(*claim);
            *claim = free;
        }
        let overdrawn = counting::are_negative(engine, &left)?;
        let denied = engine.and_words(&claims, &overdrawn)?;
        let denied = repeats.spread_bits(engine, denied)?;
        engine.and_words(&denied, puts)
    }

    /// Carries out the writes, and keeps count of the entries. The count changes by what each key's
    /// last operation leaves, less what its first one found.
    fn apply(
        &mut self,
        engine: &mut Rep3,
        fetched: Fetched,
        writes: &Replicated,
        records: Replicated,
    ) -> Result<[Replicated; 2]> {
        let mut present = self.holds_entry(&fetched.values);
        let mut counted = fetched.repeats.firsts.clone();
        counted.append(&fetched.repeats.lasts);
        let [found, left] = self.hierarchy.resolve(engine, fetched, writes, records)?;
        present.append(&self.holds_entry(&left));
        let counted = engine.and_words(&counted, &present)?;

        let count = found.words() / self.shape.words;
        let line = 32 * counted.words();
        let summands = counting::summands(engine, &counted, line + count)?;
        let before = counting::sum(&summands[..count]);
        let after = counting::sum(&summands[line..]);
        self.entries = self.entries.wrapping_add(after).wrapping_sub(before);
        Ok([found, left])
    }
}

/// Returns shares of so many set bits.
fn ones(engine: &Rep3, count: usize) -> Replicated {
    let word = |word: usize| !(!0u64).unbounded_shl((count - 64 * word).min(64) as u32);
    engine.public((0..count.div_ceil(64)).map(word).collect())
}
