//! A server that lies to instances while they run.

use std::sync::Arc;
use std::time::Duration;

use crate::common::shared::Instance;
use crate::common::*;
use parking_lot::Mutex;
use veilram_crypto::Stream;
use veilram_error::{Error, ErrorKind, Result};
use veilram_vault::server::{Hub, LogReply};
use veilram_vault::{
    Head, HeadStore, Load, MemoryHeadStore, Op, Place, Secret, SimulatedTime, Vault, VaultId,
};

const TIMEOUT: Duration = Duration::from_secs(2);

#[track_caller]
fn assert_tampered<T>(outcome: Result<T>) {
    assert_eq!(outcome.err().map(|error| error.kind()), Some(ErrorKind::Tampered));
}

fn write(instance: &Instance, value: &[u8], times: usize) -> Result<Option<Vec<u8>>> {
    Ok(instance.vault.batch(&vec![Op::Write(id(0), value); times])?.remove(0))
}

fn two_instances(seed: u64) -> (Rig, Arc<Hub>, [Instance; 2]) {
    let mut rig = Rig::new(seed, AMPLE_RAM);
    load(&rig.create(1000), 1..500).unwrap();
    let hub = rig.hub();
    let instances = [(); 2].map(|()| rig.join(&hub, TIMEOUT).unwrap());
    instances.iter().for_each(|instance| _ = write(instance, b"common", 1).unwrap());
    (rig, hub, instances)
}

/// A second server, with a copy of all that the first holds now.
fn copy_of(rig: &Rig) -> Arc<Hub> {
    let copy = Rig { time: rig.time.clone(), ..Rig::new(0, AMPLE_RAM) };
    copy.store.restore(rig.store.snapshot());
    copy.hub()
}

#[test]
fn a_rollback_is_detected_at_the_next_access_and_for_good() {
    for accesses in [1, 62, 500] {
        let (rig, _, [first, _]) = two_instances(1);
        let old = copy_of(&rig);
        write(&first, b"newer", accesses).unwrap();
        first.server.switch_to(&old);
        if accesses == 62 {
            // Its next entry starts a log, and until it reads the last one again it misses nothing.
            assert_eq!(write(&first, b"newest", 1).unwrap().unwrap(), b"newer");
            let _ = first.vault.rest();
        }
        (0..3).for_each(|_| assert_tampered(write(&first, b"never", 1)));
    }
}

#[test]
fn a_fork_cannot_be_joined_again_whichever_side_is_longer() {
    for lengths in [[1, 1], [1, 2], [1, 500], [500, 1], [62, 62], [300, 900]] {
        let (rig, hub, [first, second]) = two_instances(2);
        let other = copy_of(&rig);
        second.server.switch_to(&other);
        write(&first, b"here", lengths[0]).unwrap();
        write(&second, b"there", lengths[1]).unwrap();
        first.server.switch_to(&other);
        second.server.switch_to(&hub);
        for instance in [first, second] {
            // An append to a log of the very same length goes through, and breaks that log's chain.
            // What the instance reads until it sees so is its own side's.
            match write(&instance, b"again", 1) {
                Ok(read) => {
                    assert!(lengths[0] == lengths[1] && read.is_some_and(|v| v.ends_with(b"here")))
                }
                failed => assert_tampered(failed),
            }
            let _ = instance.vault.rest();
            assert_tampered(write(&instance, b"never", 1));
        }
    }
}

fn frames(bytes: &[u8]) -> Vec<&[u8]> {
    let mut rest = bytes;
    std::iter::from_fn(|| rest.split_off(..u32::from_le_bytes(*rest.first_chunk()?) as usize))
        .collect()
}

#[test]
fn news_that_is_withheld_reordered_repeated_or_altered_is_detected() {
    fn entries(news: &mut LogReply, change: fn(&mut Vec<&[u8]>)) {
        let bytes = news.entries.take().unwrap();
        let mut frames = frames(&bytes);
        if frames.len() > 2 {
            change(&mut frames);
        }
        news.entries = Some(frames.concat());
    }
    let lies: [fn(&mut LogReply); 8] = [
        |news| news.entries = Some(Vec::new()),
        |news| news.entries = None,
        |news| entries(news, |frames| _ = frames.remove(0)),
        |news| entries(news, |frames| frames.swap(1, 2)),
        |news| entries(news, |frames| frames.insert(1, frames[0])),
        |news| news.entries.iter_mut().flatten().rev().take(1).for_each(|byte| *byte ^= 1),
        |news| news.root.iter_mut().flatten().for_each(|byte| *byte ^= 1),
        // It claims to have taken what it refused.
        |news| (news.is_appended, news.entries) = (true, Some(Vec::new())),
    ];
    for lie in lies {
        let (_, _, [first, second]) = two_instances(4);
        (0..3).for_each(|_| _ = write(&second, b"newer", 1).unwrap());
        second.vault.rest().unwrap();
        *first.server.on_news.lock() = Some(Box::new(lie));
        assert_tampered(write(&first, b"never", 1));
    }
}

