//! The vault against a plain map.

use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::common::*;
use veilram_error::ErrorKind;
use veilram_vault::{Op, RecoveryKey, Secret, Vault, Work};

#[test]
fn agrees_with_a_map_at_every_size() {
    for capacity in [1, 2, 3, 63, 127, 128, 129, 1000, 4096, 9000] {
        let mut rig = Rig::new(capacity, if capacity % 2 == 0 { AMPLE_RAM } else { TINY_RAM });
        let mut model = Model::new();
        drop(rig.create(capacity));
        for life in 0..4 {
            rig.threads = life % 2 == 1;
            let vault = rig.open().unwrap();
            rig.churn(&vault, &mut model, 300 + capacity as usize, capacity as u32);
            assert_eq!(vault.check(&mut |_, _| {}).unwrap().used_blocks, model.len() as u64);
        }
        assert_eq!(read_all(&rig.open().unwrap(), capacity as u32).unwrap(), model);
    }
}

#[test]
fn instances_with_different_budgets_share_a_vault() {
    let (mut rig, mut model) = (Rig::new(2, AMPLE_RAM), Model::new());
    drop(rig.create(3000));
    for life in 0..30 {
        rig.ram = if life % 3 == 2 { TINY_RAM } else { AMPLE_RAM };
        let vault = rig.open().unwrap();
        rig.churn(&vault, &mut model, 400, 3000);
        vault.check(&mut |_, _| {}).unwrap();
    }
}

#[test]
fn bulk_loads_and_growth_keep_what_was_there() {
    for ram in [TINY_RAM, AMPLE_RAM] {
        let (mut rig, mut model) = (Rig::new(3, ram), Model::new());
        let vault = rig.create(600);
        rig.churn(&vault, &mut model, 900, 200);
        model.extend(load(&vault, 200..600).unwrap());
        assert_eq!(load(&vault, 600..1000).unwrap_err().kind(), ErrorKind::Full);
        rig.churn(&vault, &mut model, 900, 600);
        for (from, to) in [(600, 9000), (9000, 10_000)] {
            vault.grow(to.into()).unwrap();
            rig.churn(&vault, &mut model, 500, from);
            model.extend(load(&vault, from..to).unwrap());
            rig.churn(&vault, &mut model, 3000, to);
        }
        assert_eq!(vault.grow(9999).unwrap_err().kind(), ErrorKind::InvalidInput);
        drop(vault);
        let vault = rig.open().unwrap();
        assert_eq!(vault.usage().unwrap(), (model.len() as u64, 10_000));
        assert_eq!(read_all(&vault, 10_000).unwrap(), model);
    }
}

#[test]
fn a_full_vault_still_reads_replaces_and_deletes() {
    let vault = Rig::new(4, AMPLE_RAM).create(100);
    let model = load(&vault, 0..100).unwrap();
    let refused = vault.batch(&[Op::Write(id(0), b"changed"), Op::Write(id(100), b"new")]);
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::Full);
    assert_eq!(read_all(&vault, 101).unwrap(), model);
    vault.apply(Op::Write(id(0), b"changed")).unwrap();
    assert_eq!(vault.apply(Op::Delete(id(0))).unwrap().unwrap(), b"changed");
    vault.apply(Op::Write(id(100), b"new")).unwrap();
}

#[test]
fn an_update_that_fails_changes_nothing() {
    let vault = Rig::new(5, AMPLE_RAM).create(100);
    let too_long = vault.batch(&[Op::Write(id(0), b"fits"), Op::Write(id(1), b"does not fit")]);
    assert_eq!(too_long.unwrap_err().kind(), ErrorKind::InvalidInput);
    let too_many = vault.update(&(0..65).map(id).collect::<Vec<_>>(), |_| Ok(()));
    assert_eq!(too_many.unwrap_err().kind(), ErrorKind::InvalidInput);
    let panicked = catch_unwind(AssertUnwindSafe(|| {
        vault.update::<()>(&[id(0)], |batch| {
            batch.set(0, &b"never"[..]);
            std::panic::resume_unwind(Box::new("in the caller's code"))
        })
    }));
    assert!(panicked.is_err());
    assert!(read_all(&vault, 2).unwrap().is_empty());
}

