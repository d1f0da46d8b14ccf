//! Locks within a mount and across mounts, and what happens when a holder stalls.

use std::fs;
use std::path::Path;

use super::*;

const IMPATIENT: mounted::Settings = mounted::Settings { lock_timeout: Duration::ZERO, ..SETTINGS };

fn range(owner: u64, start: u64, end: u64, is_exclusive: bool) -> Lock {
    Lock { call: LockCall::Fcntl, owner, handle: owner, pid: 1, start, end, is_exclusive }
}

fn whole(owner: u64, is_exclusive: bool) -> Lock {
    range(owner, 0, END_OF_FILE, is_exclusive)
}

fn takes(mounted: &MountedFiles, id: InodeNumber, lock: Lock) -> bool {
    matches!(mounted.lock(id, lock).unwrap(), Locking::Granted(_))
}

/// Two mounts that have the file `file` open.
fn two_mounts(rig: &mut Rig, first: mounted::Settings) -> ([MountedFiles; 2], InodeNumber) {
    write(&rig.command(), "file", b"old");
    let mounts = [rig.mount_with(first), rig.mount()];
    let [id, _] = mounts.each_ref().map(|mounted| open(mounted, "file"));
    (mounts, id)
}

fn ranges_on_two_mounts_agree_with_a_table_of_bytes_and_leave_no_block(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 20, 1024);
    let (mounts, id) = two_mounts(&mut rig, SETTINGS);
    let used = rig.command().store().usage().unwrap().used;
    // For each owner and byte: whether it is locked, and if so whether exclusively.
    let mut model = [[None::<bool>; 24]; 4];
    for _ in 0..500 {
        let owner = rig.random.below(4) as usize;
        let start = rig.random.below(20) as usize;
        let bytes = start..=start + rig.random.below(5) as usize;
        let mounted = &mounts[owner % 2];
        let is_exclusive = rig.random.below(2) == 0;
        let lock = range(owner as u64, start as u64, *bytes.end() as u64, is_exclusive);
        if rig.random.below(2) == 0 {
            mounted.unlock(id, lock).unwrap();
            model[owner][bytes].fill(None);
            continue;
        }
        let others = (0..4).filter(|&other| other != owner);
        let is_free = others
            .flat_map(|other| model[other][bytes.clone()].iter().flatten())
            .all(|&held| !held && !is_exclusive);
        assert_eq!(mounted.test_lock(id, lock).unwrap().is_none(), is_free);
        assert_eq!(takes(mounted, id, lock), is_free);
        if is_free {
            model[owner][bytes].fill(Some(is_exclusive));
        }
    }
    // A lock of the other call meets none of these.
    assert!(takes(&mounts[0], id, Lock { call: LockCall::Flock, ..whole(9, true) }));
    assert_eq!(rig.command().store().usage().unwrap().used, used);
    rig.command().remove(&path("file"), false).unwrap();
    drop(mounts);
    assert_eq!(rig.empty_out(), EMPTY);
}

fn the_next_holder_sees_all_files_that_the_last_one_wrote(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 21, 1024);
    let (mounts, id) = two_mounts(&mut rig, SETTINGS);
    let [guarded, untouched] = ["guarded", "untouched"].map(|name| create(&mounts[1], name));
    open(&mounts[0], "guarded");
    assert!(takes(&mounts[0], id, whole(1, true)));
    mounts[0].write(guarded, At(0), b"new").unwrap();
    mounts[0].unlock(id, whole(1, true)).unwrap();
    let Ok(Locking::Granted(outdated)) = mounts[1].lock(id, whole(1, false)) else { panic!() };
    let dropped = RefCell::new(Vec::new());
    mounts[1].revalidate(outdated, |id| dropped.borrow_mut().push(id));
    assert!(dropped.borrow().contains(&guarded) && !dropped.borrow().contains(&untouched));
    assert_eq!(mounts[1].read(guarded, 0, 9).unwrap(), b"new");
}

