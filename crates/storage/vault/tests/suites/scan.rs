//! Scans and copies, against a plain map.

use std::collections::HashMap;
use std::time::Duration;

use veilram_error::{ErrorKind, Result};
use veilram_store::{Fault, Operation};
use veilram_vault::{LayoutKind, Load, NoScan, Op, Scanned, Shape, Vault};

use crate::common::cache::CacheFolder;
use crate::common::*;

const BLOCKS: u32 = 700;

fn rig(seed: u64) -> Rig {
    let ram = [TINY_RAM, AMPLE_RAM][seed as usize % 2];
    Rig { cache: Some(CacheFolder::new()), ..Rig::new(seed, ram) }
}

fn scan(vault: &Vault) -> Result<Scanned> {
    vault.scan(&mut |_, _| {}).map(Result::unwrap)
}

fn content(scanned: &Scanned) -> Model {
    (0..BLOCKS).filter_map(|number| Some((number, scanned.get(&id(number)).unwrap()?))).collect()
}

#[test]
fn a_scan_finds_the_latest_of_every_block_and_writes_nothing() {
    for seed in 0..2 {
        let (mut rig, mut model) = (rig(seed), Model::new());
        let vault = rig.create(BLOCKS.into());
        for _ in 0..30 {
            rig.churn(&vault, &mut model, 90, BLOCKS);
            vault.rest().unwrap();
            let before = rig.hash_of_store();
            assert_eq!(content(&scan(&vault).unwrap()), model);
            assert_eq!(rig.hash_of_store(), before);
        }
    }
}

#[test]
fn a_scan_reads_the_same_whatever_the_vault_holds() {
    let reads = |distinct: u32| {
        let mut rig = rig(1);
        let vault = rig.create(BLOCKS.into());
        (0..900).for_each(|step| _ = vault.apply(Op::Write(id(step % distinct), b"x")).unwrap());
        vault.rest().unwrap();
        rig.recorder.take();
        scan(&vault).unwrap();
        let mut names = HashMap::new();
        let reads = rig.recorder.take().into_iter().filter(|it| it.operation == Operation::Read);
        let numbered = reads.map(|event| {
            let next = names.len();
            (*names.entry(event.name).or_insert(next), event.offset, event.length)
        });
        numbered.collect::<Vec<_>>()
    };
    assert!(reads(1).len() > 4);
    assert_eq!(reads(1), reads(BLOCKS));
}

#[test]
fn a_scan_verifies_dummies_like_records() {
    let mut rig = rig(3);
    load(&rig.create(BLOCKS.into()), 0..100).unwrap();
    let good = rig.store.snapshot();
    for name in good.keys().filter(|name| name.starts_with("runs/")) {
        for slot in 1..20 {
            let mut objects = good.clone();
            let segment = objects.get_mut(name).unwrap();
            let at = segment.len() - slot * SLOT_SIZE as usize;
            segment[at] ^= 1;
            rig.store.restore(objects);
            assert_eq!(scan(&rig.open().unwrap()).err().unwrap().kind(), ErrorKind::Tampered);
        }
    }
}

#[test]
fn a_scan_whose_runs_are_replaced_under_it_starts_over() {
    let (mut rig, mut model) = (rig(5), Model::new());
    let vault = rig.create(BLOCKS.into());
    rig.churn(&vault, &mut model, 1000, BLOCKS);
    drop(vault);
    let hub = rig.hub();
    let [scanner, other] = [(); 2].map(|()| rig.join(&hub, Duration::from_secs(2)).unwrap());
    scanner.server.stall("probe", 1, move || {
        other.vault.batch(&[Op::Write(id(1), b"later"); 1500]).unwrap();
    });
    model.insert(1, b"later".to_vec());
    assert_eq!(content(&scan(&scanner.vault).unwrap()), model);
}

#[test]
fn there_is_no_scan_without_a_place_for_it() {
    let vault = Rig::new(0, AMPLE_RAM).create(10);
    assert!(matches!(vault.scan(&mut |_, _| {}), Ok(Err(NoScan::NoRoom { .. }))));
}

#[test]
fn a_copy_has_every_block_under_a_key_of_its_own_or_none() {
    let (mut source_rig, mut model) = (rig(7), Model::new());
    let source = source_rig.create(BLOCKS.into());
    source_rig.churn(&source, &mut model, 2000, BLOCKS);
    let scanned = scan(&source).unwrap();
    let fill = |copy: &Vault| {
        copy.load_copy(&scanned, Load { count: 0, next: &mut |_| unreachable!() }, 0)
    };
    let partitions = LayoutKind::Partitions { cache: 0, grows: true };
    for (seed, layout, capacity) in [(8, LayoutKind::Levels, 1000), (9, partitions, 80)] {
        let mut rig = rig(seed);
        let shape = Shape { block_size: 20, capacity, layout };
        let copy = source.create_copy(rig.server(), b"password", shape, rig.settings()).unwrap();
        assert_ne!(
            copy.recovery_key().unwrap().to_text(),
            source.recovery_key().unwrap().to_text()
        );
        copy.usage().unwrap();
        rig.store.fail_after(2, Fault::Kill);
        fill(&copy).unwrap_err();
        drop(copy);
        rig.store.repair();
        let copy = rig.open().unwrap();
        assert!(copy.is_copy_of(&source) && copy.info().unwrap().used_blocks == 0);
        fill(&copy).unwrap();
        drop(copy);
        assert_eq!(read_all(&rig.open().unwrap(), BLOCKS).unwrap(), model);
    }
    assert_eq!(fill(&rig(10).create(1000)).unwrap_err().kind(), ErrorKind::InvalidInput);
}