/// Each update moves one unit between two accounts and counts itself, so a lost or torn one shows.
#[test]
fn updates_from_many_threads_and_two_instances_are_atomic() {
    let mut rig = Rig::new(6, TINY_RAM);
    rig.threads = true;
    let vaults = [rig.create(500), rig.open().unwrap()];
    let number =
        |value: Option<&[u8]>| value.map_or(0, |v| i64::from_le_bytes(v.try_into().unwrap()));
    std::thread::scope(|scope| {
        for thread in 0..8 {
            let vault = &vaults[thread as usize % 2];
            scope.spawn(move || {
                for round in 0..400 {
                    let ids = [id(0), id(1 + (thread + round) % 3), id(1 + round * thread % 400)];
                    vault
                        .update(&ids, |batch| {
                            for (position, change) in [1, -1, 1].into_iter().enumerate() {
                                let value = number(batch.get(position)) + change;
                                batch.set(position, value.to_le_bytes().to_vec());
                            }
                            Ok(())
                        })
                        .unwrap();
                }
            });
        }
    });
    let all = read_all(&vaults[0], 500).unwrap();
    assert_eq!(number(Some(&all[&0])), 3200);
    assert_eq!(all.values().map(|value| number(Some(value))).sum::<i64>(), 3200);
    let probes = rig.recorder.take_probes();
    let mut seen = std::collections::HashSet::new();
    assert!(probes.iter().all(|probe| seen.insert((&probe.name, probe.offset))));
}

#[test]
fn passwords_and_the_recovery_key() {
    let mut rig = Rig::new(7, AMPLE_RAM);
    let vault = rig.create(10);
    vault.apply(Op::Write(id(1), b"kept")).unwrap();
    let text = vault.recovery_key().unwrap().to_text();
    drop(vault);
    let mut open = |secret: Secret<'_>| Vault::open(rig.server(), secret, rig.settings());

    let retyped = text.to_uppercase().replace('\n', " \r\n");
    let key = RecoveryKey::from_text(&retyped).unwrap();
    open(Secret::Recovery(&key)).unwrap().change_password(b"new").unwrap();
    assert_eq!(open(Secret::Password(b"password")).err().unwrap().kind(), ErrorKind::Unauthorized);
    assert_eq!(read_all(&open(Secret::Password(b"new")).unwrap(), 2).unwrap()[&1], b"kept");

    let other = Rig::new(8, AMPLE_RAM).create(10).recovery_key().unwrap();
    assert_eq!(open(Secret::Recovery(&other)).err().unwrap().kind(), ErrorKind::Unauthorized);
    assert!(RecoveryKey::from_text(&format!("{}0", text.trim_end())).is_err());
}

#[test]
fn the_forecast_matches_the_traffic() {
    for ram in [TINY_RAM, AMPLE_RAM] {
        let mut rig = Rig::new(9, ram);
        drop(rig.create(20_000));
        for (accesses, bulk_blocks) in [(10, 0), (5000, 0), (3, 0), (0, 4000), (700, 0), (9000, 0)]
        {
            let batches = u64::from(accesses > 0);
            let work = Work { bulk_blocks, ..Work::batches(accesses, batches) };
            let predicted = rig.open().unwrap().forecast().unwrap().traffic(work);
            rig.recorder.take();
            let vault = rig.open().unwrap();
            read_all(&vault, accesses as u32).unwrap();
            if bulk_blocks > 0 {
                load(&vault, 0..bulk_blocks as u32).unwrap();
            }
            drop(vault);
            let moved: u64 = rig.recorder.take().iter().map(|event| event.length).sum();
            let ratio = predicted.bytes() as f64 / moved as f64;
            assert!((0.9..1.1).contains(&ratio), "{work:?} with {ram} bytes: {ratio}");
        }
    }
}