fn a_stalled_holder_loses_its_lock_and_can_change_nothing_until_it_has_released_it(blocks: Blocks) {
    type Act = fn(&MountedFiles, InodeNumber) -> Outcome<()>;
    let late_acts: [Act; 6] = [
        |mounted, id| mounted.sync(id),
        |mounted, id| {
            mounted
                .set(id, AttributeChange { size: Some(0), ..AttributeChange::default() })
                .map(drop)
        },
        |mounted, _| mounted.remove(ROOT, b"journal", false),
        |mounted, _| mounted.rename((ROOT, b"journal"), (ROOT, b"other"), Renaming::Replace),
        |mounted, _| mounted.make(ROOT, b"other", FILE).map(drop),
        |mounted, _| mounted.renew_lease(),
    ];
    // Each is once the first thing that the mount does, while it still knows of nothing.
    for first in late_acts {
        let mut rig = Rig::new(blocks, 22, 1024);
        write(&rig.command(), "journal", b"kept");
        let ([stalled, next], id) = two_mounts(&mut rig, IMPATIENT);
        assert!(takes(&stalled, id, whole(1, true)));
        stalled.write(id, At(0), b"late").unwrap();
        while !takes(&next, id, whole(1, true)) {}

        assert_eq!(refusal(first(&stalled, id)), Some(Refusal::LockLost));
        for act in &late_acts[1..5] {
            assert_eq!(refusal(act(&stalled, id)), Some(Refusal::LockLost));
        }
        assert_eq!(refusal(stalled.read(id, 0, 9)), Some(Refusal::LockLost));
        assert_eq!(refusal(stalled.unlock(id, whole(1, true))), Some(Refusal::LockLost));
        stalled.release(id).unwrap();
        assert_eq!(read(&rig.command(), "file"), b"old");
        assert_eq!(read(&rig.command(), "journal"), b"kept");

        stalled.remove(ROOT, b"journal", false).unwrap();
        assert!(!takes(&stalled, id, whole(1, false)));
        next.unlock(id, whole(1, true)).unwrap();
        assert!(takes(&stalled, id, whole(1, true)));
    }
}

fn a_holder_that_shows_life_keeps_its_lock(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 23, 1024);
    let ([holder, rival], id) = two_mounts(&mut rig, IMPATIENT);
    assert!(takes(&holder, id, whole(1, true)));
    for _ in 0..5 {
        assert!(!takes(&rival, id, whole(1, false)));
        holder.renew_lease().unwrap();
    }
}

#[test]
fn a_release_that_failed_is_made_up_for_with_its_bytes() {
    let mut rig = Rig::new(Blocks::Vault, 24, 1024);
    let ([holder, rival], id) = two_mounts(&mut rig, SETTINGS);
    assert!(takes(&holder, id, whole(1, true)));
    holder.write(id, At(0), b"new").unwrap();
    rig.store.fail_after(0, veilram_store::Fault::Kill);
    assert!(holder.unlock(id, whole(1, true)).is_err());
    rig.store.repair();
    assert!(!takes(&rival, id, whole(1, true)));
    holder.finish_releases().unwrap();
    assert!(takes(&rival, id, whole(1, true)));
    assert_eq!(rival.read(id, 0, 9).unwrap(), b"new");
}

#[test]
fn a_downgrade_that_fails_never_lets_a_reader_in_beside_a_writer() {
    for end in [9, 99] {
        for operations in 0..8 {
            let mut rig = Rig::new(Blocks::Vault, 28, 1024);
            let ([holder, rival], id) = two_mounts(&mut rig, SETTINGS);
            assert!(takes(&holder, id, range(1, 0, 9, true)));
            rig.store.fail_after(operations, veilram_store::Fault::Kill);
            let is_downgraded = holder.lock(id, range(1, 0, end, false)).is_ok();
            rig.store.repair();
            assert!(is_downgraded || !takes(&rival, id, range(1, 0, 9, false)), "{operations}");
            holder.finish_releases().unwrap();
            assert_eq!(takes(&rival, id, range(1, 0, 9, false)), is_downgraded);
        }
    }
}

