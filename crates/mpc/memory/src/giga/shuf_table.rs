//! ShufTable (section 5.2): a hash table that hides its queries as long as no key is asked twice.
//!
//! The builder learns the rows' pseudorandom tags, and where each row lies. The holders learn each
//! query's tag, and the place that it reads: a row's, or a fresh dummy's. Neither sees what the
//! other does, and each part alone is uniform.

use std::sync::Arc;

use veilram_error::{Error, Result};
use veilram_kernel::Prg;
use veilram_kernel::half_gates::colour;
use veilram_rep3::{
    BUILDER, Candidate, HOLDERS, Matcher, Prf, PrfKey, Rep3, Replicated, bit_mask, xor_into,
};

use super::cuckoo::{self, EMPTY, fingerprint, slot};
use super::row::{FLAGS, LIVE, RowLayout, Rows, alibi};
use super::stash::geometry;
use crate::matrix::columns;

/// The bits of the PRF's output that are a tag. The rest hide the row's flags from the builder.
const TAG: u128 = !((FLAGS as u128) << 64);
/// A slot has a fingerprint, then a place from this bit on, then the hidden flags.
const PLACE_SHIFT: u32 = 80;
/// A load makes a query for every old row, so it compares whole fingerprints.
pub(super) const FINGERPRINT_BITS: usize = PLACE_SHIFT as usize;

/// What is public about a table.
#[derive(Clone, Copy)]
pub(super) struct TableSpec {
    pub layout: RowLayout,
    pub prf: Prf,
    pub level: usize,
    /// How many bits of a slot's fingerprint a query compares.
    pub compared_bits: usize,
    /// The number of queries that it will answer. It has a dummy for each.
    pub lifetime: usize,
    /// How many tables came before it.
    pub number: u64,
    /// Whether the rows come from a caller, who may have given a key twice.
    pub checks_keys: bool,
}

/// A clone shares the large parts, and may only be extracted.
#[derive(Clone)]
pub(super) struct ShufTable {
    spec: TableSpec,
    pub key: PrfKey,
    /// The slots on each side of the cuckoo table.
    side: usize,
    /// The cuckoo table, and after it each dummy's place.
    slots: Arc<Slots>,
    rows: Arc<Rows>,
    /// Only the holders have this: a bit for each place that was read or stashed.
    is_taken: Vec<u64>,
    taken: usize,
    queries: usize,
}

/// A party's half of the slots.
enum Slots {
    /// The builder keeps no half.
    None,
    /// One holder's half is the output of a generator that it shares with the builder.
    Drawn(Prg),
    /// The other holder's half was sent to it.
    Stored(Vec<u128>),
}

impl Slots {
    fn get(&self, at: usize) -> u128 {
        match self {
            Self::None => 0,
            Self::Drawn(generator) => generator.block_at(at as u64),
            Self::Stored(slots) => slots[at],
        }
    }
}

/// Returns how many bits of a fingerprint a query compares. An operation makes two comparisons in
/// each table, so all together match falsely with a chance of at most 2^-64.
pub(super) fn compared_bits(levels: usize) -> usize {
    64 + (2 * levels).next_power_of_two().ilog2() as usize
}

/// Returns the PRF's input for each live key. Its top bit keeps it apart from every blank's.
pub(super) fn live_blocks(engine: &Rep3, keys: &Replicated) -> Replicated {
    engine.public([0, LIVE].repeat(keys.words() / 2)) ^ keys
}

/// Computes each row's tag, and opens it to the builder alone.
fn tag(engine: &mut Rep3, layout: RowLayout, key: &PrfKey, rows: &Rows) -> Result<Vec<u128>> {
    let head = layout.head_words();
    let stride = layout.stride();
    let mut tags = vec![0; if engine.is_builder() { rows.count } else { 0 }];
    // Safe to reveal. The coin is tossed only now, so that no key was chosen to fit the labels.
    let labeller = Prg::new(engine.isa(), engine.toss_coin()?);
    engine.in_chunks(rows.count, 2, &mut tags, |engine, chunk, tags| {
        let half = rows.half.get(chunk.start * stride..chunk.end * stride).unwrap_or_default();
        let heads = engine.replicate(columns(half, stride, 0..head), chunk.len() * head)?;
        // A blank's stale key may occur again. A fresh random label makes it distinct, or the
        // builder could count the blanks.
        let mut labels = vec![0u128; chunk.len()];
        labeller.mask_at(chunk.start as u64, bytemuck::cast_slice_mut(&mut labels));
        let blocks = heads.zip(&engine.not(&heads), |heads, flipped| {
            let rows = heads.chunks_exact(head).zip(flipped.chunks_exact(head)).zip(&labels);
            let block = |((row, flipped), label): ((&[u64], &[u64]), &u128)| {
                let block =
                    layout.key_of(row) ^ label >> 1 & colour((flipped[head - 1] >> 63).into());
                [block as u64, (block >> 64) as u64 | row[head - 1] & LIVE]
            };
            rows.map(block).collect::<Vec<_>>().into_flattened()
        });
        engine.start_prf(&[key], &blocks);
        let mut outputs = engine.finish_prf()?;
        for (output, row) in outputs.iter_mut().zip(heads.own.chunks_exact(head)) {
            *output ^= u128::from(row[head - 1] & FLAGS) << 64;
        }
        // Safe to reveal: a fresh key on distinct inputs gives uniform blocks.
        engine.open_to_builder(bytemuck::cast_slice_mut(&mut outputs))?;
        tags.copy_from_slice(&outputs[..tags.len()]);
        Ok(())
    })?;
    Ok(tags)
}

