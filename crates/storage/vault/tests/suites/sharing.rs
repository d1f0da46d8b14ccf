//! Several instances at once, which stall, die and fall behind, against a plain map.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use crate::common::*;
use veilram_error::{ErrorKind, Result};
use veilram_vault::server::Hub;
use veilram_vault::{Op, Secret, Vault};

const PATIENT: Duration = Duration::from_secs(600);
const HASTY: Duration = Duration::from_secs(2);

fn add(vault: &Vault, number: u32, amount: i64) -> Result<i64> {
    vault.update(&[id(number)], |batch| {
        let value = batch.get(0).map_or(0, |bytes| i64::from_le_bytes(bytes.try_into().unwrap()));
        batch.set(0, (value + amount).to_le_bytes().to_vec());
        Ok(value + amount)
    })
}

/// A vault with runs to probe. Blocks from 900 on are free.
fn used_vault(seed: u64) -> (Rig, Arc<Hub>, Model) {
    let (mut rig, mut model) = (Rig::new(seed, AMPLE_RAM), Model::new());
    let vault = rig.create(1000);
    rig.churn(&vault, &mut model, 700, 900);
    drop(vault);
    rig.recorder.take();
    let hub = rig.hub();
    (rig, hub, model)
}

/// How often each slot was probed since the last call.
fn probes(rig: &Rig) -> HashMap<(String, u64), usize> {
    let mut counts = HashMap::new();
    for event in rig.recorder.take_probes() {
        *counts.entry((event.name, event.offset)).or_default() += 1;
    }
    counts
}

