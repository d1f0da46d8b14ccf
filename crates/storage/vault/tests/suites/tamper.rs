//! Storage that flips bits, swaps and drops objects, and goes back in time.

use std::collections::{BTreeMap, HashSet};

use crate::common::*;
use veilram_error::{ErrorKind, Result};
use veilram_store::{Fault, Operation};
use veilram_vault::{Op, Secret, Vault};

type Objects = BTreeMap<String, Vec<u8>>;

fn is_tampered<T>(outcome: Result<T>) -> bool {
    outcome.err().is_some_and(|error| error.kind() == ErrorKind::Tampered)
}

fn check(rig: &mut Rig) -> Result<()> {
    rig.open()?.check(&mut |_, _| {}).map(drop)
}

/// A vault with every kind of object: the levels stop in the middle of a filter's shuffle.
fn rich_vault() -> (Rig, Model) {
    let (mut rig, mut model) = (Rig::new(1, TINY_RAM), Model::new());
    drop(rig.create(1000));
    let has = |rig: &Rig, part| rig.store.snapshot().keys().any(|name| name.contains(part));
    let kinds = ["history/", "log/", "runs/", "cells/", "filter-"];
    while !kinds[..if is_levels() { 5 } else { 3 }].iter().all(|part| has(&rig, part)) {
        let vault = rig.open().unwrap();
        rig.churn(&vault, &mut model, 1, 1000);
    }
    (rig, model)
}

#[test]
fn every_alteration_is_caught_even_by_a_new_machine() {
    let (mut rig, model) = rich_vault();
    let good = rig.store.snapshot();
    let names: Vec<&String> = good.keys().collect();
    for (at, &name) in names.iter().enumerate() {
        let size = good[name].len();
        let mut variants: Vec<Objects> = Vec::new();
        let mut alter = |change: &dyn Fn(&mut Objects)| {
            variants.push(good.clone());
            change(variants.last_mut().unwrap());
        };
        for offset in [0, rig.random.below(size as u32) as usize, size - 1] {
            alter(&|objects| objects.get_mut(name).unwrap()[offset] ^= 4);
        }
        alter(&|objects| objects.get_mut(name).unwrap().truncate(size - 1));
        alter(&|objects| drop(objects.remove(name)));
        let other = names[(at + 1) % names.len()];
        alter(&|objects| {
            objects
                .extend([(name.clone(), good[other].clone()), (other.clone(), good[name].clone())]);
        });
        for (number, objects) in variants.into_iter().enumerate() {
            rig.store.restore(objects);
            rig.change_machine();
            assert!(is_tampered(check(&mut rig)), "{name}, variant {number}");
            if number == 1 {
                match rig.open().and_then(|vault| read_all(&vault, 1000)) {
                    Ok(found) => assert_eq!(found, model),
                    failed => assert!(is_tampered(failed)),
                }
            }
        }
    }
}

#[test]
fn every_byte_of_the_root_and_the_log_is_covered() {
    let mut rig = Rig::new(2, AMPLE_RAM);
    rig.create(10).batch(&[Op::Write(id(1), b"x"), Op::Read(id(2))]).unwrap();
    let good = rig.store.snapshot();
    for (name, bytes) in &good {
        for offset in 0..bytes.len() {
            let mut objects = good.clone();
            objects.get_mut(name).unwrap()[offset] ^= 1 << (offset % 8);
            rig.store.restore(objects);
            assert!(is_tampered(check(&mut rig)), "{name} at {offset}");
        }
    }
}

