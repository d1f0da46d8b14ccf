//! The local stores against the common suite, and what is particular to each.

use std::sync::Arc;
use std::time::Duration;

use veilram_crypto::Stream;
use veilram_store::{BlobStore, FolderStore, Lockable, LogStore, MemoryStore, Meter, Observed};
use veilram_testkit::store::{conforms, read};

const LONG: Duration = Duration::from_secs(60);

#[test]
fn folder_conforms() {
    let folder = tempfile::tempdir().unwrap();
    conforms(&FolderStore::create(folder.path().join("new/store")).unwrap());
}

#[test]
fn memory_conforms() {
    conforms(&MemoryStore::default());
}

#[test]
fn observed_conforms_and_counts() {
    let meter = Arc::new(Meter::default());
    let store = Observed::wrap(Arc::new(MemoryStore::default()), meter.clone());
    store.put("x", b"12345").unwrap();
    read(&*store, "x", 1, 2).unwrap();
    store.delete("x").unwrap();
    let traffic = meter.traffic();
    assert_eq!((traffic.written_bytes, traffic.read_bytes, traffic.requests), (5, 2, 2));
    conforms(&*store);
}

#[test]
fn a_folder_knows_who_else_has_it_open() {
    let folder = tempfile::tempdir().unwrap();
    let first = FolderStore::new(folder.path());
    let second = FolderStore::new(folder.path());
    drop(first.acquire_lock(LONG).unwrap());
    let lock = second.acquire_lock(LONG).unwrap();
    assert!(!second.is_alone());
    drop(lock);
    let _lock = first.acquire_lock(LONG).unwrap();
    assert!(!first.is_alone());
    drop(second);
    assert!(first.is_alone());
}

#[test]
fn a_power_cut_loses_only_what_is_unsynced() {
    let mut losses = 0;
    for seed in 0..20 {
        let store = MemoryStore::default();
        store.append("log", 0, &[1; 700]).unwrap();
        store.sync(&["log".into()]).unwrap();
        store.append("log", 700, &[2; 2000]).unwrap();
        store.cut_power(&mut Stream::seeded(seed));
        assert_eq!(read(&store, "log", 0, 700).unwrap(), [1; 700]);
        losses += usize::from(read(&store, "log", 700, 2000).ok() != Some(vec![2; 2000]));
    }
    assert!(losses >= 5);
}

#[test]
fn a_folder_shows_nobody_the_zeros_ahead_of_a_log() {
    let folder = tempfile::tempdir().unwrap();
    let store = FolderStore::new(folder.path());
    let file = folder.path().join("log");
    let lock = store.acquire_lock(LONG).unwrap();
    (0..100).for_each(|offset| assert!(store.append("log", offset, b"x").unwrap()));
    assert!(file.metadata().unwrap().len() > 100);
    assert_eq!(store.tail("log", 0, 999).unwrap().unwrap(), [b'x'; 100]);
    drop(lock);
    assert_eq!(std::fs::read(file).unwrap(), [b'x'; 100]);
}