#[test]
fn instances_work_at_once_and_probe_no_slot_twice() {
    let (mut rig, _, model) = used_vault(1);
    rig.threads = true;
    let hub = rig.hub();
    let instances = [AMPLE_RAM, TINY_RAM, AMPLE_RAM, TINY_RAM].map(|ram| {
        rig.ram = ram;
        rig.join(&hub, Duration::from_secs(4)).unwrap()
    });
    let counts: Vec<i64> = std::thread::scope(|scope| {
        let threads = (0..12).map(|thread| {
            let (vault, model) = (&instances[thread % 4].vault, &model);
            scope.spawn(move || {
                let round = |round: u32| {
                    let number = (round * 37 + thread as u32) % 900;
                    assert_eq!(
                        vault.apply(Op::Read(id(number))).unwrap().as_ref(),
                        model.get(&number)
                    );
                    add(vault, 900, 1).unwrap()
                };
                (0..100).map(round).collect::<Vec<_>>()
            })
        });
        threads.collect::<Vec<_>>().into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(counts.into_iter().collect::<HashSet<_>>(), (1..=1200).collect());
    let probes = probes(&rig);
    assert!(probes.len() > 2400 && probes.values().all(|&count| count == 1));
    drop(instances);
    rig.join(&hub, PATIENT).unwrap().vault.check(&mut |_, _| {}).unwrap();
}

#[test]
fn a_batch_takes_three_round_trips_at_any_size() {
    for capacity in [200, 30_000] {
        let mut rig = Rig::new(2, AMPLE_RAM);
        load(&rig.create(capacity.into()), 0..capacity).unwrap();
        let vault = rig.join(&rig.hub(), PATIENT).unwrap().vault;
        vault.warm_up().unwrap();
        let before = vault.round_trips();
        for batch in 0..300 {
            vault.batch(&[0, 1, 2, 3].map(|at| Op::Read(id(batch + at)))).unwrap();
        }
        assert_eq!(vault.round_trips() - before, 900);
    }
}

#[test]
fn a_stalled_batch_is_finished_with_the_same_probes_and_its_write_counts_once() {
    // Before it probes, and before it posts. The other goes on briefly, or until the log is gone.
    for (request, skipped, accesses) in
        [("sums", 0, 1), ("append", 1, 1), ("sums", 0, 500), ("append", 1, 500)]
    {
        let (mut rig, hub, _) = used_vault(3);
        let (slow, other) = (rig.join(&hub, PATIENT).unwrap(), rig.join(&hub, HASTY).unwrap());
        slow.vault.warm_up().unwrap();
        slow.server.stall(request, skipped, move || {
            (1..=accesses).for_each(|count| assert_eq!(add(&other.vault, 900, 1).unwrap(), count));
        });
        assert_eq!(add(&slow.vault, 900, 1000).unwrap(), 1000 + accesses);
        assert_eq!(add(&slow.vault, 900, 0).unwrap(), 1000 + accesses);
        let probes = probes(&rig);
        let twice = probes.values().filter(|&&count| count > 1).count();
        if accesses == 1 {
            // One batch of four was probed by both.
            assert!((1..=probes.len() / 4).contains(&twice), "{twice} of {}", probes.len());
        }
    }
}

#[test]
fn an_answer_that_is_lost_doubles_nothing() {
    for accesses in [0, 500] {
        let (mut rig, hub, _) = used_vault(4);
        let (first, other) = (rig.join(&hub, HASTY).unwrap(), rig.join(&hub, HASTY).unwrap());
        *first.server.repeats.lock() = true;
        // Between the two tries of the result.
        first.server.stall("append", 3, move || {
            (0..accesses).for_each(|_| _ = add(&other.vault, 900, 1).unwrap())
        });
        assert_eq!(add(&first.vault, 900, 1000).unwrap(), 1000);
        (1..300).for_each(|count| {
            assert_eq!(add(&first.vault, 900, 1).unwrap(), 1000 + accesses + count)
        });
    }
}

#[test]
fn an_instance_that_slept_does_not_write_into_a_log_that_was_deleted() {
    for (first_accesses, is_rebuilt) in
        [(1, false), (63, true), (64, false), (64, true), (65, false)]
    {
        let mut rig = Rig::new(5, AMPLE_RAM);
        drop(rig.create(1000));
        let hub = rig.hub();
        let (sleeper, other) = (rig.join(&hub, HASTY).unwrap(), rig.join(&hub, HASTY).unwrap());
        // With 64, its next entry would be the first of a log.
        sleeper.vault.batch(&vec![Op::Read(id(0)); first_accesses]).unwrap();

        if is_rebuilt {
            load(&other.vault, 10..11).unwrap();
        }
        other.vault.batch(&[Op::Write(id(1), b"newer"); 400]).unwrap();
        other.vault.rest().unwrap();
        assert_eq!(sleeper.vault.apply(Op::Write(id(1), b"woken")).unwrap().unwrap(), b"newer");
        assert_eq!(other.vault.apply(Op::Read(id(1))).unwrap().unwrap(), b"woken");
    }
}

#[test]
fn a_dead_builder_and_a_dead_holder_block_nobody() {
    for is_loading in [false, true] {
        let (mut rig, hub, mut model) = used_vault(6);
        let (dying, other) = (rig.join(&hub, PATIENT).unwrap(), rig.join(&hub, HASTY).unwrap());
        dying.server.die(|request| request == "write");
        let outcome =
            if is_loading { load(&dying.vault, 900..950) } else { read_all(&dying.vault, 900) };
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::Unreachable);
        rig.churn(&other.vault, &mut model, 1000, 900);
        assert_eq!(read_all(&other.vault, 1000).unwrap(), model);
    }
}

#[test]
fn a_holder_that_was_taken_for_dead_changes_nothing() {
    let (mut rig, hub, mut model) = used_vault(7);
    let (slow, other) = (rig.join(&hub, PATIENT).unwrap(), rig.join(&hub, HASTY).unwrap());
    let mut stalled = Some(other);
    let mut next = |_: &mut Vec<u8>| {
        stalled.take().map(|other| other.vault.apply(Op::Write(id(900), b"kept"))).transpose()?;
        Ok(id(901))
    };
    let error = slow.vault.load(veilram_vault::Load { count: 1, next: &mut next }).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unreachable);
    model.insert(900, b"kept".to_vec());
    assert_eq!(read_all(&slow.vault, 1000).unwrap(), model);
}

