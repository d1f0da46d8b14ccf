//! The leak test: record what the storage sees under very different workloads, and look for
//! any difference.

mod leaks;
mod levels;
mod partitions;
mod workloads;

use levels::LevelsTrace;
use partitions::PartitionsTrace;
use veilram_audit::{Check, Findings, Leak, Verdict};
use veilram_error::Result;
use workloads::{Setup, WORKLOADS, Watcher, record, repeated_ciphertext};

use crate::shape::LayoutKind::{self, Levels};

const PARTITIONS: LayoutKind = LayoutKind::Partitions { cache: 1 << 20, grows: false };
const AMPLE: u64 = 1 << 20;

const SETUPS: [Setup; 5] = [
    Setup { name: "partitions", layout: PARTITIONS, ram: AMPLE, is_served: false },
    Setup { name: "partitions on a server", layout: PARTITIONS, ram: AMPLE, is_served: true },
    Setup { name: "held indexes", layout: Levels, ram: AMPLE, is_served: false },
    Setup { name: "remote filters", layout: Levels, ram: 16 << 10, is_served: false },
    Setup { name: "levels on a server", layout: Levels, ram: AMPLE, is_served: true },
];

/// Runs every workload on vaults of its own, in memory. It stops at the first set-up that leaks.
pub fn run(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    run_on(|_| true, seed, leak)
}

/// The same for the partitions of a single instance.
pub fn run_on_partitions(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let mut findings = Findings::default();
    examine::<PartitionsTrace>(&SETUPS[0], seed, leak, &mut findings).map(|()| findings)
}

/// The same for the layouts that `is_wanted`.
pub fn run_on(
    is_wanted: impl Fn(LayoutKind) -> bool,
    seed: u64,
    leak: Option<Leak>,
) -> Result<Findings> {
    let mut findings = Findings::default();
    for setup in SETUPS.iter().filter(|setup| is_wanted(setup.layout)) {
        match setup.layout {
            _ if findings.shows_a_leak() => break,
            Levels => examine::<LevelsTrace>(setup, seed, leak, &mut findings)?,
            _ => examine::<PartitionsTrace>(setup, seed, leak, &mut findings)?,
        }
    }
    Ok(findings)
}

fn examine<W: Watcher>(
    setup: &Setup,
    seed: u64,
    leak: Option<Leak>,
    Findings { checks, sights }: &mut Findings,
) -> Result<()> {
    let mut first: Option<W> = None;
    for (number, workload) in (0..).zip(WORKLOADS) {
        let mut trace = W::default();
        let objects = record(&mut trace, workload, setup, seed.wrapping_add(number), leak)?;
        let subject = format!("{}, {}", setup.name, workload.name);
        let mut check = |claim, verdict| checks.push(Check::new(&subject, claim, verdict));
        if let Some(first) = &first {
            let verdict = Verdict::same(first.shape(), trace.shape());
            check("the same requests as the first workload", verdict);
        }
        let [repeats, pieces] = repeated_ciphertext(&objects);
        check("no ciphertext is stored twice", Verdict::never(repeats, pieces, "repeated pieces"));
        trace.verdicts().into_iter().for_each(|(claim, verdict)| check(claim, verdict));
        sights.extend((number < 2).then(|| trace.sight(setup.name, workload)));
        first.get_or_insert(trace);
    }
    Ok(())
}