/// Lays the tags out as a cuckoo table with a stash of the public size. Only the builder does this
/// (step 6 of the paper's build).
fn arrange(engine: &mut Rep3, spec: TableSpec, tags: &[u128]) -> Result<cuckoo::Placement> {
    let (side, stash) = geometry(tags.len());
    engine.note("tags of rows", spec.number, 1 << 112, tags.iter().map(|tag| tag & TAG));
    engine.note("hidden flags of rows", spec.number, 1 << 16, tags.iter().map(|tag| tag >> 112));
    let placement = engine.compute_locally(tags.len(), || {
        let mut sorted: Vec<_> =
            tags.iter().filter(|_| spec.checks_keys).map(|tag| tag & TAG).collect();
        sorted.sort_unstable();
        if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
            return Err(Error::invalid("the first content has a key twice"));
        }
        let mut placement = cuckoo::place(tags, side);
        placement.fill_stash(stash);
        match placement.stash.len() == stash {
            true => Ok(placement),
            false => {
                Err(Error::other("a table's stash overflowed, which has a chance below 2^-40"))
            }
        }
    });
    placement.map_err(|error| engine.net().fail(error))
}

impl ShufTable {
    /// Builds a table, and returns it with its stash, which belongs in the cache. The keys of the
    /// live rows have to be distinct.
    pub fn build(engine: &mut Rep3, spec: TableSpec, mut rows: Rows) -> Result<(Self, Replicated)> {
        let layout = spec.layout;
        let real = rows.count;
        let (side, stash) = geometry(rows.count);
        let key = engine.random_words(2);
        let key = engine.prf_key(spec.prf, &key)?;
        let tags = tag(engine, layout, &key, &rows)?;
        rows.append_blanks(engine, layout, spec.lifetime);
        let places = engine.shuffle_for_builder(&mut rows.half, rows.count, layout.stride())?;
        let placement = engine.is_builder().then(|| arrange(engine, spec, &tags)).transpose()?;

        let content =
            |at: usize| match placement.as_ref().and_then(|placement| placement.slots.get(at)) {
                Some(&EMPTY) => 0,
                Some(&row) => {
                    let tag = tags[row as usize];
                    fingerprint(tag, usize::from(at >= side))
                        | u128::from(places[row as usize]) << PLACE_SHIFT
                        | tag & !TAG
                }
                None => u128::from(places[real + at - 2 * side]) << PLACE_SHIFT,
            };
        let slots = deal(engine, 2 * side + spec.lifetime, content)?;
        let is_taken = engine.zero_half(rows.count.div_ceil(64));
        let mut table = Self {
            spec,
            key,
            side,
            slots: slots.into(),
            rows: rows.into(),
            is_taken,
            taken: 0,
            queries: 0,
        };

        // Safe to reveal: the holders do not know the shuffle, and the stash always has one size.
        let stashed = match placement {
            Some(placement) => {
                let stashed: Vec<_> =
                    placement.stash.iter().map(|&row| places[row as usize]).collect();
                HOLDERS.into_iter().for_each(|holder| engine.net().send(holder, &stashed));
                engine.net().flush().map(|()| stashed)?
            }
            None => engine.net().receive_vec(BUILDER, stash)?,
        };
        let mut stash = Rows { half: engine.zero_half(stash * layout.stride()), count: stash };
        table.take(engine, &stashed, 0, &mut stash.half)?;
        if engine.me() == HOLDERS[0] {
            stash.flags_mut(layout).for_each(|flags| *flags ^= alibi(spec.level));
        }
        Ok((table, engine.replicate(stash.half, stash.count * layout.stride())?))
    }

