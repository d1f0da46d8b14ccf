//! What a salvage claims about each block, against a plain map.

use crate::common::*;
use veilram_vault::{Op, Salvaged};

const BLOCKS: u32 = 600;

fn salvage(rig: &mut Rig) -> Salvaged {
    rig.open().unwrap().salvage(tempfile::tempfile().unwrap(), &mut |_, _| {}).unwrap()
}

/// Returns how many blocks are claimed to be the latest, and how many differ from the model.
#[track_caller]
fn assert_claims_hold(found: &Salvaged, model: &Model, damage: &str) -> (u32, u32) {
    let (mut latest, mut wrong) = (0, 0);
    for number in 0..BLOCKS {
        let is_right = found.blocks().get(&id(number)).unwrap().as_ref() == model.get(&number);
        let is_latest = found.validity(&id(number)).is_latest();
        assert!(is_right || !is_latest, "block {number}, after {damage}");
        latest += u32::from(is_latest);
        wrong += u32::from(!is_right);
    }
    (latest, wrong)
}

#[test]
fn a_block_that_is_called_the_latest_is_the_latest_whatever_was_damaged() {
    let (mut wrong_in_all, mut latest_after_flips, mut flips) = (0, 0, 0);
    for seed in 0..4 {
        let mut rig = Rig::new(seed, [TINY_RAM, AMPLE_RAM][seed as usize % 2]);
        let vault = rig.create(2048);
        let mut model = load(&vault, 0..300).unwrap();
        rig.churn(&vault, &mut model, 500 + 370 * seed as usize, BLOCKS);
        drop(vault);
        assert_eq!(assert_claims_hold(&salvage(&mut rig), &model, "nothing"), (BLOCKS, 0));
        let good = rig.store.snapshot();
        let is_data = |name: &&String| !name.contains("filter") && name.contains('/');
        let names: Vec<_> = good.keys().filter(is_data).collect();
        for round in 0..4 * names.len() {
            let (name, mut objects) = (names[round / 4], good.clone());
            let other = names[rig.random.below(names.len() as u32) as usize];
            let at = rig.random.below(good[name].len() as u32) as usize;
            let bytes = objects.get_mut(name).unwrap();
            match round % 4 {
                0 => bytes[at] ^= 1,
                1 => bytes.truncate(at),
                2 => bytes[at..].iter_mut().take(700).for_each(|byte| *byte = 0),
                _ => objects.retain(|kept, _| kept != name && kept != other),
            }
            rig.store.restore(objects);
            let damage = format!("damage {} to {name} at {at}, seed {seed}", round % 4);
            let (latest, wrong) = assert_claims_hold(&salvage(&mut rig), &model, &damage);
            wrong_in_all += wrong;
            if round % 4 == 0 {
                assert!(latest > BLOCKS * 9 / 10, "only {latest} are proved after {damage}");
                (latest_after_flips, flips) = (latest_after_flips + latest, flips + 1);
            }
        }
    }
    assert!(wrong_in_all > 1000, "the damage lost too little to test anything");
    assert!(latest_after_flips > flips * (BLOCKS - 5));
}

#[test]
fn a_block_whose_last_read_is_lost_is_not_said_to_have_been_absent() {
    let mut rig = Rig::new(6, AMPLE_RAM);
    let vault = rig.create(2048);
    let model = load(&vault, 0..BLOCKS).unwrap();
    read_all(&vault, BLOCKS).unwrap();
    drop(vault);
    let mut objects = rig.store.snapshot();
    objects.retain(|name, _| !name.starts_with("log/"));
    rig.store.restore(objects);
    let found = salvage(&mut rig);
    let mut kept = 0;
    for (&number, value) in &model {
        let validity = found.validity(&id(number));
        match found.blocks().get(&id(number)).unwrap() {
            Some(found) => kept += u32::from(found == *value),
            None => assert!(validity.until <= validity.from, "block {number}: {validity:?}"),
        }
    }
    assert!(kept > BLOCKS * 8 / 10, "only {kept} blocks are left");
}

#[test]
fn after_a_rollback_no_block_is_called_the_latest() {
    let mut rig = Rig::new(5, AMPLE_RAM);
    rig.create(500).apply(Op::Write(id(1), b"old")).unwrap();
    let old = rig.store.snapshot();
    rig.open().unwrap().apply(Op::Write(id(1), b"new")).unwrap();
    rig.store.restore(old);
    let found = salvage(&mut rig);
    assert_eq!(found.blocks().get(&id(1)).unwrap().unwrap(), b"old");
    assert!(!found.validity(&id(1)).is_latest() && !found.validity(&id(2)).is_latest());
}
