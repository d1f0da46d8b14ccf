//! The leak test: record what the storage sees under very different workloads, and look for
//! any difference.

mod trace;

use trace::{Trace, WORKLOADS};
use veilram_base::Result;
use veilram_base::audit::{Check, Findings, chi_square, collisions, judge, same_shape};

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

/// Runs every workload on vaults of its own, in memory. With `leaky`, they pick their dummies in
/// a way that gives repeats away.
pub fn run(seed: u64, leaky: bool) -> Result<Findings> {
    let (mut checks, mut sights) = (Vec::new(), Vec::new());
    for Setup { name: setup, ram, is_served } in SETUPS {
        let mut first: Option<Trace> = None;
        for (number, workload) in (0..).zip(WORKLOADS) {
            let trace = Trace::record(workload, ram, is_served, seed.wrapping_add(number), leaky)?;
            let subject = format!("{setup}, {}", workload.name);
            let mut check = |claim, verdict| checks.push(Check::new(&subject, claim, verdict));
            if let Some(first) = &first {
                check(
                    "the same requests as the first workload",
                    same_shape(&first.shape, &trace.shape),
                );
            }
            let (repeats, probes) = (trace.repeated_slots(), trace.probes.len());
            check(
                "no slot is probed twice",
                (repeats == 0, format!("{repeats} repeats in {probes} probes")),
            );
            check("buckets are uniform", judge(chi_square(&trace.bucket_draws())));
            check("slots within a bucket are uniform", judge(chi_square(&trace.slot_draws())));
            check(
                "two accesses to one block are unlinked",
                judge(collisions(&trace.linked_pairs())),
            );
            if !trace.pages.is_empty() {
                check("filter pages are uniform", judge(chi_square(&trace.page_draws())));
            }
            sights.extend((number < 2).then(|| trace.sight(setup, workload)));
            first.get_or_insert(trace);
        }
    }
    Ok(Findings { checks, sights })
}