#[test]
fn a_damaged_dummy_fails_like_a_record_and_a_repair_loses_nothing() {
    let mut rig = Rig::new(3, AMPLE_RAM);
    let model = load(&rig.create(500), 0..100).unwrap();
    let good = rig.store.snapshot();
    let mut errors = HashSet::new();
    for number in [1, 499] {
        rig.store.restore(good.clone());
        rig.change_machine();
        rig.recorder.take();
        rig.open().unwrap().apply(Op::Read(id(number))).unwrap();
        let probe = rig.recorder.take().into_iter().find(|e| e.length == SLOT_SIZE).unwrap();

        let mut objects = good.clone();
        objects.get_mut(&probe.name).unwrap()[probe.offset as usize] ^= 1;
        rig.store.restore(objects);
        rig.change_machine();
        let error = rig.open().unwrap().apply(Op::Read(id(number))).unwrap_err();
        errors.insert((error.kind().exit_code(), error.to_string().replace(&probe.name, "")));

        let mut objects = rig.store.snapshot();
        objects.insert(probe.name.clone(), good[&probe.name].clone());
        rig.store.restore(objects);
        assert_eq!(read_all(&rig.open().unwrap(), 500).unwrap(), model);
    }
    assert_eq!(errors.len(), 1);
}

#[test]
fn a_rollback_is_refused_until_accepted_and_then_no_old_run_is_probed() {
    let (mut rig, mut model) = (Rig::new(4, TINY_RAM), Model::new());
    let vault = rig.create(1000);
    rig.churn(&vault, &mut model, 2000, 1000);
    vault.rest().unwrap();
    let old = rig.store.snapshot();
    rig.churn(&vault, &mut model.clone(), 700, 1000);
    drop(vault);

    // Once as a clean copy, and once copied over the newer files.
    let overlaid: Objects = rig.store.snapshot().into_iter().chain(old.clone()).collect();
    for objects in [overlaid, old.clone()] {
        rig.store.restore(objects);
        rig.recorder.take();
        assert!(is_tampered(read_all(&rig.open().unwrap(), 1)));
        assert!(is_tampered(rig.open().unwrap().info()));
        rig.open().unwrap().accept_rollback().unwrap();
        assert_eq!(read_all(&rig.open().unwrap(), 1000).unwrap(), model);
        let events = rig.recorder.take();
        let mut probes =
            events.iter().filter(|e| e.operation == Operation::Read && e.length == SLOT_SIZE);
        assert!(probes.all(|probe| !old.contains_key(&probe.name)));
    }
}

#[test]
fn a_lost_registration_and_an_old_password_are_rollbacks() {
    let mut rig = Rig::new(5, AMPLE_RAM);
    load(&rig.create(500), 0..100).unwrap();
    let before = rig.store.snapshot();
    let vault = rig.open().unwrap();
    vault.usage().unwrap();
    // The registration and its sync succeed, and the first read fails.
    rig.store.fail_after(2, Fault::Kill);
    assert!(vault.apply(Op::Read(id(1))).is_err());
    drop(vault);
    rig.store.restore(before.clone());
    assert!(is_tampered(check(&mut rig)));

    rig.change_machine();
    rig.open().unwrap().change_password(b"new").unwrap();
    rig.store.restore(before);
    assert!(is_tampered(check(&mut rig)));
}

#[test]
fn a_fork_is_caught_however_long_ago_it_began() {
    let mut rig = Rig::new(6, AMPLE_RAM);
    rig.create(100).apply(Op::Read(id(0))).unwrap();
    let (common, shared_head) = (rig.store.snapshot(), rig.open().unwrap().info().unwrap().head);
    rig.open().unwrap().apply(Op::Write(id(0), b"here")).unwrap();
    let (first_machine, lost_head) = (rig.heads.clone(), rig.open().unwrap().info().unwrap().head);

    rig.store.restore(common);
    rig.change_machine();
    for _ in 0..200 {
        rig.open().unwrap().apply(Op::Write(id(0), b"there")).unwrap();
    }
    for (head, is_in_history) in [(shared_head, true), (lost_head, false)] {
        let mut settings = rig.settings();
        settings.expect_head = Some(head.to_string().parse().unwrap());
        let vault = Vault::open(rig.server(), Secret::Password(b"password"), settings).unwrap();
        assert_eq!(is_tampered(vault.usage()), !is_in_history);
    }
    rig.heads = first_machine;
    assert!(rig.open().unwrap().usage().unwrap_err().to_string().contains("forked"));
}