    /// Finds the place that each query reads, as split shares. `tags` are additive shares of the
    /// PRF's outputs. `flags` are split shares of the flags of the row that was found so far, and
    /// gain those that are found here.
    pub fn locate(
        &mut self,
        engine: &mut Rep3,
        matcher: Matcher,
        tags: &mut [u128],
        flags: &mut [u64],
    ) -> Result<Vec<u32>> {
        // A key that was found above must not be sought here, since it may have been before. But
        // one from this table's stash is sought as if it had not been found (the Alibi rule).
        let level = alibi(self.spec.level);
        let skips = flags.iter().map(|flags| colour((flags & (LIVE | level)).count_ones().into()));
        let noise = engine.noise_where(skips, tags.len());
        tags.iter_mut().zip(noise).for_each(|(tag, noise)| *tag ^= noise);
        // Safe to reveal: this is noise, or the tag of a key that is sought here for the first time.
        engine.open_to_holders(tags, TAG)?;
        if !engine.is_builder() {
            engine.note(
                "tags of queries",
                self.spec.number,
                1 << 112,
                tags.iter().map(|tag| tag & TAG),
            );
        }

        let place_of = |slot: u128| u64::from((slot >> PLACE_SHIFT) as u32);
        let mut candidates = Vec::with_capacity(2 * tags.len());
        for (query, &tag) in (self.queries..).zip(&*tags) {
            let dummy = place_of(self.slots.get(2 * self.side + query));
            candidates.extend([0, 1].map(|which| {
                let slot = self.slots.get(slot(tag, self.side, which));
                Candidate {
                    difference: if engine.me() == HOLDERS[0] {
                        slot ^ fingerprint(tag, which)
                    } else {
                        slot
                    },
                    on_match: place_of(slot) ^ dummy ^ ((slot ^ tag) >> 64) as u64 & FLAGS,
                    always: if which == 0 { dummy } else { 0 },
                }
            }));
        }
        self.queries += tags.len();
        let chosen = engine.choose(matcher, &candidates, self.spec.compared_bits)?;
        let each = chosen.as_chunks().0.iter().zip(flags).map(|([first, second], flags)| {
            *flags ^= (first ^ second) & FLAGS;
            (first ^ second) as u32
        });
        Ok(each.collect())
    }

    /// Removes the rows at these places, and XORs each one's half from word `first` on into its
    /// part of `sums`.
    pub fn take(
        &mut self,
        engine: &mut Rep3,
        places: &[u32],
        first: usize,
        sums: &mut [u64],
    ) -> Result<()> {
        self.taken += places.len();
        if engine.is_builder() {
            return Ok(());
        }
        engine.note(
            "places",
            self.spec.number,
            self.rows.count as u128,
            places.iter().map(|&place| place.into()),
        );
        let stride = self.spec.layout.stride();
        for (&place, sum) in places.iter().zip(sums.chunks_exact_mut(stride - first)) {
            let place = place as usize;
            if place >= self.rows.count || bit_mask(&self.is_taken, place) != 0 {
                let suspects = [BUILDER, engine.partner()];
                return Err(engine.net().protocol_violation(&suspects, "a query led to no row"));
            }
            self.is_taken[place / 64] |= 1 << (place % 64);
            xor_into(sum, &self.rows.half[place * stride + first..]);
        }
        Ok(())
    }

    /// Returns the rows that were neither read nor stashed. Unused dummies are among them, as
    /// blanks.
    pub fn extract(self) -> Rows {
        let mut rows = Arc::unwrap_or_clone(self.rows);
        rows.retain(self.spec.layout, rows.count - self.taken, |place| {
            bit_mask(&self.is_taken, place) == 0
        });
        rows
    }
}

/// Shares the builder's array between the holders. One half is a seed, and the other is sent.
fn deal(engine: &mut Rep3, count: usize, content: impl Fn(usize) -> u128 + Sync) -> Result<Slots> {
    let [drawing, storing] = HOLDERS;
    let generator =
        (engine.me() != storing).then(|| engine.pair(BUILDER + drawing - engine.me()).fork());
    let mut stored = vec![0; if engine.me() == storing { count } else { 0 }];
    engine.in_chunks(count, 2, &mut stored, |engine, chunk, stored| match &generator {
        None => engine.net().receive(BUILDER, stored),
        Some(generator) if engine.is_builder() => {
            let mut slots: Vec<_> = chunk.clone().map(&content).collect();
            generator.mask_at(chunk.start as u64, bytemuck::cast_slice_mut(&mut slots));
            engine.net().send(storing, &slots);
            engine.net().flush()
        }
        Some(_) => Ok(()),
    })?;
    Ok(match generator {
        None => Slots::Stored(stored),
        Some(_) if engine.is_builder() => Slots::None,
        Some(generator) => Slots::Drawn(generator),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_operation_matches_falsely_with_a_chance_of_at_most_2_to_the_minus_64() {
        for levels in 1..=FLAGS.count_ones() as usize {
            let bits = compared_bits(levels);
            assert!((2 * levels as u128) << 64 <= 1 << bits);
            assert!(bits <= PLACE_SHIFT as usize, "a fingerprint has no more bits");
        }
    }
}
