//! Kills, power cuts and full disks at seeded points, checked against a plain map.

use std::collections::HashMap;

use crate::common::seeds::run_schedules;
use crate::common::*;
use veilram_error::Result;
use veilram_store::Fault;
use veilram_vault::{Op, Vault};

const RANGE: u32 = 400;

/// The storage, remembering all that it was ever shown.
#[derive(Default)]
struct Witness {
    /// The test's count of batches. Probes in a recovery belong to the one that was interrupted.
    batch: u32,
    query_of_slot: HashMap<(String, u64), (u32, usize)>,
    slot_of_query: HashMap<(String, u32, usize), (String, u64)>,
    objects: HashMap<String, Vec<u8>>,
    repeats: usize,
}

impl Witness {
    fn watch_probes(&mut self, rig: &Rig) {
        let mut positions: HashMap<String, usize> = HashMap::new();
        for probe in rig.recorder.take_probes() {
            let run = probe.name.rsplit_once('/').unwrap().0.to_owned();
            let position = *positions.entry(run.clone()).and_modify(|n| *n += 1).or_default();
            let (slot, query) = ((probe.name, probe.offset), (self.batch, position));
            if let Some(earlier) = self.query_of_slot.insert(slot.clone(), query) {
                assert_eq!(earlier, query, "{slot:?} was probed for two queries");
                self.repeats += 1;
            }
            let earlier = self.slot_of_query.insert((run, self.batch, position), slot.clone());
            assert!(earlier.is_none_or(|earlier| earlier == slot), "a query changed its probe");
        }
    }

    /// An object that is written again must get the same bytes, or a nonce was reused.
    fn watch_objects(&mut self, rig: &Rig) {
        for (name, bytes) in rig.store.snapshot() {
            if name.starts_with("runs/") || name.starts_with("cells/") {
                let earlier = self.objects.entry(name).or_insert_with(|| bytes.clone());
                assert!(earlier.iter().zip(&bytes).all(|(&a, &b)| a == b || a == 0 || b == 0));
            }
        }
    }
}

struct Trial {
    rig: Rig,
    witness: Witness,
    acknowledged: Model,
    /// The map as it would be had the interrupted change gone through.
    in_doubt: Option<Model>,
    next_loaded: u32,
}

impl Trial {
    fn update(&mut self, vault: &Vault, steps: &[Step]) -> Result<Vec<Option<Vec<u8>>>> {
        self.witness.batch += 1;
        let ids: Vec<_> = steps.iter().map(|step| id(step.0)).collect();
        let answers = vault.update(&ids, |batch| {
            let answers = ops(steps).into_iter().enumerate().map(|(position, op)| {
                let before = batch.get(position).map(<[u8]>::to_vec);
                match op {
                    Op::Write(_, value) => batch.set(position, value),
                    Op::Delete(_) => batch.delete(position),
                    _ => {}
                }
                before
            });
            Ok(answers.collect())
        });
        self.witness.watch_probes(&self.rig);
        answers
    }

    /// Recovers, and finds out whether the interrupted change happened: wholly or not at all.
    fn recover(&mut self) -> Result<Vault> {
        let vault = self.rig.open()?;
        let usage = vault.usage();
        self.witness.watch_probes(&self.rig);
        let (used, _) = usage?;
        if let Some(after) = self.in_doubt.clone() {
            let differs = |number: &u32| after.get(number) != self.acknowledged.get(number);
            let reads: Vec<Step> =
                (0..2 * RANGE).filter(differs).take(64).map(|n| (n, None)).collect();
            if !reads.is_empty()
                && self.update(&vault, &reads)? == apply(&mut after.clone(), &reads)
            {
                self.acknowledged = after;
            }
            self.in_doubt = None;
        }
        assert_eq!(used, self.acknowledged.len() as u64);
        Ok(vault)
    }

    fn live(&mut self) -> Result<()> {
        let vault = self.recover()?;
        for _ in 0..self.rig.random.below(40) {
            let mut after = self.acknowledged.clone();
            if self.rig.random.below(60) == 0 && self.next_loaded < 2 * RANGE {
                let numbers = self.next_loaded..self.next_loaded + 50;
                self.next_loaded = numbers.end;
                after.extend(numbers.clone().map(|n| (n, n.to_le_bytes().to_vec())));
                self.in_doubt = Some(after);
                load(&vault, numbers)?;
            } else {
                let steps = self.rig.steps(40, RANGE);
                let expected = apply(&mut after, &steps);
                self.in_doubt = Some(after);
                assert_eq!(self.update(&vault, &steps)?, expected);
            }
            self.acknowledged = self.in_doubt.take().unwrap();
        }
        vault.rest()
    }
}

#[derive(Debug, PartialEq)]
struct Report {
    failed_lives: usize,
    /// How many probes a recovery repeated.
    repeated_probes: usize,
    /// A hash of all that is stored in the end.
    stored: [u8; 32],
}

fn run_schedule(seed: u64, threads: bool) -> Report {
    let mut rig = Rig::new(seed, TINY_RAM);
    drop(rig.create(2 * u64::from(RANGE)));
    let (witness, acknowledged) = Default::default();
    let mut trial = Trial { rig, witness, acknowledged, in_doubt: None, next_loaded: RANGE };
    let mut failures = 0;
    for _ in 0..10 {
        let rig = &mut trial.rig;
        rig.ram = [TINY_RAM, AMPLE_RAM][rig.random.below(2) as usize];
        rig.threads = threads;
        let fault = if rig.random.below(4) == 0 { Fault::DiskFull } else { Fault::Kill };
        let longest = [20, 200, 800][rig.random.below(3) as usize];
        rig.store.fail_after(rig.random.below(longest), fault);
        if let Err(error) = trial.live() {
            assert!(error.to_string().contains("injected fault"), "seed {seed}: {error}");
            failures += 1;
        }
        trial.witness.watch_probes(&trial.rig);
        trial.witness.watch_objects(&trial.rig);
        let rig = &mut trial.rig;
        rig.store.repair();
        if rig.random.below(2) == 0 {
            rig.store.cut_power(&mut rig.random);
        }
    }
    let vault = trial.recover().unwrap();
    for first in (0..2 * RANGE).step_by(50) {
        let reads: Vec<Step> = (first..first + 50).map(|number| (number, None)).collect();
        assert_eq!(trial.update(&vault, &reads).unwrap(), apply(&mut trial.acknowledged, &reads));
    }
    vault.check(&mut |_, _| {}).unwrap();
    Report {
        failed_lives: failures,
        repeated_probes: trial.witness.repeats,
        stored: trial.rig.hash_of_store(),
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_no_slot_serves_two_queries() {
    let Some(reports) = run_schedules(320, |seed| run_schedule(seed, false)) else { return };
    let failed_lives: usize = reports.iter().map(|report| report.failed_lives).sum();
    assert!(failed_lives > 4 * reports.len());
    assert!(reports.iter().filter(|report| report.repeated_probes > 0).count() > reports.len() / 4);
}

#[test]
fn the_same_holds_with_background_threads() {
    let failed_lives: usize = (0..80).map(|seed| run_schedule(seed, true).failed_lives).sum();
    assert!(failed_lives > 4 * 80);
}

#[test]
fn a_seed_replays_exactly() {
    (0..5).for_each(|seed| assert_eq!(run_schedule(seed, false), run_schedule(seed, false)));
}
