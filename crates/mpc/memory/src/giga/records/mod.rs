//! The table service's memory: a map of fixed-size records that refuses a put when it is full.
//!
//! The parties learn the number of operations, how they are batched, and which were barred from
//! writing. They do not learn the number of entries, an operation's kind, or whether it failed.
//!
//! [`RecordShape`] says how rows, operations and answers are laid out.

mod content;
mod decide;
mod decimal;
mod merge;
mod numbers;
mod rounds;

use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated};

use super::GigaPlan;
use super::cleanse::Occupancy;
use super::hierarchy::{Fetched, Hierarchy};
use crate::matrix::{below, bit_column, columns, mask_rows};
pub use content::RecordShape;
use content::fresh_number;
use decide::{Decision, Pass};
pub use merge::{merge, repeats_a_key, share_rows};
use numbers::{COUNT_BITS, Number};
use rounds::{Bits, LANES, Rounds, xor_all};

/// The rounded count is a multiple of this part of the capacity.
const COUNT_STEPS: usize = 20;

/// The records, ready for operations.
pub struct Records {
    shape: RecordShape,
    pub(crate) hierarchy: Hierarchy,
    first_rows: usize,
    entries: Number,
    first_entries: Number,
}

/// The records as they were at one moment. They share their rows with those that carry on.
pub struct Frozen(Records);

impl Frozen {
    /// Does what [`Records::drain`] does. It may run on another engine, beside further operations.
    pub fn drain(self, engine: &mut Rep3) -> Result<Replicated> {
        self.0.drain(engine)
    }
}