#[test]
fn an_old_root_is_detected() {
    let (rig, _, [first, second]) = two_instances(5);
    let old = rig.store.snapshot()["root"].clone();
    second.vault.rest().unwrap();
    write(&first, b"newer", 1).unwrap();
    *first.server.on_news.lock() = Some(Box::new(move |news| news.root = Some(old.clone())));
    assert_tampered(write(&first, b"never", 1));
}

#[test]
fn an_altered_sum_fails_alike_for_a_block_and_for_none() {
    let errors = [1, 999].map(|number| {
        let (_, _, [first, _]) = two_instances(6);
        let mut is_first = true;
        let flip = move |sums: &mut [u8]| sums[3] ^= u8::from(std::mem::take(&mut is_first));
        *first.server.on_slots.lock() = Some(Box::new(flip));
        let error = first.vault.apply(Op::Read(id(number))).unwrap_err();
        assert_eq!(first.vault.apply(Op::Read(id(1))).unwrap().unwrap(), 1u32.to_le_bytes());
        (error.kind(), error.to_string())
    });
    assert!(errors[0] == errors[1] && errors[0].0 == ErrorKind::Tampered);
}

#[test]
fn a_flipped_bit_anywhere_is_detected_and_never_obeyed() {
    let mut detected = 0;
    for seed in 0..12 {
        let (_, _, [first, second]) = two_instances(seed);
        let mut random = Stream::seeded(seed);
        *first.server.on_slots.lock() = Some(Box::new(move |bytes| {
            let at = random.below(bytes.len() as u32) as usize;
            bytes[at] ^= u8::from(random.below(40) == 0);
        }));
        for number in 1..300u32 {
            match [&first, &second][(number % 5 / 4) as usize].vault.apply(Op::Read(id(number))) {
                Ok(value) => assert_eq!(value.unwrap(), number.to_le_bytes()),
                failed => {
                    assert_tampered(failed);
                    detected += 1;
                }
            }
        }
    }
    assert!(detected > 50, "{detected}");
}

#[test]
fn a_result_that_is_said_to_be_refused_and_then_shown_counts_once() {
    let (_, _, [first, _]) = two_instances(7);
    let mut appends = 0;
    *first.server.on_news.lock() = Some(Box::new(move |news| {
        appends += usize::from(news.is_appended);
        news.is_appended &= appends != 2;
    }));
    assert_eq!(write(&first, b"once", 1).unwrap().unwrap(), b"common");
}

#[test]
fn two_processes_of_one_machine_cannot_be_shown_two_histories() {
    let (mut rig, _, [_, running]) = two_instances(8);
    // It shares the heads of the instance that joined last.
    let heads = rig.heads.clone();
    let command = rig.join_with(&copy_of(&rig), TIMEOUT, heads).unwrap();
    write(&command, b"hidden", 1).unwrap();
    (0..2).for_each(|_| assert_tampered(write(&running, b"never", 1)));
}

#[test]
fn an_old_root_does_not_excuse_a_damaged_run() {
    let (mut rig, hub, instances) = two_instances(9);
    let old = copy_of(&rig);
    write(&instances[0], b"newer", 900).unwrap();
    drop(instances);
    let checker = rig.join(&hub, TIMEOUT).unwrap();
    let server = checker.server.clone();
    checker.server.stall("probe", 0, move || server.switch_to(&old));
    assert_tampered(checker.vault.check(&mut |_, _| {}));
}

