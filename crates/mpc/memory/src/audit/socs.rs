//! SOCS-ORAM under the audit's workloads, over many set-ups.

use veilram_crypto::Entropy;
use veilram_rep3::Rep3;

use super::run::{Opened, Run};
use super::workload::{ENTRIES, SHAPE, Step};
use crate::socs::{Pick, Socs, SocsPlan};

pub(super) const PLAN: SocsPlan = SocsPlan { shape: SHAPE, accesses: 50, owner: 0 };

/// The owner's content follows the workload, and its share of each value is the value itself. So
/// any message that lacks a mask shows.
pub(super) fn exercise(run: &Run, batch: usize) -> Opened {
    let party = &run.party;
    let steps = run.steps;
    let entropy = Entropy::seeded(party.reveal(&[party.random(64)?])?[0] as u64);
    party.with(|engine: &mut Rep3| {
        let net = engine.net();
        let instruments = run.instruments();
        let mut content = |_, entries: &mut [u8]| entries.fill(steps[1].0 as u8);
        let mut array = Socs::instrumented(net, &entropy, PLAN, &mut content, instruments)?;
        for steps in steps.chunks(batch) {
            let picks: Vec<_> =
                steps.iter().map(|&(key, write, _)| Pick { index: key % ENTRIES, write }).collect();
            let value = |&(key, _, present): &Step| if present { !key as u16 } else { 0 };
            let values: Vec<_> =
                steps.iter().map(|step| value(step) * u16::from(net.me() == 0)).collect();
            array.access(net, &entropy, &picks, bytemuck::cast_slice(&values))?;
        }
        Ok(array.take_openings())
    })
}