#[test]
fn a_load_whose_objects_the_others_have_deleted_does_not_blame_the_storage() {
    let (mut rig, hub, mut model) = used_vault(11);
    let [slow, other] = [PATIENT, HASTY].map(|timeout| rig.join(&hub, timeout).unwrap());
    slow.vault.warm_up().unwrap();
    slow.server.stall("probe", 0, move || {
        other.vault.batch(&[Op::Write(id(900), b"kept"); 2000]).unwrap();
    });
    assert_eq!(load(&slow.vault, 901..950).unwrap_err().kind(), ErrorKind::Unreachable);
    model.insert(900, b"kept".to_vec());
    assert_eq!(read_all(&slow.vault, 1000).unwrap(), model);
}

#[test]
fn loads_growth_and_passwords_reach_instances_that_are_at_work() {
    let (mut rig, _, mut model) = used_vault(8);
    rig.threads = true;
    let hub = rig.hub();
    let [admin, worker] = [(); 2].map(|()| rig.join(&hub, Duration::from_secs(4)).unwrap());
    let is_done = std::sync::OnceLock::new();
    let count = std::thread::scope(|scope| {
        let counting = scope.spawn(|| {
            let counts = (1..).map(|count| (count, add(&worker.vault, 900, 1).unwrap()));
            counts.inspect(|(a, b)| assert_eq!(a, b)).find(|_| is_done.get().is_some()).unwrap().0
        });
        let changes = (|| {
            model.extend(load(&admin.vault, 901..950)?);
            admin.vault.grow(1500)?;
            admin.vault.change_password(b"new")?;
            admin.vault.grow(9000)?;
            load(&admin.vault, 1000..3000).map(|loaded| model.extend(loaded))
        })();
        is_done.set(()).unwrap();
        changes.map(|()| counting.join().unwrap()).unwrap()
    });
    model.insert(900, i64::to_le_bytes(count).to_vec());
    assert_eq!(read_all(&worker.vault, 3000).unwrap(), model);
    assert_eq!(worker.vault.usage().unwrap(), (model.len() as u64, 9000));
    drop((admin, worker));
    assert_eq!(rig.open().err().unwrap().kind(), ErrorKind::Unauthorized);
    Vault::open(rig.server(), Secret::Password(b"new"), rig.settings())
        .unwrap()
        .check(&mut |_, _| {})
        .unwrap();
}

#[test]
fn a_local_command_gets_its_turn_at_a_folder_that_is_served() {
    let (mut rig, hub, mut model) = used_vault(9);
    let remote = rig.join(&hub, HASTY).unwrap();
    for accesses in [1, 30, 400, 3] {
        rig.churn(&remote.vault, &mut model, accesses, 900);
        let local = rig.open().unwrap();
        rig.churn(&local, &mut model, accesses, 900);
    }
    assert_eq!(read_all(&remote.vault, 900).unwrap(), model);
    assert!(probes(&rig).values().all(|&count| count == 1));
}

#[test]
fn kept_blocks_follow_the_others_without_an_access() {
    let (mut rig, hub, _) = used_vault(10);
    let [reader, writer] = [(); 2].map(|()| rig.join(&hub, HASTY).unwrap().vault);
    reader.set_cache_size(1000);
    assert_eq!(reader.read_kept(&[id(900)]).unwrap(), [None]);
    for accesses in [1, 5, 500] {
        writer.batch(&vec![Op::Read(id(0)); accesses]).unwrap();
        writer.apply(Op::Write(id(900), &accesses.to_le_bytes())).unwrap();
        reader.refresh().unwrap();
        rig.recorder.take();
        assert_eq!(reader.read_kept(&[id(900)]).unwrap(), [Some(accesses.to_le_bytes().to_vec())]);
        // One that was left behind has missed entries, and must not trust what it kept.
        assert_eq!(probes(&rig).is_empty(), accesses < 500);
    }
}