#[test]
fn a_rollback_is_accepted_only_while_nobody_else_writes() {
    let (rig, _, [first, second]) = two_instances(10);
    let old = copy_of(&rig);
    write(&first, b"lost", 70).unwrap();
    [&first, &second].iter().for_each(|instance| instance.server.switch_to(&old));
    // A restore takes a while, and after a pause an instance looks at the log before it commits.
    rig.time.sleep(TIMEOUT);
    assert_tampered(write(&first, b"never", 1));
    write(&second, b"earlier", 1).and_then(|_| second.vault.rest()).unwrap();
    let second = Arc::new(second);
    let busy = second.clone();
    first.server.stall("write", 0, move || _ = write(&busy, b"kept", 1).unwrap());
    assert!(first.vault.accept_rollback().unwrap_err().to_string().contains("another machine"));
    first.vault.accept_rollback().unwrap();
    assert_eq!(write(&first, b"next", 1).unwrap().unwrap(), b"kept");
    assert_eq!(write(&second, b"last", 1).unwrap().unwrap(), b"next");
}

/// The heads that a machine has, and those that it would have after a power cut.
#[derive(Default)]
struct Disk {
    cached: MemoryHeadStore,
    synced: MemoryHeadStore,
    /// How many more heads it takes before it is full for one.
    room: Mutex<Option<u32>>,
}

impl HeadStore for Disk {
    fn recall(&self, vault: &VaultId) -> Result<Option<Head>> {
        self.cached.recall(vault)
    }

    fn remember(&self, vault: &VaultId, head: Head, durably: bool) -> Result<()> {
        let mut room = self.room.lock();
        if room.take().inspect(|left| *room = left.checked_sub(1)) == Some(0) {
            return Err(Error::new(ErrorKind::Full, "the disk is full"));
        }
        self.cached.remember(vault, head, durably)?;
        if durably { self.synced.remember(&VaultId::default(), head, true) } else { Ok(()) }
    }

    fn reset(&self, vault: &VaultId, head: Head) -> Result<()> {
        self.cached.reset(vault, head)
    }

    fn vaults_at(&self, place: &Place) -> Result<Vec<VaultId>> {
        self.cached.vaults_at(place)
    }

    fn set_vaults_at(&self, place: &Place, vaults: &[VaultId]) -> Result<()> {
        self.cached.set_vaults_at(place, vaults)
    }

    fn roster(&self, vault: &VaultId) -> Result<Option<veilram_vault::RosterMark>> {
        self.cached.roster(vault)
    }

    fn set_roster(&self, vault: &VaultId, mark: Option<veilram_vault::RosterMark>) -> Result<()> {
        self.cached.set_roster(vault, mark)
    }
}

#[test]
fn a_write_that_has_returned_is_in_the_durable_head() {
    let writes: [fn(&Vault) -> Result<()>; 3] = [
        |vault| vault.apply(Op::Write(id(1), b"new")).map(drop),
        |vault| {
            vault.update(&[id(1)], |batch| {
                batch.delete(0);
                Ok(())
            })
        },
        |vault| load(vault, 200..300).map(drop),
    ];
    for write in writes {
        let mut rig = Rig::new(21, AMPLE_RAM);
        load(&rig.create(500), 0..100).unwrap();
        let (disk, mut settings) = (Arc::new(Disk::default()), rig.settings());
        settings.heads = disk.clone();
        let vault = Vault::open(rig.server(), Secret::Password(b"password"), settings).unwrap();
        write(&vault).unwrap();
        let durable = disk.synced.recall(&VaultId::default()).unwrap().unwrap();
        let entry = |head: Head| head.to_string().split('-').next().unwrap().to_owned();
        assert_eq!(entry(durable), entry(vault.info().unwrap().head));
    }
}

/// The forks do the same work, so each log has as many entries as the other's root vouches for.
#[test]
fn a_root_with_the_logs_of_another_fork_is_refused_before_anything_is_written() {
    // With many writers, the first of them have moved to a page of the history.
    for (writers, accesses) in [(1, 1), (1, 100), (3, 40), (70, 1)] {
        let mut rig = Rig::new(22, AMPLE_RAM);
        load(&rig.create(5000), 0..100).unwrap();
        let common = rig.store.snapshot();
        let [theirs, mut joined] = [b"them", b"mine"].map(|value| {
            rig.store.restore(common.clone());
            rig.change_machine();
            for _ in 0..writers {
                rig.open().unwrap().batch(&vec![Op::Write(id(0), value); accesses]).unwrap();
            }
            rig.store.snapshot()
        });
        joined.extend(theirs.into_iter().filter(|(name, _)| name.starts_with("log/")));
        rig.store.restore(joined.clone());
        for is_new_machine in [false, true] {
            if is_new_machine {
                rig.change_machine();
            }
            assert_tampered(rig.open().unwrap().apply(Op::Read(id(0))));
            assert_tampered(rig.open().unwrap().info());
            assert_tampered(rig.open().unwrap().accept_rollback());
            let (hub, heads) = (rig.hub(), rig.heads.clone());
            assert_tampered(write(&rig.join_with(&hub, TIMEOUT, heads).unwrap(), b"never", 1));
        }
        assert!(rig.store.snapshot() == joined);
    }
}