fn bytes_that_did_not_fit_under_a_lock_never_land_under_the_next(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 29, 64);
    write(&rig.command(), "ballast", &[0; 30 << 10]);
    let ([holder, rival], id) = two_mounts(&mut rig, SETTINGS);
    let guarded = create(&holder, "guarded");
    assert!(takes(&holder, id, whole(1, true)));
    holder.write(guarded, At(0), &[1; 30 << 10]).unwrap();
    holder.unlock(id, whole(1, true)).unwrap();
    assert!(takes(&rival, id, whole(1, true)));
    let seen = read(&rig.command(), "guarded");
    rig.command().remove(&path("ballast"), false).unwrap();
    assert!(holder.sync(guarded).is_err());
    assert!(read(&rig.command(), "guarded") == seen);
}

fn locks_hold_on_a_read_only_mount_and_in_a_full_vault(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 25, 40);
    let ([reader, writer], id) =
        two_mounts(&mut rig, mounted::Settings { is_read_only: true, ..SETTINGS });
    assert!(takes(&reader, id, whole(1, false)));
    let mut appends = (0..).map(|_| {
        writer.write(id, Position::End, &[1; 1024]).unwrap();
        writer.sync(id)
    });
    assert!(appends.any(|outcome| outcome.is_err()));
    writer.release(id).unwrap_err();
    assert_eq!(writer.usage().unwrap().used, 40);
    assert!(!takes(&writer, id, whole(1, true)));
    reader.unlock(id, whole(1, false)).unwrap();
    assert!(takes(&writer, id, whole(1, true)));
    assert!(!takes(&reader, id, whole(1, false)));
    [reader, writer].iter().for_each(|mounted| mounted.close().unwrap());
    // The file's inode and blocks, without the two folders and records of the mounts.
    assert_eq!(rig.command().store().usage().unwrap().used, 36);
}

fn as_many_locks_as_are_promised_fit_and_one_more_is_refused(blocks: Blocks) {
    let mut rig = Rig::new(blocks, 26, 1024);
    let ([holder, rival], id) = two_mounts(&mut rig, SETTINGS);
    let used = holder.usage().unwrap().used;
    // Far into the file, where offsets take the most room.
    let byte = |number: u64| range(1, (1 << 62) + 2 * number, (1 << 62) + 2 * number, true);
    assert!((0..512).all(|number| takes(&holder, id, byte(number))));
    assert_eq!(refusal(holder.lock(id, byte(512))), Some(Refusal::TooManyLocks));
    assert!(!takes(&rival, id, byte(511)) && takes(&rival, id, byte(512)));
    holder.unlock_where(id, |_| true).unwrap();
    assert_eq!(holder.usage().unwrap().used, used);
}

/// A mount appended to `file`, locked it and was killed. Never regenerate the sample.
#[test]
fn the_locks_in_a_stored_record_of_version_1_hold_until_it_is_freed() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/samples/mount-record-1");
    let logs = fs::read_dir(sample.join("log")).unwrap().map(|log| log.unwrap().file_name());
    let names = logs.map(|log| format!("log/{}", log.display())).chain(["root".into()]);
    let store = Arc::new(MemoryStore::default());
    store.restore(names.map(|name| (name.clone(), fs::read(sample.join(name)).unwrap())).collect());
    let mut rig = Rig::on(store, 27);
    // While a command has the vault open, it could be the holder.
    let command = rig.command();
    let mounted = rig.mount();
    let id = open(&mounted, "file");
    assert_eq!(read(&command, "file"), b"appended");
    for byte in 0..130 {
        assert_eq!(
            mounted.test_lock(id, range(1, byte, byte, false)).unwrap().is_some(),
            byte % 10 < 5
        );
    }
    let flock = |is_exclusive| Lock { call: LockCall::Flock, ..whole(1, is_exclusive) };
    assert!(!takes(&mounted, id, flock(true)) && takes(&mounted, id, flock(false)));
    drop((command, mounted));
    assert_eq!(rig.empty_out(), EMPTY);
}

on_both_stores! {
    ranges_on_two_mounts_agree_with_a_table_of_bytes_and_leave_no_block,
    the_next_holder_sees_all_files_that_the_last_one_wrote,
    a_stalled_holder_loses_its_lock_and_can_change_nothing_until_it_has_released_it,
    a_holder_that_shows_life_keeps_its_lock,
    bytes_that_did_not_fit_under_a_lock_never_land_under_the_next,
    locks_hold_on_a_read_only_mount_and_in_a_full_vault,
    as_many_locks_as_are_promised_fit_and_one_more_is_refused,
}
