//! The table service under audit: requests, restarts, the sparse rebuilds of snapshots, and loads.
//! Writing scans overfill the table, so their puts and loads are refused, and deletions empty it.
//! Writes take turns at being plain, conditional and adds, of which some succeed, overflow or meet no number.

use veilram_error::Result;
use veilram_rep3::{Rep3, Replicated};

use super::run::{Opened, Run};
use super::workload::{PLAN, Step};
use crate::giga::records::{RecordShape, Records, export, merge, repeats_a_key, share_rows};
use crate::matrix::columns;

const SHAPE: RecordShape = RecordShape { capacity: 130, key_words: 0, value_size: 4 };
const FIRST_ENTRIES: u32 = 100;
const LOAD_ROWS: u32 = 20;

/// The owner's part is the whole operation, so any message that lacks a mask shows.
fn parts(is_owner: bool, steps: impl Iterator<Item = Step>) -> Vec<u64> {
    let words = steps.enumerate().flat_map(|(at, (key, write, present))| {
        let digit = |digit: u32| u64::from(b'0') + u64::from(digit % 10) + (1 << 32 | 1 << 63);
        let value = if key.is_multiple_of(3) { u64::from(!key) | 1 << 63 } else { digit(key) };
        let (kind, operand) = match (at + key as usize) % 5 {
            _ if !write => (0, 0),
            1 if present => (1 << 61, digit(key)),
            2 if present => (1 << 61, 0),
            3 if present => (1 << 60, [1, 9999][at / 5 % 2]),
            _ => (1 << 62, 0),
        };
        [key.into(), 0, value & (u64::from(present) << 63 | !0 >> 1) | kind, operand]
    });
    words.map(|word| if is_owner { word } else { 0 }).collect()
}

fn load(
    engine: &mut Rep3,
    is_owner: bool,
    old: Replicated,
    keys: std::ops::Range<u32>,
) -> Result<Replicated> {
    let operations = parts(is_owner, keys.map(|key| (key, true, true)));
    let new = share_rows(
        engine,
        SHAPE,
        &columns(&operations, SHAPE.operation_words(), 0..SHAPE.stride()),
    )?;
    repeats_a_key(engine, SHAPE, &new)?;
    Ok(merge(engine, SHAPE, old, new)?.0)
}

pub(super) fn exercise(run: &Run) -> Opened {
    let steps = run.steps;
    let is_owner = run.party.me() == run.owner;
    run.party.with(|engine: &mut Rep3| {
        let mut content = load(engine, is_owner, Replicated::default(), 0..FIRST_ENTRIES)?;
        let lifetime = PLAN.period(PLAN.levels - 1) as usize - 1;
        for (steps, batch) in steps.chunks(lifetime).zip([7, 1, 20].into_iter().cycle()) {
            let open = |engine: &mut Rep3| -> Result<Records> {
                let mut records = Records::open(engine, SHAPE, PLAN, content.clone())?;
                records.hierarchy.hooks = run.hooks;
                Ok(records)
            };
            let mut records = open(engine)?;
            let mut changes = Replicated::default();
            for batch in steps.chunks(batch) {
                let parts = parts(is_owner, batch.iter().copied());
                // Every fifth is a retry, or read-only.
                let may_write: Vec<_> = (0..batch.len()).map(|at| at % 5 != 4).collect();
                changes.append(&records.serve(engine, parts, &may_write)?.changes);
            }
            if batch == 20 {
                records = open(engine)?;
                records.replay(engine, &changes)?;
            }
            records.count(engine)?;
            let drained = records.freeze().drain(engine)?;
            export(engine, SHAPE, &drained);
            let first = steps[steps.len() - 1].0;
            content = load(engine, is_owner, drained, first..first + LOAD_ROWS)?;
        }
        Ok(None)
    })
}