#[test]
fn no_probe_leaves_before_its_registration_is_in_the_durable_head() {
    for takes_over in [false, true] {
        let mut rig = Rig::new(20, AMPLE_RAM);
        load(&rig.create(500), 0..100).unwrap();
        let (before, hub) = (rig.store.snapshot(), rig.hub());
        let Instance { server, .. } = rig.join(&hub, TIMEOUT).unwrap();
        if takes_over {
            let dead = rig.join(&hub, TIMEOUT).unwrap();
            dead.server.die(|request| request == "sums");
            assert!(dead.vault.apply(Op::Read(id(1))).is_err());
        }
        let (disk, mut settings) = (Arc::new(Disk::default()), rig.settings());
        (settings.heads, settings.takeover_timeout) = (disk.clone(), TIMEOUT);
        let (sender, at_first_probe) = std::sync::mpsc::channel();
        server.stall("sums", 0, move || {
            sender.send(disk.synced.recall(&VaultId::default()).unwrap()).unwrap()
        });
        let vault = Vault::open(server, Secret::Password(b"password"), settings).unwrap();
        vault.apply(Op::Read(id(2))).unwrap();
        drop((vault, hub));

        rig.store.restore(before);
        rig.change_machine();
        let mut settings = rig.settings();
        settings.expect_head = at_first_probe.try_recv().unwrap();
        let vault = Vault::open(rig.server(), Secret::Password(b"password"), settings).unwrap();
        assert_tampered(vault.usage());
    }
}

/// The file layer repeats a change that fails as full, and must not make it twice.
#[test]
fn a_write_that_was_made_does_not_fail_as_full() {
    let mut made_though_failed = 0;
    for room in 0..3 {
        let mut rig = Rig::new(23, AMPLE_RAM);
        drop(rig.create(500));
        let (disk, mut settings) = (Arc::new(Disk::default()), rig.settings());
        settings.heads = disk.clone();
        let vault = Vault::open(rig.server(), Secret::Password(b"password"), settings).unwrap();
        vault.usage().unwrap();
        *disk.room.lock() = Some(room);
        let kind = vault.apply(Op::Write(id(1), b"new")).unwrap_err().kind();
        let is_made = vault.apply(Op::Read(id(1))).unwrap().is_some();
        assert_eq!(kind == ErrorKind::Full, !is_made);
        made_though_failed += u32::from(is_made);
    }
    assert_eq!(made_though_failed, 2);
}

/// The storage hides a loader's commits from another instance, which then takes over and writes. It
/// then gets that instance to commit a root which names the loader as the builder again.
#[test]
fn a_load_is_not_committed_over_a_write_that_came_meanwhile() {
    let (mut rig, _, [other, _]) = two_instances(11);
    other.vault.rest().unwrap();
    let fork = Rig { time: rig.time.clone(), ..Rig::new(0, AMPLE_RAM) };
    rig.threads = true;
    let loader = rig.join(&rig.hub(), Duration::from_millis(20)).unwrap();
    let root = || rig.store.snapshot()["root"].clone();
    let mut next = |_: &mut Vec<u8>| {
        fork.store.restore(rig.store.snapshot());
        let fork_hub = fork.hub();
        other.server.switch_to(&fork_hub);
        write(&other, b"kept", 1).unwrap();
        let mut roots = vec![root()];
        while roots.len() < 5 {
            std::thread::sleep(Duration::from_millis(5));
            roots.push(root());
            roots.dedup();
        }
        let _stalled = loader.server.before.lock();
        std::thread::sleep(Duration::from_millis(50));
        let mut objects = fork.store.snapshot();
        objects.insert("root".into(), root());
        fork.store.restore(objects);
        other.vault.rest().unwrap();
        loader.server.switch_to(&fork_hub);
        Ok(id(900))
    };
    assert_tampered(loader.vault.load(Load { count: 1, next: &mut next }));
}
