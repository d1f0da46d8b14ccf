//! What the audits ask of a memory.

use veilram_crypto::Stream;

use crate::Shape;
use crate::giga::{GigaPlan, Prf};

pub(super) const ENTRIES: u32 = 203;
pub(super) const SHAPE: Shape = Shape { entries: ENTRIES as u64, width: 16 };
pub(super) const PLAN: GigaPlan = GigaPlan {
    prf: Prf::LowMc,
    cache: 16,
    levels: 3,
    amplification: 3,
    batch: 16,
    garbled_batch: 5,
};

/// The key, whether it writes, and whether a write to a map stores rather than deletes.
pub(super) type Step = (u32, bool, bool);

pub(super) struct Workload {
    pub name: &'static str,
    access: fn(u32, &mut Stream) -> Step,
}

impl Workload {
    pub fn steps(&self, count: u32, seed: u64) -> Vec<Step> {
        let mut random = Stream::seeded(seed);
        (0..count).map(|step| (self.access)(step, &mut random)).collect()
    }
}

pub(super) const WORKLOADS: [Workload; 6] = [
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
