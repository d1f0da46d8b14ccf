//! The copies that a machine keeps of a shared vault.

use std::sync::Arc;
use std::time::Duration;

use veilram_error::ErrorKind;
use veilram_store::Operation;
use veilram_vault::server::Hub;
use veilram_vault::{Op, Vault};

use crate::common::cache::CacheFolder;
use crate::common::*;

const BLOCKS: u32 = 2000;

fn join(rig: &mut Rig, hub: &Arc<Hub>) -> Vault {
    rig.join(hub, Duration::from_secs(2)).unwrap().vault
}

fn used_vault(seed: u64) -> (Rig, Arc<Hub>, Model) {
    let mut rig = Rig { cache: Some(CacheFolder::new()), ..Rig::new(seed, AMPLE_RAM) };
    let vault = rig.create(BLOCKS.into());
    let mut model = load(&vault, 0..BLOCKS).unwrap();
    rig.churn(&vault, &mut model, 1500, BLOCKS);
    drop(vault);
    let hub = rig.hub();
    (rig, hub, model)
}

/// Returns the bytes of logs and runs that a new process reads before its first access.
fn download(rig: &mut Rig, hub: &Arc<Hub>) -> u64 {
    rig.recorder.take();
    let vault = join(rig, hub);
    vault.warm_up().unwrap();
    let events = rig.recorder.take().into_iter();
    let reads = events.filter(|event| event.operation == Operation::Read && event.name != "root");
    reads.map(|event| event.length).sum()
}

#[test]
fn a_second_process_downloads_only_what_is_new() {
    let (mut rig, hub, mut model) = used_vault(1);
    let promised = rig.open().unwrap().info().unwrap().first_download_bytes;
    let first = download(&mut rig, &hub);
    assert!((promised / 2..=promised).contains(&first), "{first} of {promised}");
    // The last tag of each log is fetched again.
    let logs = rig.store.snapshot().keys().filter(|name| name.starts_with("log/")).count();
    assert_eq!(download(&mut rig, &hub), 16 * logs as u64);

    // What this machine writes, it need not download either.
    let vault = join(&mut rig, &hub);
    rig.churn(&vault, &mut model, 1, BLOCKS);
    drop(vault);
    assert!(download(&mut rig, &hub) < first / 20);
}

#[test]
fn the_copies_hold_only_stored_bytes_and_do_not_pile_up() {
    let (mut rig, hub, mut model) = used_vault(2);
    for _ in 0..12 {
        let vault = join(&mut rig, &hub);
        rig.churn(&vault, &mut model, 500, BLOCKS);
    }
    download(&mut rig, &hub);
    let stored = rig.store.snapshot();
    let copies = rig.cache.as_ref().unwrap().files();
    assert!(copies.len() > 2);
    for (path, copy) in copies {
        assert!(stored.values().any(|bytes| bytes.starts_with(&copy)), "{}", path.display());
    }
}

#[test]
fn a_lost_damaged_or_old_cache_changes_no_answer_and_blames_nobody() {
    let (mut rig, hub, mut model) = used_vault(3);
    for _ in 0..150 {
        let vault = join(&mut rig, &hub);
        for _ in 0..2 {
            rig.churn(&vault, &mut model, 20, BLOCKS);
            rig.disturb_cache();
        }
    }
    assert_eq!(read_all(&join(&mut rig, &hub), BLOCKS).unwrap(), model);
}

#[test]
fn a_check_sees_damage_that_the_copies_would_hide() {
    let (mut rig, hub, _) = used_vault(4);
    download(&mut rig, &hub);
    let mut objects = rig.store.snapshot();
    objects.iter_mut().find(|(name, _)| name.starts_with("log/")).unwrap().1[60] ^= 1;
    rig.store.restore(objects);
    let error = join(&mut rig, &hub).check(&mut |_, _| {}).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Tampered);
}

#[test]
fn the_copy_of_one_fork_is_not_taken_for_the_log_of_another() {
    let (mut rig, hub, _) = used_vault(5);
    let common = rig.store.snapshot();
    let write = |rig: &mut Rig, value| {
        rig.store.restore(common.clone());
        // It dies before it commits a root, so the forks differ in their last entries alone.
        let instance = rig.join(&hub, Duration::from_secs(2)).unwrap();
        instance.vault.apply(Op::Write(id(1), value)).unwrap();
        instance.server.die(|_| true);
    };
    write(&mut rig, b"here");
    let first_cache = rig.cache.take();
    write(&mut rig, b"else");
    rig.cache = first_cache;
    assert_eq!(join(&mut rig, &hub).apply(Op::Read(id(1))).unwrap().unwrap(), b"else");
}
