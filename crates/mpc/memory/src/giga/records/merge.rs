//! Loading many rows at once. The parties learn the number of rows, but not how many overwrite an
//! entry, nor whether they fit.

use veilram_error::Result;
use veilram_kernel::transpose;
use veilram_rep3::{BUILDER, HOLDERS, Matcher, Prf, Rep3, Replicated, bit_mask};

use super::super::row::{LIVE, RowLayout, Rows};
use super::super::shuf_table::{ShufTable, TableSpec, live_blocks};
use super::content::{KEY_BITS, PRESENT, RecordShape, fresh_number};
use super::numbers::{self, COUNT_BITS};
use super::rounds::{Bits, Rounds};
use crate::matrix::{bit_column, columns};

const KEYS: RowLayout = RowLayout { key_bits: KEY_BITS, value_bits: 0 };

/// Turns rows of which each party has one XOR share into content in which every row holds an entry.
pub fn share_rows(engine: &mut Rep3, shape: RecordShape, parts: &[u64]) -> Result<Replicated> {
    let stride = shape.stride();
    let mut rows = shape.reserve(parts.len() / shape.stride());
    let present = if engine.is_builder() { PRESENT } else { 0 };
    for parts in parts.chunks(shape.chunk_rows(engine) * stride) {
        let mut parts = parts.to_vec();
        shape.clear_reserved_bits(&mut parts);
        let flags = parts.iter_mut().skip(stride - 1).step_by(stride);
        flags.for_each(|flags| *flags = *flags & !PRESENT | present);
        rows.append(&engine.reshare(parts)?);
    }
    Ok(rows)
}

fn keys_of(shape: RecordShape, rows: &Replicated, range: std::ops::Range<usize>) -> Replicated {
    let stride = shape.stride();
    rows.map(|rows| columns(&rows[range.start * stride..range.end * stride], stride, 0..2))
}

/// Returns whether two rows have the same key. A sound client never sends such rows. If one does,
/// the builder sees which they are.
pub fn repeats_a_key(engine: &mut Rep3, shape: RecordShape, rows: &Replicated) -> Result<bool> {
    let count = rows.words() / shape.stride();
    let key = engine.random_words(2);
    let key = engine.prf_key(Prf::default(), &key)?;
    let mut tags = vec![0u128; if engine.is_builder() { count } else { 0 }];
    engine.in_chunks(count, 2, &mut tags, |engine, chunk, tags| {
        engine.start_prf(&[&key], &keys_of(shape, rows, chunk));
        let mut outputs = engine.finish_prf()?;
        // Safe to reveal: a fresh key on distinct inputs gives uniform blocks.
        engine.open_to_builder(bytemuck::cast_slice_mut(&mut outputs))?;
        tags.copy_from_slice(&outputs[..tags.len()]);
        Ok(())
    })?;
    if !engine.is_builder() {
        return Ok(engine.net().receive_vec::<u8>(BUILDER, 1)?[0] != 0);
    }
    engine.note("tags of a load", fresh_number(engine), 1 << 112, tags.iter().map(|tag| tag >> 16));
    let repeats = engine.compute_locally(count, || {
        tags.sort_unstable();
        tags.windows(2).any(|pair| pair[0] == pair[1])
    });
    HOLDERS.into_iter().for_each(|holder| engine.net().send(holder, &[u8::from(repeats)]));
    engine.net().flush().map(|()| repeats)
}

