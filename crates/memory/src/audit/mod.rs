//! The leak tests: record what each party receives, and what is opened to it, under very different
//! workloads, and look for any difference.

mod bits;
mod service;
mod socs;
mod view;

use veilram_base::Result;
use veilram_base::audit::{Check, Findings, Opening, Sight};
use veilram_circuit::{Party, Uint};
use veilram_crypto::{Entropy, Stream};
use veilram_net::{Options, Transport, run_local};
use veilram_rep3::Rep3;
use view::{View, examine};

use crate::giga::{Giga, GigaMap, MapAccess, MapShape, Plan, Prf};
use crate::{Access, CircuitOram, Init, Memory, Shape, Sqrt, SqrtPlan, start_party};

const ENTRIES: u32 = 203;
const SHAPE: Shape = Shape { entries: ENTRIES as u64, width: 16 };
const PLAN: Plan =
    Plan { prf: Prf::LowMc, cache: 16, levels: 3, amplification: 3, batch: 16, garbled_batch: 5 };

struct Workload {
    name: &'static str,
    /// The key, whether it writes, and whether a write to a map stores rather than deletes.
    access: fn(u32, &mut Stream) -> (u32, bool, bool),
}

const WORKLOADS: [Workload; 6] = [
    Workload { name: "reads of one key", access: |_, _| (7, false, true) },
    Workload { name: "a scan that reads", access: |step, _| (step % ENTRIES, false, true) },
    Workload { name: "a scan that writes", access: |step, _| (step % ENTRIES, true, true) },
    Workload {
        name: "random accesses",
        access: |_, random| (random.below(ENTRIES), random.below(2) == 0, true),
    },
    Workload {
        name: "reads of three absent keys",
        access: |step, _| (ENTRIES + step % 3, false, true),
    },
    Workload { name: "deletions", access: |step, _| (step % ENTRIES, true, false) },
];

/// The audit's hold on a memory: whether it leaks on purpose, and what it has opened.
#[derive(Default)]
pub(crate) struct Watch {
    pub leaky: bool,
    pub openings: Option<Vec<Opening>>,
}

impl Watch {
    pub fn note(
        &mut self,
        kind: &'static str,
        structure: u64,
        range: usize,
        values: impl Iterator<Item = u64>,
    ) {
        if let Some(openings) = &mut self.openings {
            openings.extend(values.map(|value| Opening {
                kind,
                structure,
                value: value.into(),
                range: range as u128,
            }));
        }
    }
}

type Step = (u32, bool, bool);
type Opened = Result<Option<Vec<Opening>>>;

struct Setup {
    name: &'static str,
    parties: usize,
    accesses: u32,
    /// Returns what was opened, unless the engine has it.
    exercise: fn(&Party, &[Step], bool) -> Opened,
}

/// GigaDORAM, over eight lives of its bottom level. The leaky variant hides a key that was found
/// by the same noise every time.
pub fn giga(seed: u64, leaky: bool) -> Result<Findings> {
    let setup = |name, exercise| Setup { name, parties: 3, accesses: 8 * 144, exercise };
    let setups = [
        setup("an array, singly", |party, steps, leaky| giga_array(party, steps, 1, leaky)),
        setup("an array, in batches", |party, steps, leaky| giga_array(party, steps, 12, leaky)),
        setup("a map, in batches", giga_map),
        Setup { accesses: 4 * 144, ..setup("the table service", service::exercise) },
    ];
    run(&setups, seed, leaky)
}

/// Square-root ORAM, with a partly empty last block in its position map. The leaky variant keeps
/// the blocks where they are from one period to the next.
pub fn sqrt(seed: u64, leaky: bool) -> Result<Findings> {
    let setups = [
        Setup {
            name: "a scanned position map",
            parties: 2,
            accesses: 30 * 40,
            exercise: |party, steps, leaky| {
                sqrt_array(party, steps, SqrtPlan { period: 30, digit_bits: None }, leaky)
            },
        },
        Setup {
            name: "two levels of position map, searched by digits",
            parties: 2,
            accesses: 3 * 200,
            exercise: |party, steps, leaky| {
                sqrt_array(party, steps, SqrtPlan { period: 3, digit_bits: Some(3) }, leaky)
            },
        },
    ];
    run(&setups, seed, leaky)
}

/// Circuit ORAM. The leaky variant leaves an entry on its path.
pub fn circuit(seed: u64, leaky: bool) -> Result<Findings> {
    let setup = |name, parties| Setup {
        name,
        parties,
        accesses: 150,
        exercise: |party, steps, leaky| {
            let mut memory = CircuitOram::with_scanned_entries(party, SHAPE, Init::Zeros, 8)?;
            memory.watch(leaky);
            drive(party, &mut memory, steps, 1).map(|()| Some(memory.take_openings()))
        },
    };
    run(&[setup("two parties", 2), setup("three parties", 3)], seed, leaky)
}

