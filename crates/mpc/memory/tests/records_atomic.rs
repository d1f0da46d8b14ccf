//! Adds and conditional writes against a plain map, with Rust's own parsing and arithmetic.

use std::collections::BTreeMap;

use veilram_channels::{Options, Transport, run_local};
use veilram_crypto::{Entropy, Stream};
use veilram_error::Result;
use veilram_memory::giga::records::{RecordShape, Records, export};
use veilram_memory::giga::{GigaPlan, Prf};
use veilram_rep3::{Rep3, Replicated};

const PLAN: GigaPlan = GigaPlan {
    prf: Prf::LowMc,
    cache: 64,
    levels: 3,
    amplification: 16,
    batch: 64,
    garbled_batch: 3,
};
const FULL: u8 = 0x20;
const FAILED: u8 = 0x08;
const OVERFLOWED: u8 = 0x04;
const CROWDED: u8 = 0x02;

type Value = Option<Vec<u8>>;
type Model = BTreeMap<u64, Vec<u8>>;

#[derive(Clone, Debug)]
enum Operation {
    Get,
    Set(Value),
    Swap(Value, Value),
    Add(i64),
}

fn on_three(program: impl Fn(&mut Rep3) -> Result<()> + Sync) {
    run_local(3, Transport::InProcess, &Options::default(), |channels| {
        let entropy = Entropy::seeded(channels.me() as u64);
        let mut engine = Rep3::new(channels, &entropy)?;
        program(&mut engine).and_then(|()| engine.net().close())
    })
    .unwrap();
}

/// An absent value has rubbish in it, which has to be ignored.
fn encode(shape: RecordShape, value: &Value, flags: u8) -> Vec<u64> {
    let mut bytes = value.clone().unwrap_or(vec![b'0' + flags % 7]);
    let length = bytes.len() as u8;
    bytes.resize(8 * shape.value_words() - 4, 0);
    bytes.extend([length, 0, 0, flags | u8::from(value.is_some()) << 7]);
    bytemuck::pod_collect_to_vec(&bytes)
}

fn decode(words: &[u64]) -> (Value, u8) {
    let (bytes, &[length, _, _, flags]) =
        bytemuck::cast_slice::<_, u8>(words).split_last_chunk().unwrap();
    let (value, padding) = bytes.split_at(length.into());
    assert!(flags < 0x80 || padding.iter().all(|&byte| byte == 0));
    ((flags >= 0x80).then(|| value.to_vec()), flags & 0x7f)
}

/// Returns each operation's sum, the value that it saw, and its flags.
fn serve(
    engine: &mut Rep3,
    records: &mut Records,
    shape: RecordShape,
    pass: &[(u64, Operation)],
) -> Result<Vec<(i64, Value, u8)>> {
    let words = pass.iter().flat_map(|(key, operation)| {
        let rest = match operation {
            Operation::Get => [encode(shape, &None, 0), encode(shape, &None, 0)],
            Operation::Set(value) => [encode(shape, value, 0x40), encode(shape, &None, 0)],
            Operation::Swap(old, new) => [encode(shape, new, 0x20), encode(shape, old, 0)],
            Operation::Add(amount) => {
                [encode(shape, &None, 0x10), vec![*amount as u64; shape.value_words()]]
            }
        };
        [vec![*key, 0, !key], rest.concat()].concat()
    });
    let mut parts = engine.public(words.collect()).own;
    engine.blind(&mut parts);
    let answers = records.serve(engine, parts, &vec![true; pass.len()])?.answers;
    let answer = |words: &[u64]| {
        let (value, flags) = decode(&words[1..]);
        (words[0] as i64, value, flags)
    };
    Ok(engine.open(&answers)?.chunks(shape.answer_words()).map(answer).collect())
}

fn add(shape: RecordShape, value: Option<&Vec<u8>>, amount: i64) -> std::result::Result<i64, u8> {
    let text = value.map_or("0".into(), |value| String::from_utf8_lossy(value));
    let number = text
        .parse::<i128>()
        .ok()
        .filter(|_| text.len() <= 20 && !text.starts_with('+'))
        .ok_or(FAILED)?;
    let sum = i64::try_from(number + i128::from(amount)).ok();
    sum.filter(|sum| sum.to_string().len() <= shape.value_size).ok_or(FAILED | OVERFLOWED)
}

/// Runs a pass in the order that `decide.rs` gives, and checks every answer.
fn check(
    shape: RecordShape,
    model: &mut Model,
    pass: &[(u64, Operation)],
    answers: &[(i64, Value, u8)],
) {
    let before = model.clone();
    let set = |model: &mut Model, key: u64, value: &Value| match value {
        Some(value) => drop(model.insert(key, value.clone())),
        None => drop(model.remove(&key)),
    };
    let (mut changed, mut spoilt) = (Vec::new(), Vec::new());
    let both = || pass.iter().zip(answers);
    for ((key, operation), (sum, _, flags)) in both() {
        let Operation::Add(amount) = *operation else { continue };
        let expected = add(shape, before.get(key), amount).and_then(|_| {
            if spoilt.contains(key) {
                return Err(FAILED | CROWDED);
            }
            add(shape, model.get(key), amount).inspect_err(|_| spoilt.push(*key))
        });
        assert_eq!(
            (*sum, *flags),
            expected.map_or_else(|flags| (0, flags), |sum| (sum, 0)),
            "{:?} + {amount}",
            before.get(key)
        );
        if expected.is_ok() && (amount != 0 || !before.contains_key(key)) {
            model.insert(*key, sum.to_string().into());
            changed.push(*key);
        }
    }
    for ((key, operation), (_, _, flags)) in both() {
        let Operation::Swap(old, new) = operation else { continue };
        let succeeds = before.get(key) == old.as_ref() && (old == new || !changed.contains(key));
        assert_eq!(
            *flags,
            if succeeds { 0 } else { FAILED },
            "{operation:?} on {:?}",
            before.get(key)
        );
        if succeeds && old != new {
            set(model, *key, new);
            changed.push(*key);
        }
    }
    for ((key, operation), (_, seen, _)) in both() {
        assert_eq!(seen.as_ref(), model.get(key));
        if let Operation::Set(value) = operation {
            set(model, *key, value);
        }
    }
}

