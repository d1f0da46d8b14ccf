//! The leak test: record what the storage sees under very different workloads, and look for
//! any difference.

mod leaks;
mod trace;

use trace::{Trace, WORKLOADS};
use veilram_audit::{Check, Findings, Leak, Verdict};
use veilram_error::Result;

struct Setup {
    name: &'static str,
    ram: u64,
    is_served: bool,
}

const SETUPS: [Setup; 3] = [
    Setup { name: "held indexes", ram: 1 << 20, is_served: false },
    Setup { name: "remote filters", ram: 16 << 10, is_served: false },
    Setup { name: "two instances on a server", ram: 1 << 20, is_served: true },
];

/// Runs every workload on vaults of its own, in memory.
pub fn run(seed: u64, leak: Option<Leak>) -> Result<Findings> {
    let mut findings = Findings::default();
    for Setup { name: setup, ram, is_served } in SETUPS {
        if findings.shows_a_leak() {
            break;
        }
        let Findings { checks, sights } = &mut findings;
        let mut first: Option<Trace> = None;
        for (number, workload) in (0..).zip(WORKLOADS) {
            let trace = Trace::record(workload, ram, is_served, seed.wrapping_add(number), leak)?;
            let subject = format!("{setup}, {}", workload.name);
            let mut check = |claim, verdict| checks.push(Check::new(&subject, claim, verdict));
            if let Some(first) = &first {
                check(
                    "the same requests as the first workload",
                    Verdict::same(&first.shape, &trace.shape),
                );
            }
            let (repeats, probes) = (trace.repeated_slots(), trace.probes.len());
            check("no slot is probed twice", Verdict::never(repeats, probes, "repeated probes"));
            let [repeats, pieces] = trace.repeated_ciphertext();
            check(
                "no ciphertext is stored twice",
                Verdict::never(repeats, pieces, "repeated pieces"),
            );
            check("buckets are uniform", Verdict::uniform(&trace.bucket_draws()));
            check("slots within a bucket are uniform", Verdict::uniform(&trace.slot_draws()));
            check(
                "two accesses to one block are unlinked",
                Verdict::unrelated(&trace.linked_pairs()),
            );
            if !trace.pages.is_empty() {
                check("filter pages are uniform", Verdict::uniform(&trace.page_draws()));
            }
            sights.extend((number < 2).then(|| trace.sight(setup, workload)));
            first.get_or_insert(trace);
        }
    }
    Ok(findings)
}
