//! Handing the lock over, taking it away, and what its former holder can still do.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;
use std::time::Duration;

use veilram_error::{ErrorKind, Result};
use veilram_store::{BlobStore, Lockable, LogStore};

use super::rig::{LONG, SHORT, directly, store_in};
use super::saboteur::{Fate, Saboteur};
use crate::SftpStore;
use crate::protocol::{Access, File};

#[track_caller]
fn assert_ousted<T>(outcome: Result<T>) {
    let error = outcome.err().unwrap();
    assert!(error.kind() == ErrorKind::Unreachable && error.to_string().contains("took the lock"));
}

fn open_log(store: &SftpStore) -> File {
    store.client.run(|folder| folder.open("log/0", Access::Write).wait()).unwrap()
}

#[test]
fn a_silent_holder_is_ousted_and_can_change_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let [old, new] = [(); 2].map(|()| store_in(folder.path(), directly(&[])));
    let old_lock = old.acquire_lock(SHORT).unwrap();
    assert!(old.append("log/0", 0, b"abc").unwrap() && old.swap("root", None, b"1").unwrap());
    let late = open_log(&old);

    let _lock = new.acquire_lock(SHORT).unwrap();
    assert!(new.append("log/0", 3, b"def").unwrap());
    late.write_durably(3, b"too late").unwrap();
    assert_ousted(old.append("log/0", 3, b"x"));
    assert_ousted(old.cut("log/0", 0));
    assert_ousted(old.put("root", b"2"));
    assert_ousted(old.swap("root", Some(b"1"), b"2"));
    assert_ousted(old.delete("root"));
    assert_ousted(old.get("root", 9));
    assert!(old_lock.is_wanted());
    drop(old_lock);
    assert_eq!(new.tail("log/0", 0, 99).unwrap().unwrap(), b"abcdef");
    assert_eq!(new.get("root", 9).unwrap().unwrap(), b"1");
}

#[test]
fn the_server_refuses_a_holder_that_has_not_noticed_its_loss() {
    let calls: [fn(&SftpStore) -> Result<()>; 6] = [
        |store| store.append("log/0", 3, b"x").map(drop),
        |store| store.cut("log/0", 0),
        |store| store.put("log/0", b"x"),
        |store| store.swap("root", None, b"x").map(drop),
        |store| store.delete("log"),
        |store| store.list("log").map(drop),
    ];
    for call in calls {
        let folder = tempfile::tempdir().unwrap();
        let store = store_in(folder.path(), directly(&[]));
        let _lock = store.acquire_lock(LONG).unwrap();
        assert!(store.append("log/0", 0, b"abc").unwrap());
        let token = fs::read_dir(folder.path().join("lock/sftp")).unwrap().next().unwrap();
        fs::rename(token.unwrap().path(), folder.path().join("lock/sftp/other")).unwrap();
        assert_ousted(call(&store));
        assert_eq!(fs::read(folder.path().join("log/0")).unwrap(), b"abc");
        assert!(!folder.path().join("root").exists());
    }
}

#[test]
fn what_comes_late_over_a_cut_connection_changes_nothing() {
    let (folder, saboteur) = (tempfile::tempdir().unwrap(), Saboteur::new(Fate::Lost));
    let store = store_in(folder.path(), saboteur.intercept(directly(&[])));
    let _lock = store.acquire_lock(LONG).unwrap();
    assert!(store.append("log/0", 0, b"abc").unwrap());
    let old_path = store.client.run(|folder| Ok(folder.path("log/0"))).unwrap();
    let late = open_log(&store_in(folder.path(), directly(&[])));
    saboteur.cut_after(2);
    assert!(store.append("log/0", 3, b"def").unwrap());
    late.write_durably(3, b"too late").unwrap();
    assert!(fs::remove_file(old_path).is_err());
    assert_eq!(store.tail("log/0", 0, 99).unwrap().unwrap(), b"abcdef");
}

#[test]
fn a_holder_that_answers_keeps_the_lock_and_then_waits_its_turn() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second] = [(); 2].map(|()| store_in(folder.path(), directly(&[])));
    let lock = first.acquire_lock(LONG).unwrap();
    assert!(first.is_alone());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let _lock = second.acquire_lock(LONG).unwrap();
            assert!(!second.is_alone() && second.swap("root", Some(b"1"), b"2").unwrap());
        });
        while !(lock.is_wanted() && folder.path().join("lock/sftp-alive").exists()) {
            std::thread::sleep(Duration::from_millis(5));
        }
        assert!(first.swap("root", None, b"1").unwrap());
        drop(lock);
        let _lock = first.acquire_lock(LONG).unwrap();
        assert_eq!(first.get("root", 9).unwrap().unwrap(), b"2");
    });
    let _lock = first.acquire_lock(LONG).unwrap();
    assert!(!first.is_alone());
    drop(second);
    assert!(first.is_alone());
}

#[test]
fn a_dead_neighbour_is_not_waited_for() {
    let folder = tempfile::tempdir().unwrap();
    let store = store_in(folder.path(), directly(&[]));
    let lock = store.acquire_lock(LONG).unwrap();
    let own = store.list("lock/sftp").unwrap().remove(0);
    drop(lock);
    let mut ended = Command::new("true").spawn().unwrap();
    ended.wait().unwrap();
    let dead = own.replace(&format!("-{}-", std::process::id()), &format!("-{}-", ended.id()));
    symlink("../..", folder.path().join("lock/sftp").join(&dead)).unwrap();
    fs::write(folder.path().join("lock/sftp-present").join(&dead), "").unwrap();
    let _lock = store.acquire_lock(SHORT).unwrap();
    assert!(store.is_alone());
}
