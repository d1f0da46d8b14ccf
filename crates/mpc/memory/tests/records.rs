//! The table service's memory against a plain map.

use std::collections::{BTreeMap, BTreeSet};

use veilram_channels::{LinkProfile, Options, Transport, run_local};
use veilram_crypto::{Entropy, Stream};
use veilram_error::Result;
use veilram_memory::giga::records::{RecordShape, Records, merge, repeats_a_key, share_rows};
use veilram_memory::giga::{GigaPlan, Prf};
use veilram_rep3::{Rep3, Replicated};

const PLAN: GigaPlan = GigaPlan {
    prf: Prf::LowMc,
    cache: 100,
    levels: 2,
    amplification: 4,
    batch: 64,
    garbled_batch: 3,
};
const PRESENT: u64 = 1 << 63;
const WRITES: u64 = 1 << 62;
const REFUSED: u64 = 1 << 61;

const SHAPE: RecordShape = RecordShape { capacity: 1, key_words: 0, value_size: 8 };

type Model = BTreeMap<u64, u64>;

fn on_three(program: impl Fn(&mut Rep3) -> Result<()> + Sync) {
    run_local(3, Transport::InProcess, &Options::default(), |channels| {
        let entropy = Entropy::seeded(channels.me() as u64);
        let mut engine = Rep3::new(channels, &entropy)?;
        program(&mut engine).and_then(|()| engine.net().close())
    })
    .unwrap();
}

/// Each row is a key, a value and flags. Bits that have no meaning are set, to be ignored.
fn parts(engine: &mut Rep3, rows: &[[u64; 3]]) -> Vec<u64> {
    let words = rows.iter().flat_map(|&[key, value, flags]| [key, !key, value, flags | 0x0f << 56]);
    let mut parts = engine.public(words.collect()).own;
    engine.blind(&mut parts);
    parts
}

fn entries(engine: &mut Rep3, content: &Replicated) -> Result<Model> {
    let words = engine.open(content)?;
    let rows: Vec<_> = words.chunks(4).filter(|row| row[3] & PRESENT != 0).collect();
    let model: Model = rows.iter().map(|row| (row[0], row[2])).collect();
    assert_eq!(model.len(), rows.len(), "a key is there twice");
    Ok(model)
}

/// One pass: what each operation finds, and whether it is refused.
fn expect(model: &mut Model, capacity: usize, pass: &[[u64; 3]]) -> Vec<(Option<u64>, bool)> {
    let is_put = |flags| flags == PRESENT | WRITES;
    let mut placed: BTreeSet<_> = model.keys().copied().collect();
    for [key, ..] in pass {
        if placed.len() < capacity && pass.iter().any(|op| op[0] == *key && is_put(op[2])) {
            placed.insert(*key);
        }
    }
    let step = |&[key, value, flags]: &[u64; 3]| match flags {
        WRITES => (model.remove(&key), false),
        _ if !is_put(flags) => (model.get(&key).copied(), false),
        _ if placed.contains(&key) => (model.insert(key, value), false),
        _ => (None, true),
    };
    pass.iter().map(step).collect()
}

#[test]
fn operations_replays_and_snapshots_agree_with_a_map_that_fills_up() {
    on_three(|engine| {
        let shape = RecordShape { capacity: 40, ..SHAPE };
        let mut random = Stream::seeded(5);
        let mut model = Model::new();
        let mut content = Replicated::default();
        let mut refusals = 0;
        for passes in [0, 1, 30, 12, 30] {
            let mut records = Records::open(engine, shape, PLAN, content.clone())?;
            let mut log = Replicated::default();
            let mut done = 0;
            for _ in 0..passes {
                let count = [1, 2, 9, 64][random.below(4) as usize].min(100 - done % 100);
                let may_write: Vec<_> = (0..count).map(|_| random.below(8) > 0).collect();
                let kinds = [0, PRESENT, WRITES, PRESENT | WRITES, PRESENT | WRITES];
                let mut draw = |bound| u64::from(random.below(bound));
                let mut pass: Vec<_> =
                    (0..count).map(|_| [draw(70), draw(999), kinds[draw(5) as usize]]).collect();
                let rows = parts(engine, &pass);
                let parts = rows.chunks(4).flat_map(|row| [row, &[7, 7]].concat()).collect();
                let served = records.serve(engine, parts, &may_write)?;
                pass.iter_mut().zip(&may_write).for_each(|(op, &may)| op[2] *= u64::from(may));
                let answers = engine.open(&served.answers)?;
                let answers = answers.chunks(3).map(|answer| {
                    let answer = &answer[1..];
                    assert_eq!(answer[1] & !(PRESENT | REFUSED), 0);
                    ((answer[1] & PRESENT != 0).then_some(answer[0]), answer[1] & REFUSED != 0)
                });
                let expected = expect(&mut model, shape.capacity, &pass);
                assert_eq!(answers.collect::<Vec<_>>(), expected);
                refusals += expected.iter().filter(|(_, refused)| *refused).count();
                log.append(&served.changes);
                done += count;
            }
            let mut replayed =
                Records::open(engine, shape, GigaPlan { batch: 7, cache: 16, ..PLAN }, content)?;
            replayed.replay(engine, &log)?;
            let replayed = replayed.drain(engine)?;
            content = records.drain(engine)?;
            assert_eq!(
                [entries(engine, &replayed)?, entries(engine, &content)?],
                [model.clone(), model.clone()]
            );
        }
        assert!(refusals > 20, "{refusals}");
        Ok(())
    });
}

#[test]
fn a_load_overwrites_and_adds_or_changes_nothing() {
    on_three(|engine| {
        for scale in [1, 1000] {
            let shape = RecordShape { capacity: 10 * scale as usize, ..SHAPE };
            let mut model = Model::new();
            let mut content = Replicated::default();
            let loads = [
                (0, 4, true),
                (2, 7, true),
                (0, 0, true),
                (6, 11, false),
                (3, 10, true),
                (0, 10, true),
                (10, 11, false),
            ];
            for (value, (first, end, fits)) in (0..).zip(loads) {
                let rows: Vec<_> =
                    (first * scale..end * scale).map(|key| [key, value, 0]).collect();
                let parts = parts(engine, &rows);
                let new = share_rows(engine, shape, &parts)?;
                assert!(!repeats_a_key(engine, shape, &new)?);
                let refused;
                (content, refused) = merge(engine, shape, content, new)?;
                assert_eq!(engine.open(&refused)?, [u64::from(!fits)]);
                model.extend(rows.iter().filter(|_| fits).map(|row| (row[0], value)));
                assert_eq!(entries(engine, &content)?, model);
            }
            let parts = parts(engine, &[[1, 0, 0], [2, 0, 0], [1, 1, 0]]);
            let twice = share_rows(engine, shape, &parts)?;
            assert!(repeats_a_key(engine, shape, &twice)?);
        }
        Ok(())
    });
}

#[test]
fn every_shape_has_a_plan_that_outlives_its_largest_request() {
    for capacity in [1, 1000, 1 << 20, 1 << 28] {
        for (value_size, least) in [(1, 16 << 10), (64, 16 << 10), (65536, 64)] {
            let plan =
                RecordShape { capacity, key_words: 8, value_size }.plan(LinkProfile::default());
            assert!(plan.period(plan.levels - 1) >= least.max(capacity as u64 / 4), "{plan:?}");
        }
    }
}
