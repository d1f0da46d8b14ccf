//! Keys that occur more than once in a batch. It runs on shares alone.
//!
//! Only a key's first occurrence asks the tables, and only its last is cached as live. Each
//! occurrence finds the latest write before it, or else what the first one fetched.

use veilram_error::Result;
use veilram_kernel::transpose;
use veilram_rep3::{Rep3, Replicated, xor_into};

use crate::matrix::{below, combine, mask_rows};

pub(crate) struct Repeats {
    count: usize,
    /// Each query has a line here, with a bit set for every query that has its key.
    same: Replicated,
    /// These mark the valid queries that are the first, and the last, with their key.
    pub firsts: Replicated,
    pub lasts: Replicated,
}

impl Repeats {
    pub fn find(
        engine: &mut Rep3,
        same: Replicated,
        count: usize,
        valid: &Replicated,
    ) -> Result<Self> {
        if count == 1 {
            return Ok(Self { count, same, firsts: valid.clone(), lasts: valid.clone() });
        }
        let line = count.div_ceil(64);
        let mut terms = engine.not(&same.map(|same| {
            let mut sides = Vec::with_capacity(2 * same.len());
            for (query, same) in same.chunks_exact(line).enumerate() {
                sides.extend((0..line).map(|word| same[word] & !below(query + 1, word)));
                sides.extend((0..line).map(|word| same[word] & below(query, word)));
            }
            sides
        }));
        terms.append(&valid.map(|valid| valid.repeat(2)));
        let mut firsts = engine.all(terms, 2 * line)?;
        let lasts = firsts.split_off(line);
        Ok(Self { count, same, firsts, lasts })
    }

    /// Gives every occurrence of a key the value of the one that has any. The others have to come
    /// with zeros.
    pub fn spread(&self, engine: &mut Rep3, values: Replicated) -> Result<Replicated> {
        let stride = values.words() / self.count;
        match self.count {
            1 => Ok(values),
            count => {
                engine.reshare(combine(engine.isa(), &self.same, count, &values, stride, 0..stride))
            }
        }
    }

    /// Returns a line for each query, with a bit set for every query that has its key.
    pub fn lines(&self) -> &Replicated {
        if self.count == 1 { &self.firsts } else { &self.same }
    }

    /// Does what [`replay`] does.
    pub fn replay(
        &self,
        engine: &mut Rep3,
        before: Replicated,
        writes: &Replicated,
        values: &Replicated,
    ) -> Result<Replicated> {
        replay(engine, &self.same, self.count, before, writes, values)
    }
}

/// Returns what each query finds, given what its key had before the batch. `same` has a line for each of the
/// `count` queries, with a bit for each that has its key.
pub(crate) fn replay(
    engine: &mut Rep3,
    same: &Replicated,
    count: usize,
    before: Replicated,
    writes: &Replicated,
    values: &Replicated,
) -> Result<Replicated> {
    let line = count.div_ceil(64);
    let stride = values.words() / count;
    let isa = engine.isa();
    if count == 1 {
        return Ok(before);
    }
    let later = same.map(|same| {
        let mut later = same.to_vec();
        for (query, line) in later.chunks_exact_mut(line).enumerate() {
            line.iter_mut().enumerate().for_each(|(at, word)| *word &= !below(query + 1, at));
        }
        later
    });
    let written = engine.reshare(mask_rows(&later, line, writes))?;

    // After this loop, bit i of line q says that no query from q up to just before query i
    // writes to the key of query i.
    let mut unwritten = engine.not(&written);
    for span in (0..).map(|level| 1 << level).take_while(|&span| span < count) {
        let partner = |query: usize| query & !(span - 1) | span;
        let lower = || (0..count).filter(|&query| query & span == 0 && partner(query) < count);
        let gather = |pick: &dyn Fn(usize) -> usize| {
            unwritten.map(|lines| {
                let mut picked = Vec::with_capacity(lines.len() / 2);
                for query in lower() {
                    picked.extend_from_slice(&lines[pick(query) * line..][..line]);
                }
                picked
            })
        };
        let joined = engine.and_words(&gather(&|query| query), &gather(&partner))?;
        unwritten.update(&joined, |lines, joined| {
            lower()
                .zip(joined.chunks(line))
                .for_each(|(query, new)| lines[query * line..][..line].copy_from_slice(new));
        });
    }
    unwritten.append(&engine.public(vec![!0; line]));
    // That bit changes from one line to the next exactly at the latest such write.
    let latest = unwritten.map(|lines| {
        let steps: Vec<_> = lines.iter().zip(&lines[line..]).map(|(a, b)| a ^ b).collect();
        transpose(isa, &steps, count, count)
    });
    let mut found = combine(isa, &latest, count, values, stride, 0..stride);
    xor_into(&mut found, &mask_rows(&before, stride, &unwritten.slice(0..line)));
    engine.reshare(found)
}
