//! The leak tests: record all that each party sees under very different workloads, and look for any
//! difference. Long runs are tested by statistics, in `view`, and short ones are repeated with one
//! party's random choices held fixed, in `rerun`.

mod bits;
mod exercise;
mod leaks;
mod rerun;
mod run;
mod service;
mod socs;
mod view;
mod workload;

use veilram_audit::{Check, Findings, Leak, Sight};
use veilram_error::Result;

pub use self::rerun::{Trial, compare_reruns};
use self::run::{Coins, Setup};
use self::view::{View, examine};
use self::workload::{ENTRIES, WORKLOADS};
use crate::SqrtPlan;

/// The leaks that [`giga`] can plant.
pub const GIGA_LEAKS: &[Leak] = &[
    Leak::SameNoise,
    Leak::OpenedSecret,
    Leak::KnownMask,
    Leak::KnownOrder,
    Leak::RareMessage,
    Leak::LaneMessage,
];
/// The leaks that [`dpf`] can plant.
pub const DPF_LEAKS: &[Leak] = &[Leak::SameSeed, Leak::KnownMask, Leak::OpenedSecret];
/// The leaks that [`sqrt`] can plant.
pub const SQRT_LEAKS: &[Leak] = &[Leak::SameOrder, Leak::KnownOrder];
/// The leaks that [`circuit`] can plant.
pub const CIRCUIT_LEAKS: &[Leak] = &[Leak::SameLeaf, Leak::PredictableLeaf, Leak::OpenedSecret];
/// The leaks that [`socs`] can plant.
pub const SOCS_LEAKS: &[Leak] = &[Leak::SameOrder];

/// Audits GigaDORAM, over eight lifetimes of its bottom level.
pub fn giga(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let setup =
        |name, lives: u32, exercise| Setup { name, parties: 3, accesses: lives * 144, exercise };
    let short = [
        setup("an array", 1, |run| exercise::giga_array(run, &[1, 15, 16, 16])),
        Setup { accesses: 28, ..setup("the table service", 0, service::exercise) },
    ];
    let long = [
        setup("an array, singly", 8, |run| exercise::giga_array(run, &[1])),
        setup("an array, in batches", 8, |run| exercise::giga_array(run, &[12])),
        setup("a map, in batches", 8, exercise::giga_map),
        setup("the table service", 4, service::exercise),
    ];
    audit(&short, &long, seed, leak)
}

/// Audits the memory on point functions, with a folding after every five writes.
pub fn dpf(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let setups = |accesses| {
        let setup = |name, exercise| Setup { name, parties: 3, accesses, exercise };
        [
            setup("singly", |run| exercise::dpf(run, &[1])),
            setup("in batches", |run| exercise::dpf(run, &[4, 1, 3])),
        ]
    };
    audit(&setups(16), &setups(800), seed, leak)
}

/// Audits square-root ORAM, with a partly empty last block in its position map.
pub fn sqrt(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let scanned = |accesses| Setup {
        name: "a scanned position map",
        parties: 2,
        accesses,
        exercise: |run| exercise::sqrt(run, SqrtPlan { period: 30, digit_bits: None }),
    };
    let recursive = |accesses| Setup {
        name: "two levels of position map, searched by digits",
        parties: 2,
        accesses,
        exercise: |run| exercise::sqrt(run, SqrtPlan { period: 3, digit_bits: Some(3) }),
    };
    audit(&[scanned(4), recursive(4)], &[scanned(30 * 40), recursive(3 * 200)], seed, leak)
}

/// Audits Circuit ORAM.
pub fn circuit(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let setups = |accesses| {
        [("two parties", 2), ("three parties", 3)].map(|(name, parties)| Setup {
            name,
            parties,
            accesses,
            exercise: exercise::circuit,
        })
    };
    audit(&setups(2), &setups(150), seed, leak)
}

/// Audits SOCS-ORAM, over 24 set-ups. Party 0 is the owner, 1 the chooser and 2 the helper.
pub fn socs(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let setups = |count: u32| {
        let setup = |name, exercise| Setup {
            name,
            parties: 3,
            accesses: count * socs::PLAN.accesses,
            exercise,
        };
        [
            setup("singly", |run| socs::exercise(run, 1)),
            setup("in batches", |run| socs::exercise(run, 32)),
        ]
    };
    audit(&setups(2), &setups(24), seed, leak)
}

/// Reruns the `short` set-ups, and then tests the `long` ones by statistics. It ends with the first
/// that shows a leak.
fn audit(short: &[Setup], long: &[Setup], seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let mut findings = Findings::default();
    for setup in short {
        if !findings.shows_a_leak() {
            findings.checks.extend(rerun::examine(setup, seed, leak)?);
        }
    }
    for (number, setup) in (0..).zip(long) {
        if !findings.shows_a_leak() {
            let found = compare_workloads(setup, seed << 4 | number, leak)?;
            findings.checks.extend(found.checks);
            findings.sights.extend(found.sights.into_iter().filter(|_| number == 0));
        }
    }
    Ok(findings)
}

fn compare_workloads(setup: &Setup, seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let mut checks = Vec::new();
    let mut sights = Vec::new();
    let mut first = None::<Vec<View>>;
    for (number, workload) in (0..).zip(&WORKLOADS) {
        let coins = Coins { seed: seed << 4 | number, observer: 1, variation: 0 };
        let steps = workload.steps(setup.accesses, coins.seed);
        let views: Vec<_> =
            setup.record(&steps, coins, 1, leak)?.into_iter().map(View::from).collect();
        for (party, view) in views.iter().enumerate() {
            if number < 2 {
                let plain = steps.iter().map(|step| f64::from(step.0) / f64::from(ENTRIES));
                let (what, seen) = view.places();
                let observer = format!("Party {party}: {what}");
                sights.push(Sight::new(observer, workload.name, plain.collect(), seen));
            }
            let subject = format!("{}, {}, party {party}", setup.name, workload.name);
            let verdicts = examine(view, first.as_ref().map(|first| &first[party]));
            checks.extend(
                verdicts.into_iter().map(|(claim, verdict)| Check::new(&subject, claim, verdict)),
            );
        }
        first.get_or_insert(views);
    }
    sights.sort_by(|a, b| a.observer.cmp(&b.observer));
    Ok(Findings { checks, sights })
}
