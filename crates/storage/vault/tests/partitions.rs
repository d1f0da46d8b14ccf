//! The shared suites on the partitions, and what concerns the partitions alone.

mod common;
mod suites;

use std::time::Duration;

use common::*;
use veilram_audit::Leak;
use veilram_crypto::Key;
use veilram_error::ErrorKind;
use veilram_store::{Fault, Operation};
use veilram_vault::{LayoutKind, LayoutName, Load, Op, Secret, Shape, ShapeRequest, Vault};

/// This makes a round of up to 512 queries.
const LAYOUT: LayoutKind = LayoutKind::Partitions { cache: 128 << 10, grows: false };

fn create_growing(rig: &mut Rig) -> Vault {
    let layout = LayoutKind::Partitions { cache: 128 << 10, grows: true };
    let shape = Shape { block_size: BLOCK_SIZE, capacity: 80, layout };
    Vault::create(rig.server(), b"password", shape, rig.settings()).unwrap()
}

#[test]
fn the_audit_passes_and_catches_each_planted_leak() {
    let failed = |leak| {
        let findings =
            veilram_vault::audit::run_on(|it| it != LayoutKind::Levels, 1, leak).unwrap();
        findings.checks.into_iter().filter(|check| !check.passed).collect::<Vec<_>>()
    };
    assert!(failed(None).is_empty(), "{:?}", failed(None));
    for (leak, claim) in [
        (Leak::RepeatedDummy, "probed twice"),
        (Leak::RepeatedNonce, "stored twice"),
        (Leak::WaitingElsewhere, "used lately"),
        (Leak::LabelProbedTwice, "unlinked"),
        (Leak::SkippedStale, "before its cut"),
    ] {
        assert!(failed(Some(leak)).iter().any(|check| check.claim.contains(claim)), "{leak:?}");
    }
}

#[test]
fn a_capacity_grows_alike_for_instances_that_share_the_vault_and_die() {
    for seed in 0..4 {
        let (mut rig, mut model) = (Rig::new(seed, AMPLE_RAM), Model::new());
        drop(create_growing(&mut rig));
        let hub = rig.hub();
        let steady = rig.join(&hub, Duration::from_secs(2)).unwrap();
        for life in 1..40 {
            let brief = rig.join(&hub, Duration::from_secs(2)).unwrap();
            rig.churn(&brief.vault, &mut model, 150, 150 * life);
            brief.server.die(|_| true);
            drop(brief);
            rig.churn(&steady.vault, &mut model, 100, 150 * life);
        }
        let info = steady.vault.check(&mut |_, _| {}).unwrap();
        assert!(info.used_blocks > 1500 && info.capacity_blocks < info.used_blocks * 3 / 2);
        assert_eq!(read_all(&steady.vault, 6000).unwrap(), model);
    }
}

#[test]
fn the_step_of_a_capacity_follows_from_the_padded_count() {
    let capacities = |real: u32| {
        let vault = create_growing(&mut Rig::new(1, AMPLE_RAM));
        let mut numbers = 0..;
        let next = &mut |_: &mut Vec<u8>| Ok(id(numbers.next().unwrap()));
        vault.load_padded(Load { count: real.into(), next }, 2304).unwrap();
        let after_load = vault.info().unwrap();
        let vault = create_growing(&mut Rig::new(1, AMPLE_RAM));
        vault.make_room(2304).unwrap();
        vault.batch(&(0..real).map(|it| Op::Write(id(it), b"")).collect::<Vec<_>>()).unwrap();
        (after_load.stored_bytes, after_load.capacity_blocks, vault.info().unwrap().capacity_blocks)
    };
    assert_eq!(capacities(1200), capacities(2300));
}

#[test]
fn the_default_is_partitions_that_grow_unless_their_index_is_too_large() {
    let resolve = |layout, capacity, expected| {
        let request = ShapeRequest { layout, capacity, ..ShapeRequest::default() };
        let shape = request.resolve(expected, 256 << 20).map_err(|error| error.kind());
        shape.map(|shape| (shape.layout.name(), shape.layout.grows()))
    };
    assert_eq!(resolve(None, None, 0), Ok((LayoutName::Partitions, true)));
    assert_eq!(resolve(None, Some(4 << 30), 0), Ok((LayoutName::Partitions, false)));
    assert_eq!(resolve(None, Some(1 << 40), 0), Ok((LayoutName::Levels, false)));
    assert_eq!(resolve(None, None, 1 << 27), Ok((LayoutName::Levels, false)));
    let refused = resolve(Some(LayoutName::Partitions), Some(1 << 40), 0);
    assert_eq!(refused, Err(ErrorKind::InvalidInput));
}