/// Adds rows from `share_rows`, with distinct keys, to the content. Also returns one secret bit,
/// which is set if they did not fit and the content is as it was.
pub fn merge(
    engine: &mut Rep3,
    shape: RecordShape,
    mut old: Replicated,
    new: Replicated,
) -> Result<(Replicated, Replicated)> {
    let [old_rows, new_rows] = [&old, &new].map(|rows| rows.words() / shape.stride());
    if old_rows == 0 || new_rows == 0 {
        old.append(&new);
        return Ok((old, Replicated::zeros(1)));
    }
    let staying = not_overwritten(engine, shape, &old, &new)?;
    let entries = numbers::count(engine, &staying, old_rows)?;
    let free = numbers::public(engine, (shape.capacity - new_rows) as i128) - entries;
    let refused = Rounds::run(engine, 1, async |rounds| {
        Ok(Bits::join(&[numbers::are_negative(rounds, [free], COUNT_BITS).await.within(1)]))
    })?;

    let overwritten = staying ^ &shape.present(&old);
    let fits = engine.not(&refused).map(|fits| vec![bit_mask(fits, 0); overwritten.words()]);
    let dropped = engine.and_words(&overwritten, &fits)?;
    let stride = shape.stride();
    let flip = |rows: &mut Vec<u64>, bits: &[u64], step: usize| {
        let flags = rows.iter_mut().skip(stride - 1).step_by(stride).enumerate();
        flags.for_each(|(at, flags)| *flags ^= PRESENT & bit_mask(bits, at * step));
    };
    let mut new = new;
    // If the load fits, the overwritten old rows lose their entries. If not, all new rows do.
    old.update(&dropped, |rows, dropped| flip(rows, dropped, 1));
    new.update(&refused, |rows, refused| flip(rows, refused, 0));

    let mut rows = shape.to_rows(engine, old);
    rows.append(shape.to_rows(engine, new));
    Ok((shape.compact(engine, rows, old_rows + new_rows)?, refused))
}

/// Returns for each old row whether it holds an entry whose key is not among the new ones. The new
/// keys go into a ShufTable, in which each old one is sought once. The places are never opened.
fn not_overwritten(
    engine: &mut Rep3,
    shape: RecordShape,
    old: &Replicated,
    new: &Replicated,
) -> Result<Replicated> {
    let [lifetime, count] = [old, new].map(|rows| rows.words() / shape.stride());
    let live = if engine.me() == HOLDERS[0] { LIVE } else { 0 };
    let mut half = Vec::new();
    for key in engine.halve(keys_of(shape, new, 0..count)).chunks_exact(2) {
        KEYS.push(&mut half, key, live, &[]);
    }
    let number = fresh_number(engine);
    let spec = TableSpec {
        layout: KEYS,
        prf: Prf::default(),
        level: 0,
        compared_bits: crate::giga::shuf_table::FINGERPRINT_BITS,
        lifetime,
        number,
        checks_keys: false,
    };
    let (mut table, stash) = ShufTable::build(engine, spec, Rows { half, count })?;

    let absent = engine.not(&shape.present(old));
    // The bits of a chunk fill whole words.
    let chunk = (engine.chunk_words() / 2).next_multiple_of(64);
    let mut staying = Replicated::default();
    for first in (0..lifetime).step_by(chunk) {
        let keys = keys_of(shape, old, first..lifetime.min(first + chunk));
        let count = keys.words() / 2;
        engine.start_prf(&[&table.key], &live_blocks(engine, &keys));
        let stashed = in_stash(engine, &keys, &stash)?;
        // A row without an entry may have another's key, so it goes on as if it had been found.
        let absent = engine.split(absent.slice(first / 64..(first + count).div_ceil(64)));
        let mut flags: Vec<_> = (0..count).map(|at| bit_mask(&absent, at) & LIVE).collect();
        let mut tags = engine.finish_prf()?;
        table.locate(engine, Matcher::Lookup, &mut tags, &mut flags)?;
        let mut found = bit_column(&flags, 1, 63);
        if engine.me() == HOLDERS[1] {
            found.fill(0);
        }
        let found = engine.reshare(found)?;
        staying.append(&engine.and_words(&engine.not(&found), &engine.not(&stashed))?);
    }
    Ok(staying)
}

/// Returns for each key whether a row of the stash has it.
fn in_stash(engine: &mut Rep3, keys: &Replicated, stash: &Replicated) -> Result<Replicated> {
    let count = keys.words() / 2;
    let isa = engine.isa();
    let planes = engine.not(&keys.map(|keys| transpose(isa, keys, count, KEY_BITS)));
    let line = count.div_ceil(64);
    let mut found = Replicated::zeros(count.div_ceil(64));
    for first in (0..stash.words()).step_by(KEYS.stride()) {
        let agree = planes.zip(&stash.slice(first..first + 2), |planes, key| {
            let planes = planes.chunks_exact(line).take(KEY_BITS).enumerate();
            planes
                .flat_map(|(bit, plane)| plane.iter().map(move |word| word ^ bit_mask(key, bit)))
                .collect()
        });
        found ^= &engine.all(agree, line)?;
    }
    Ok(found)
}