/// What a batch of operations gives.
#[derive(Default)]
pub struct Served {
    /// For each operation the sum that it made, and the value that it found with the flags of its outcome.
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
        let entries = numbers::count(engine, &shape.present(&content), first_rows)?;
        let capacity = shape.capacity as u64;
        let mut hierarchy = Hierarchy::new(shape.layout(), plan, Occupancy::Present, capacity);
        hierarchy.tables_built = fresh_number(engine);
        if first_rows > 0 {
            let rows = shape.to_rows(engine, content);
            hierarchy.fill(engine, rows)?;
        }
        Ok(Self { shape, hierarchy, first_rows, entries, first_entries: entries })
    }

    /// Returns how many operations are left before the bottom level falls due. Its rebuild gathers
    /// the whole content anyway, so a caller who wants a snapshot calls `drain` and `open` in its
    /// place.
    pub fn room(&self) -> u64 {
        self.lifetime().saturating_sub(self.operations() + 1)
    }

    /// Returns how many operations the bottom level answers.
    pub fn lifetime(&self) -> u64 {
        self.hierarchy.plan.period(self.hierarchy.plan.levels - 1)
    }

    /// Returns how many operations have been served or replayed.
    pub fn operations(&self) -> u64 {
        self.hierarchy.queries
    }

    /// Returns the present content, to be drained later.
    pub fn freeze(&self) -> Frozen {
        Frozen(Self { hierarchy: self.hierarchy.clone(), ..*self })
    }

    /// Returns two words: the number of entries, and the number that `open` was given, rounded up to a twentieth
    /// of the capacity.
    pub fn count(&self, engine: &mut Rep3) -> Result<Replicated> {
        let step = |at: usize| (at * self.shape.capacity).div_ceil(COUNT_STEPS);
        let mut numbers: Vec<_> = (0..COUNT_STEPS)
            .map(|at| numbers::public(engine, step(at) as i128) - self.first_entries)
            .collect();
        numbers.push(self.entries);
        Rounds::run(engine, numbers.len(), async |rounds| {
            let planes = numbers::to_binary(rounds, numbers, COUNT_BITS).await;
            let exceeded = (0..COUNT_STEPS)
                .map(|at| planes[COUNT_BITS - 1].lane(at).within((step(at) ^ step(at + 1)) as u64));
            Ok(Bits::join(&[Bits::of(&rounds.rows(&planes))[COUNT_STEPS], xor_all(exceeded)]))
        })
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
        engine.start_dealing();
        let mut served = Served::default();
        let mut done = 0;
        while let Some(pass) = self.next_pass(&operations, shape.operation_words(), done) {
            let count = pass.words() / shape.operation_words();
            let part = |words: std::ops::Range<usize>| {
                pass.map(|pass| columns(pass, shape.operation_words(), words.clone()))
            };
            let [keys, records] = shape.split(&part(0..shape.stride()));
            let operands = part(shape.stride()..shape.operation_words());
            let flags = part(shape.stride() - 1..shape.stride()).map(|flags| {
                flags
                    .iter()
                    .zip(&may_write[done..])
                    .map(|(&flags, &may)| flags * u64::from(may))
                    .collect()
            });
            let mut fetched = self.fetch(engine, keys.clone())?;
            let present = self.holds_entry(&fetched.values);
            let free = numbers::public(engine, shape.capacity as i128) - self.entries;
            let Decision { change, writes, flags, sums } =
                Rounds::run(engine, count, async |rounds| {
                    let (same, firsts) =
                        (Bits::of(fetched.repeats.lines()), Bits::of(&fetched.repeats.firsts)[0]);
                    let flags = rounds.planes(&flags, 64);
                    Pass {
                        rounds,
                        shape,
                        flags,
                        asked: &records,
                        operands: &operands,
                        found: &fetched.values,
                        same,
                        firsts,
                        free,
                    }
                    .decide()
                    .await
                })?;
            fetched.values ^= &fetched.repeats.spread(engine, change)?;
            let [found, left] = self.apply(engine, fetched, present, &writes, records)?;
            let mut answers = sums.zip(&shape.values(&found), |sums, values| {
                let both = sums.chunks(1).zip(values.chunks(shape.value_words()));
                both.flat_map(|(sum, value)| sum.iter().chain(value)).copied().collect()
            });
            answers.update(&flags, |answers, flags| {
                let lasts =
                    answers.chunks_mut(shape.answer_words()).flat_map(|answer| answer.last_mut());
                lasts.zip(flags).for_each(|(last, flags)| *last ^= flags);
            });
            served.answers.append(&answers);
            served.changes.append(&shape.join(&keys, &left));
            done += count;
        }
        engine.stop_dealing().map(|()| served)
    }

    /// Applies the changes of earlier batches.
    pub fn replay(&mut self, engine: &mut Rep3, changes: &Replicated) -> Result<()> {
        engine.start_dealing();
        let mut done = 0;
        while let Some(pass) = self.next_pass(changes, self.shape.stride(), done) {
            let count = pass.words() / self.shape.stride();
            let [keys, records] = self.shape.split(&pass);
            let fetched = self.fetch(engine, keys)?;
            let present = self.holds_entry(&fetched.values);
            self.apply(engine, fetched, present, &ones(engine, count), records)?;
            done += count;
        }
        engine.stop_dealing()
    }

    /// Returns the content, in as many rows as there could be entries judging by what is public.
    pub fn drain(mut self, engine: &mut Rep3) -> Result<Replicated> {
        let bound = self.first_rows + self.hierarchy.queries as usize;
        let rows = self.hierarchy.extract(engine, self.hierarchy.plan.levels - 1);
        self.shape.compact(engine, rows, bound)
    }

    fn next_pass(&self, rows: &Replicated, stride: usize, done: usize) -> Option<Replicated> {
        let count = self.hierarchy.room().min(LANES).min(rows.words() / stride - done);
        (count > 0).then(|| rows.slice(done * stride..(done + count) * stride))
    }

    fn fetch(&mut self, engine: &mut Rep3, keys: Replicated) -> Result<Fetched> {
        self.hierarchy.start_tagging(engine, &keys);
        let valid = ones(engine, keys.words() / 2);
        self.hierarchy.fetch(engine, keys, &valid)
    }

    fn holds_entry(&self, records: &Replicated) -> Replicated {
        records.map(|records| bit_column(records, self.shape.words(), 64 * self.shape.words() - 1))
    }

    /// Carries out the writes, and keeps count of the entries. The count changes by what each key's
    /// last operation leaves, less what was `present` for its first one.
    fn apply(
        &mut self,
        engine: &mut Rep3,
        fetched: Fetched,
        mut present: Replicated,
        writes: &Replicated,
        records: Replicated,
    ) -> Result<[Replicated; 2]> {
        let mut counted = fetched.repeats.firsts.clone();
        counted.append(&fetched.repeats.lasts);
        let [found, left] = self.hierarchy.resolve(engine, fetched, writes, records)?;
        present.append(&self.holds_entry(&left));
        let counted = engine.and_words(&counted, &present)?;

        let count = found.words() / self.shape.words();
        let summands =
            numbers::summands(engine, counted, 2 * count, |at| at % count + at / count * LANES)?;
        self.entries +=
            summands[count..].iter().sum::<Number>() - summands[..count].iter().sum::<Number>();
        Ok([found, left])
    }
}

/// Returns shares of so many set bits.
fn ones(engine: &Rep3, count: usize) -> Replicated {
    engine.public((0..count.div_ceil(64)).map(|word| below(count, word)).collect())
}

/// Returns this party's fresh XOR share of content, in which the rows without an entry are zeros.
pub fn export(engine: &mut Rep3, shape: RecordShape, content: &Replicated) -> Vec<u64> {
    let rows = content.words() / shape.stride();
    let mut part = engine
        .compute_locally(rows, || mask_rows(content, shape.stride(), &shape.present(content)));
    engine.blind(&mut part);
    part
}