/// The registration that a rollback leaves without a result has already marked its records as replaced.
#[test]
fn accepting_a_rollback_keeps_the_blocks_of_an_unfinished_batch() {
    let (mut rig, mut model) = (Rig::new(2, AMPLE_RAM), Model::new());
    let vault = rig.create(500);
    rig.churn(&vault, &mut model, 1000, 500);
    vault.rest().unwrap();
    vault.apply(Op::Delete(id(0))).unwrap();
    model.remove(&0);
    rig.store.fail_after(2, Fault::Kill);
    vault
        .batch(&(0..9).map(|number| Op::Write(id(number), b"lost")).collect::<Vec<_>>())
        .unwrap_err();
    drop(vault);
    rig.store.repair();
    rig.open().unwrap().accept_rollback().unwrap();
    assert_eq!(read_all(&rig.open().unwrap(), 500).unwrap(), model);
}

/// The count is taken over whole cycles, and includes the headers and the roots.
#[test]
fn an_access_moves_fewer_than_thirteen_slots() {
    let mut rig = Rig::new(4, AMPLE_RAM);
    let layout = LayoutKind::Partitions { cache: 1 << 20, grows: false };
    let shape = Shape { block_size: 256, capacity: 16_384, layout };
    let vault = Vault::create(rig.server(), b"password", shape, rig.settings()).unwrap();
    load(&vault, 0..16_384).unwrap();
    read_all(&vault, vault.settling_accesses().unwrap() as u32).unwrap();
    rig.recorder.take();
    read_all(&vault, 16_384).unwrap();
    let moves = |operation| matches!(operation, Operation::Read | Operation::Write);
    let events = rig.recorder.take().into_iter().filter(|event| moves(event.operation));
    let slots = events.map(|event| event.length).sum::<u64>() / (256 + 48);
    assert!((9 * 16_384..13 * 16_384).contains(&slots), "{} slots an access", slots / 16_384);
}

fn content_of_sample() -> Model {
    let kept = (0..400u32).filter(|number| number % 7 != 0);
    kept.map(|number| (number, number.to_le_bytes().to_vec())).collect()
}

/// It is a copy of another vault that has grown. It stops within a lag, with runs of several ages,
/// and a batch that was killed after it registered. Block n of the first 400 holds n, unless 7
/// divides n.
#[test]
fn version_3_opens_whole() {
    let (mut rig, mut model) = (Rig::new(1, AMPLE_RAM), content_of_sample());
    samples::restore(&rig, "version-3");
    let vault = rig.open().unwrap();
    assert!(vault.check(&mut |_, _| {}).unwrap().layout.grows());
    assert_eq!(read_all(&vault, 500).unwrap(), model);
    rig.churn(&vault, &mut model, 1000, 500);
}

/// Finishing the killed batch must repeat the probes of the release that began it.
#[test]
fn version_3_is_probed_where_it_always_was() {
    let mut rig = Rig::new(1, AMPLE_RAM);
    samples::restore(&rig, "version-3");
    rig.open().unwrap().usage().unwrap();
    let probes: Vec<_> = rig.recorder.take_probes().iter().map(|probe| probe.offset).collect();
    assert_eq!(probes, [16389, 3553, 2981, 18555, 5844, 13140, 7155, 5149, 3095]);
}

/// Its password has allowed ann and bob, whose seeds are all ones and all twos. Then ann has revoked bob
/// and kept a recovery file. Block n of the first 40 holds n.
#[test]
fn version_4_opens_for_its_member_and_its_password() {
    let mut rig = Rig::new(2, AMPLE_RAM);
    samples::restore(&rig, "version-4");
    let mut model: Model = (0..40u32).map(|it| (it, it.to_le_bytes().to_vec())).collect();
    let mut open_as = |seed| {
        Vault::open(rig.server(), Secret::Member(&Key::from_bytes([seed; 32])), rig.settings())
    };
    assert_eq!(open_as(2).err().map(|error| error.kind()), Some(ErrorKind::Unauthorized));
    let ann = open_as(1).unwrap();
    let members = ann.members().unwrap();
    assert!(members.members.iter().map(|it| &it.name).eq(["ann"]) && members.has_recovery_file);
    assert_eq!(read_all(&ann, 60).unwrap(), model);
    drop(ann);
    let vault = rig.open().unwrap();
    rig.churn(&vault, &mut model, 300, 60);
}