#[test]
fn a_salvage_writes_nothing_and_passes_over_damage() {
    let (mut rig, model) = rich_vault();
    let mut objects = rig.store.snapshot();
    objects.get_mut("root").unwrap()[40] ^= 1;
    rig.store.restore(objects.clone());
    rig.store.fail_after(0, Fault::DiskFull);
    let found = rig.open().unwrap().salvage(tempfile::tempfile().unwrap(), &mut |_, _| {}).unwrap();
    for number in 0..1000 {
        assert_eq!(found.blocks().get(&id(number)).unwrap().as_ref(), model.get(&number));
    }
    assert_eq!(rig.store.snapshot(), objects);
}

#[test]
fn an_abandoned_history_stays_abandoned() {
    let mut rig = Rig::new(7, AMPLE_RAM);
    load(&rig.create(500), 0..100).unwrap();
    let old = rig.store.snapshot();
    for _ in 0..5 {
        rig.open().unwrap().apply(Op::Read(id(1))).unwrap();
    }
    let abandoned = rig.store.snapshot();
    rig.store.restore(old);
    rig.open().unwrap().accept_rollback().unwrap();
    rig.store.restore(abandoned);
    assert!(is_tampered(check(&mut rig)));
}

#[test]
fn another_machine_cannot_be_used_to_bring_back_an_old_password() {
    let mut rig = Rig::new(8, AMPLE_RAM);
    rig.create(500).apply(Op::Read(id(1))).unwrap();
    let before = rig.store.snapshot();
    rig.open().unwrap().change_password(b"new").unwrap();
    let (first_machine, mut old_root_alone) = (rig.heads.clone(), rig.store.snapshot());
    old_root_alone.insert("root".into(), before["root"].clone());
    rig.change_machine();
    rig.store.restore(old_root_alone);
    assert!(is_tampered(check(&mut rig)));

    rig.store.restore(before);
    for _ in 0..5 {
        rig.open().unwrap().apply(Op::Read(id(1))).unwrap();
    }
    rig.heads = first_machine;
    assert!(is_tampered(check(&mut rig)));
}

#[test]
fn two_slots_that_change_places_within_a_segment_are_caught() {
    let mut rig = Rig::new(9, AMPLE_RAM);
    load(&rig.create(500), 0..100).unwrap();
    let mut objects = rig.store.snapshot();
    rig.recorder.take();
    rig.open().unwrap().apply(Op::Read(id(1))).unwrap();
    let probe = rig.recorder.take().into_iter().find(|e| e.length == SLOT_SIZE).unwrap();

    let (segment, size) = (objects.get_mut(&probe.name).unwrap(), SLOT_SIZE as usize);
    let first = (probe.offset as usize).min(segment.len() - 2 * size);
    segment[first..][..2 * size].rotate_left(size);
    rig.store.restore(objects);
    rig.change_machine();
    assert!(is_tampered(check(&mut rig)));
    assert!(is_tampered(rig.open().unwrap().apply(Op::Read(id(1)))));
}

#[test]
fn a_check_and_a_salvage_read_the_same_whatever_the_vault_holds() {
    let reads = |distinct: u32| {
        let mut rig = Rig::new(10, AMPLE_RAM);
        let vault = rig.create(1000);
        for step in 0..700 {
            vault.apply(Op::Write(id(step % distinct), b"x")).unwrap();
        }
        drop(vault);
        rig.recorder.take();
        check(&mut rig).unwrap();
        rig.open().unwrap().salvage(tempfile::tempfile().unwrap(), &mut |_, _| {}).unwrap();
        // A run's name is a keyed hash of the history, so only which names are equal counts.
        let (mut events, mut runs) = (rig.recorder.take(), std::collections::HashMap::new());
        for event in &mut events {
            if let ["runs", run, object] = event.name.split('/').collect::<Vec<_>>()[..] {
                let next = runs.len();
                event.name =
                    format!("runs/{}/{object}", runs.entry(run.to_owned()).or_insert(next));
            }
        }
        events
    };
    let one_block = reads(1);
    assert!(one_block.iter().any(|event| event.name.starts_with("runs/")));
    assert_eq!(one_block, reads(700));
}