const TEXTS: [&str; 24] = [
    "0",
    "7",
    "-7",
    "007",
    "-0",
    "9",
    "99",
    "-9",
    "1000",
    "",
    "-",
    "+1",
    "1 ",
    "1\0",
    "1-1",
    "--1",
    ":",
    "/",
    "1.5",
    "9223372036854775807",
    "-9223372036854775808",
    "99999999999999999999",
    "9223372036854775808",
    "000000000000000000001",
];
const AMOUNTS: [i64; 10] = [0, 1, 1, -1, 9, -10, 993, i64::MAX, i64::MIN, i64::MAX / 2 + 1];

#[test]
fn passes_of_all_operations_agree_with_a_plain_map() {
    on_three(|engine| {
        for value_size in [1, 3, 4, 19, 20, 64] {
            let shape = RecordShape { capacity: 50, key_words: 1, value_size };
            let mut records = Records::open(engine, shape, PLAN, Replicated::default())?;
            let (mut random, mut model) = (Stream::seeded(value_size as u64), Model::new());
            let mut outcomes = BTreeMap::new();
            for _ in 0..90 {
                let mut draw = |bound: usize| random.below(bound as u32) as usize;
                let count = [1, 2, 17, 64][draw(4)].min(64 - records.operations() as usize % 64);
                let keys = [1, 4, 40][draw(3)];
                let operation = |_| {
                    let key = draw(keys) as u64;
                    let [old, new] = [(); 2].map(|()| {
                        TEXTS
                            .get(draw(28))
                            .filter(|text| text.len() <= value_size)
                            .map(|&text| text.into())
                    });
                    let any = (draw(1 << 31) as i64) << 33 | draw(1 << 31) as i64;
                    let operation = match draw(10) {
                        0 => Operation::Get,
                        1 | 2 => Operation::Set(new),
                        3 => Operation::Swap(old, new),
                        4 | 5 => Operation::Swap(model.get(&key).cloned(), new),
                        6 => Operation::Add(any >> draw(64)),
                        _ => Operation::Add(AMOUNTS[draw(AMOUNTS.len())]),
                    };
                    (key, operation)
                };
                let pass: Vec<_> = (0..count).map(operation).collect();
                let answers = serve(engine, &mut records, shape, &pass)?;
                check(shape, &mut model, &pass, &answers);
                answers.iter().for_each(|answer| {
                    *outcomes.entry((answer.0.signum(), answer.2)).or_insert(0) += 1
                });
            }
            assert!(
                [(1, 0), (0, FAILED), (0, FAILED | OVERFLOWED)]
                    .iter()
                    .all(|outcome| outcomes[outcome] > 10),
                "{outcomes:?}"
            );
            let count = records.count(engine)?;
            assert_eq!(engine.open(&count)?, [model.len() as u64, 0]);

            // What is served after the freeze does not show, and neither does what was deleted before it.
            let frozen = records.freeze();
            serve(engine, &mut records, shape, &vec![(45, Operation::Add(1)); 200])?;
            let content = frozen.drain(engine)?;
            let part = export(engine, shape, &content);
            let shared = engine.reshare(part)?;
            let rows = engine.open(&shared)?;
            let rows = rows.chunks(shape.stride()).filter(|row| row.iter().any(|&word| word != 0));
            let entries = rows
                .inspect(|row| assert_eq!(row[2], !row[0]))
                .map(|row| (row[0], decode(&row[3..]).0.unwrap()));
            assert_eq!(entries.collect::<Model>(), model);
            let count = Records::open(engine, shape, PLAN, content)?.count(engine)?;
            let rounded = (0..=20)
                .map(|step| (50 * step as u64).div_ceil(20))
                .find(|&step| step >= model.len() as u64);
            assert_eq!(engine.open(&count)?[1], rounded.unwrap());
        }
        Ok(())
    });
}

#[test]
fn a_full_table_refuses_a_new_key_by_any_operation() {
    on_three(|engine| {
        let shape = RecordShape { capacity: 2, key_words: 1, value_size: 8 };
        let mut records = Records::open(engine, shape, PLAN, Replicated::default())?;
        let claim = || Operation::Swap(None, Some(b"x".into()));
        let pass = [
            (0, Operation::Swap(Some(b"x".into()), Some(b"y".into()))),
            (1, Operation::Add(5)),
            (2, claim()),
            (3, Operation::Add(5)),
            (4, claim()),
            (1, Operation::Add(1)),
        ];
        let outcomes = serve(engine, &mut records, shape, &pass)?
            .into_iter()
            .map(|(sum, _, flags)| (sum, flags));
        assert_eq!(
            Vec::from_iter(outcomes),
            [(0, FAILED), (5, 0), (0, 0), (0, FULL), (0, FULL), (6, 0)]
        );
        let gets = [0, 1, 2, 3, 4].map(|key| (key, Operation::Get));
        let values = serve(engine, &mut records, shape, &gets)?.into_iter().map(|answer| answer.1);
        assert_eq!(
            Vec::from_iter(values),
            [None, Some(b"6".into()), Some(b"x".into()), None, None]
        );
        Ok(())
    });
}
