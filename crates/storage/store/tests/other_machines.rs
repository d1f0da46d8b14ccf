//! A folder that another machine writes to as well, through NFS or a sync service.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use veilram_error::{ErrorKind, Result};
use veilram_store::{BlobStore, FolderStore, Lockable, LogStore, StoreLock};
use veilram_testkit::store::read;

const LONG: Duration = Duration::from_secs(60);
const LOG: &str = "log/epoch-0";

/// A store that holds its lock, with a root, a run and a log of so many bytes.
fn in_use(appends: u64) -> (TempDir, FolderStore, Box<dyn StoreLock>) {
    let folder = tempfile::tempdir().unwrap();
    let store = FolderStore::new(folder.path());
    let lock = store.acquire_lock(LONG).unwrap();
    assert!(store.swap("root", None, b"first").unwrap());
    assert!(store.swap("root", Some(b"first"), b"ours").unwrap());
    store.put("runs/a/0", b"run").unwrap();
    (0..appends).for_each(|offset| assert!(store.append(LOG, offset, b"x").unwrap()));
    (folder, store, lock)
}

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true => all.extend(contents(&path)),
            false => all.extend([(path.clone(), fs::read(path).unwrap())]),
        }
    }
    all
}

/// As a sync service does it.
fn replace(path: PathBuf, bytes: &[u8]) {
    fs::write(path.with_extension("tmp"), bytes).unwrap();
    fs::rename(path.with_extension("tmp"), path).unwrap();
}

#[track_caller]
fn assert_names<T>(outcome: Result<T>, cause: &str) {
    let error = outcome.err().expect("it went on");
    assert_eq!(error.kind(), ErrorKind::Other, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}

/// Of all locks, an NFS server sees only those on regular files. So to this machine, another one
/// looks like a process that holds only those.
#[test]
fn locks_on_regular_files_alone_exclude_queue_and_show_presence() {
    let (folder, store, lock) = in_use(0);
    let open = |name: &str| File::open(folder.path().join("lock").join(name)).unwrap();
    let theirs = open("turn.lock");
    let queue = open("queue.lock");
    let presence = open("presence.lock");
    assert!(theirs.try_lock().is_err() && !lock.is_wanted() && store.is_alone());
    presence.lock_shared().unwrap();
    queue.lock().unwrap();
    assert!(lock.is_wanted() && !store.is_alone());
    drop(lock);
    theirs.try_lock().unwrap();
    drop(queue);
    let refused = store.acquire_lock(Duration::from_millis(10)).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Unreachable);
    drop(theirs);
    store.acquire_lock(LONG).unwrap();
}

#[test]
fn a_process_that_locks_only_the_folders_is_kept_out_too() {
    let (folder, store, lock) = in_use(0);
    let theirs = File::open(folder.path()).unwrap();
    let queue = File::open(folder.path().join("lock/queue")).unwrap();
    queue.lock().unwrap();
    assert!(theirs.try_lock().is_err() && lock.is_wanted());
    drop((lock, queue));
    theirs.try_lock().unwrap();
    assert!(store.acquire_lock(Duration::from_millis(10)).is_err());
}

#[test]
fn nothing_is_written_once_another_machine_has_written() {
    type Change = fn(&Path, u64);
    type Write = fn(&FolderStore, u64) -> Result<()>;
    let changes: [Change; 3] = [
        |folder, _| replace(folder.join("root"), b"theirs"),
        |folder, size| replace(folder.join(LOG), &vec![b'y'; size as usize]),
        |folder, size| {
            let mut log = File::options().append(true).open(folder.join(LOG)).unwrap();
            log.set_len(size).unwrap();
            log.write_all(b"theirs").unwrap();
        },
    ];
    let writes: [Write; 5] = [
        |store, size| store.append(LOG, size, b"ours").map(drop),
        |store, _| store.append("log/epoch-1", 0, b"ours").map(drop),
        |store, size| store.cut(LOG, size),
        |store, _| store.swap("root", Some(b"ours"), b"next").map(drop),
        |store, _| store.delete("runs/a"),
    ];
    // After 40 appends, zeros lie ahead of the log.
    for (size, change) in [3, 40].into_iter().flat_map(|size| changes.map(|one| (size, one))) {
        for first in writes {
            let (folder, store, lock) = in_use(size);
            change(folder.path(), size);
            let before = contents(folder.path());
            for write in [first].into_iter().chain(writes) {
                assert_names(write(&store, size), "another machine");
            }
            assert_names(store.put("runs/a/0", b"new"), "another machine");
            drop(lock);
            assert_names(store.acquire_lock(LONG), "another machine");
            // Only our own zeros may have gone.
            let without_zeros = |mut all: BTreeMap<PathBuf, Vec<u8>>| {
                all.values_mut().for_each(|bytes| bytes.retain(|&byte| byte != 0));
                all
            };
            assert_eq!(without_zeros(contents(folder.path())), without_zeros(before));
        }
    }
}

#[test]
fn a_log_that_grew_after_it_was_read_is_not_cut() {
    let (folder, store, lock) = in_use(3);
    drop(lock);
    fs::write(folder.path().join(LOG), b"between locks").unwrap();
    let _lock = store.acquire_lock(LONG).unwrap();
    assert_eq!(store.tail(LOG, 0, 99).unwrap().unwrap(), b"between locks");
    fs::write(folder.path().join(LOG), b"between locks, and in ours").unwrap();
    assert_names(store.cut(LOG, 3), "another machine");
}

#[test]
fn an_append_to_a_log_that_was_then_replaced_is_not_called_durable() {
    let (folder, store, _lock) = in_use(3);
    replace(folder.path().join(LOG), b"theirs");
    assert_names(store.sync(&[LOG.into()]), "another machine");
}

#[test]
fn a_run_that_another_machine_merged_away_is_not_called_missing() {
    let (folder, store, _lock) = in_use(3);
    fs::remove_dir_all(folder.path().join("runs/a")).unwrap();
    assert_eq!(read(&store, "runs/a/0", 0, 1).unwrap_err().kind(), ErrorKind::NotFound);
    replace(folder.path().join("root"), b"theirs");
    assert_names(read(&store, "runs/a/0", 0, 1), "another machine");
}

#[test]
fn going_back_is_left_for_the_vault_to_report_as_tampering() {
    let (folder, store, _lock) = in_use(3);
    replace(folder.path().join("root"), b"first");
    replace(folder.path().join(LOG), b"x");
    assert!(!store.append(LOG, 3, b"x").unwrap());
    assert!(!store.swap("root", Some(b"ours"), b"next").unwrap());
    assert_eq!(store.get("root", 9).unwrap().unwrap(), b"first");
}

#[test]
fn a_conflict_copy_is_named_until_it_is_moved_away() {
    for copy in [
        "root.sync-conflict-20260102-030405-ABCDEFG",
        "root (Ann's conflicted copy 2026-01-02)",
        "root (In Konflikt stehende Kopie von Ann 2026-01-02)",
        "log/epoch-0 (conflicted copy 2026-01-02 030405)",
        "log/epoch-0.sync-conflict-20260102-030405-ABCDEFG",
    ] {
        let (folder, store, lock) = in_use(3);
        fs::write(folder.path().join("roots of conflict (notes).txt"), b"").unwrap();
        fs::write(folder.path().join(copy), b"theirs").unwrap();
        assert_names(store.delete("runs/a"), copy);
        drop(lock);
        let next = FolderStore::new(folder.path());
        assert_names(next.acquire_lock(LONG), copy);
        fs::remove_file(folder.path().join(copy)).unwrap();
        next.acquire_lock(LONG).unwrap();
    }
}