/// SOCS-ORAM, over 24 set-ups. Party 0 is the owner, 1 the chooser and 2 the helper. The leaky
/// variant has the same permutation in every set-up.
pub fn socs(seed: u64, leaky: bool) -> Result<Findings> {
    let setup =
        |name, exercise| Setup { name, parties: 3, accesses: 24 * socs::PLAN.accesses, exercise };
    let setups = [
        setup("singly", |party, steps, leaky| socs::exercise(party, steps, 1, leaky)),
        setup("in batches", |party, steps, leaky| socs::exercise(party, steps, 32, leaky)),
    ];
    run(&setups, seed, leaky)
}

fn run(setups: &[Setup], seed: u64, leaky: bool) -> Result<Findings> {
    let (mut checks, mut sights) = (Vec::new(), Vec::new());
    for (first_seed, setup) in (0..).step_by(WORKLOADS.len()).zip(setups) {
        let mut first: Option<Vec<View>> = None;
        for (number, workload) in (first_seed..).zip(&WORKLOADS) {
            let views = record(setup, workload, seed << 8 | number, leaky)?;
            for (party, view) in views.iter().enumerate() {
                let subject = format!("{}, {}, party {party}", setup.name, workload.name);
                if number < 2 {
                    let key = |step| (workload.access)(step, &mut Stream::seeded(0)).0;
                    let plain =
                        (0..setup.accesses).map(|step| f64::from(key(step)) / f64::from(ENTRIES));
                    let (what, seen) = view.places();
                    sights.push(Sight::new(
                        format!("Party {party}: {what}"),
                        workload.name,
                        plain.collect(),
                        seen,
                    ));
                }
                let findings = examine(view, first.as_ref().map(|first| &first[party]));
                checks.extend(
                    findings
                        .into_iter()
                        .map(|(claim, verdict)| Check::new(&subject, claim, verdict)),
                );
            }
            first.get_or_insert(views);
        }
    }
    sights.sort_by(|a, b| a.observer.cmp(&b.observer));
    Ok(Findings { checks, sights })
}

fn record(setup: &Setup, workload: &Workload, seed: u64, leaky: bool) -> Result<Vec<View>> {
    let mut random = Stream::seeded(seed);
    let steps: Vec<_> =
        (0..setup.accesses).map(|step| (workload.access)(step, &mut random)).collect();
    run_local(
        setup.parties,
        Transport::InProcess,
        &Options { lanes: 1, ..Options::default() },
        |mut channels| {
            let entropy = Entropy::seeded(seed << 2 | channels.me() as u64);
            channels.record();
            let party = start_party(channels, &entropy)?;
            let of_engine = |next| {
                if party.runs_on::<Rep3>() {
                    party
                        .with(|engine: &mut Rep3| Ok(std::mem::replace(&mut engine.openings, next)))
                } else {
                    Ok(None)
                }
            };
            of_engine(Some(Vec::new()))?;
            let opened =
                (setup.exercise)(&party, &steps, leaky)?.or(of_engine(None)?).unwrap_or_default();
            party.close()?;
            party.with_engine(|engine| {
                Ok(View {
                    received: engine.channels().map_or(Vec::new(), |channels| channels.record()),
                    opened,
                })
            })
        },
    )
}

/// The inputs are constants, whose shares hide nothing. So any message that lacks a mask shows.
fn number(party: &Party, value: u32) -> Uint {
    party.constant(value.into(), SHAPE.width)
}

fn content(party: &Party) -> Vec<Uint> {
    (0..ENTRIES).map(|entry| number(party, entry)).collect()
}

fn drive(party: &Party, memory: &mut dyn Memory, steps: &[Step], batch: usize) -> Result<()> {
    let access = |&(key, write, present): &Step| Access {
        index: number(party, key),
        write: party.bit(write),
        value: number(party, if present { !key } else { 0 }),
    };
    steps
        .chunks(batch)
        .try_for_each(|batch| memory.batch(&batch.iter().map(access).collect::<Vec<_>>()).map(drop))
}

fn giga_array(party: &Party, steps: &[Step], batch: usize, leaky: bool) -> Opened {
    let mut array = Giga::with_plan(party, SHAPE, Init::Values(&content(party)), PLAN)?;
    array.hierarchy.leaky = leaky;
    drive(party, &mut array, steps, batch).map(|()| None)
}

fn giga_map(party: &Party, steps: &[Step], leaky: bool) -> Opened {
    let entries: Vec<_> =
        content(party).into_iter().take(100).map(|key| (key.clone(), key)).collect();
    let mut map = GigaMap::with_plan(
        party,
        MapShape { capacity: SHAPE.entries, key_bits: 100, width: SHAPE.width },
        &entries,
        PLAN,
    )?;
    map.hierarchy.leaky = leaky;
    let access = |&(key, write, present): &Step| MapAccess {
        key: number(party, key),
        write: party.bit(write),
        present: party.bit(present),
        value: number(party, !key),
    };
    steps
        .chunks(5)
        .try_for_each(|batch| map.batch(&batch.iter().map(access).collect::<Vec<_>>()).map(drop))
        .map(|()| None)
}

fn sqrt_array(party: &Party, steps: &[Step], plan: SqrtPlan, leaky: bool) -> Opened {
    let mut array = Sqrt::with_plan(party, SHAPE, Init::Values(&content(party)), plan)?;
    array.watch = Watch { leaky, openings: Some(Vec::new()) };
    drive(party, &mut array, steps, 1).map(|()| array.watch.openings)
}
