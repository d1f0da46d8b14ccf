//! The suite that every store passes.

use std::time::Duration;

use veilram_error::{ErrorKind, Result};
use veilram_store::{Read, Store};

const LONG: Duration = Duration::from_secs(60);

/// Reads one range of an object.
pub fn read(store: &dyn Store, name: &str, offset: u64, length: usize) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    store.read(&mut [Read { name: name.into(), offset, buffer: &mut bytes }])?;
    Ok(bytes)
}

fn objects(store: &dyn Store) {
    store.put("a/b/one", b"leftover that is longer").unwrap();
    assert_eq!(read(store, "a/b/one", 0, 4).unwrap(), b"left");
    store.put("a/b/one", b"0123456789").unwrap();
    store.put("a/bc", b"").unwrap();
    store.sync(&["a/b/one".into(), "a/bc".into()]).unwrap();
    assert_eq!(read(store, "a/b/one", 3, 7).unwrap(), b"3456789");
    assert_eq!(read(store, "a/b/one", 3, 8).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(read(store, "a/b/one", 20, 1).unwrap_err().kind(), ErrorKind::NotFound);
    let mut parts = [[0; 2]; 2];
    let mut batch = |offsets: [u64; 2]| {
        let reads = offsets.into_iter().zip(&mut parts);
        store.read(
            &mut reads
                .map(|(offset, buffer)| Read { name: "a/b/one".into(), offset, buffer })
                .collect::<Vec<_>>(),
        )
    };
    assert_eq!(batch([0, 9]).unwrap_err().kind(), ErrorKind::NotFound);
    batch([8, 1]).unwrap();
    assert_eq!(parts, [*b"89", *b"12"]);
    assert_eq!(store.size("a/b/one").unwrap(), Some(10));
    assert_eq!(store.size("a/b").unwrap(), None);
    assert_eq!(store.list("").unwrap(), ["a"]);
    assert_eq!(store.list("a").unwrap(), ["b", "bc"]);
    assert!(store.list("nowhere").unwrap().is_empty());

    store.delete("a/b").unwrap();
    store.delete("a/b").unwrap();
    assert_eq!(store.list("a").unwrap(), ["bc"]);
    assert_eq!(read(store, "a/b/one", 0, 1).unwrap_err().kind(), ErrorKind::NotFound);
    assert!(store.is_shared() || store.sync(&["a/b/one".into()]).is_err());
}

fn logs(store: &dyn Store) {
    let tail = |offset| store.tail("log/0", offset, 99).unwrap().unwrap();
    assert_eq!(tail(0), b"");
    assert!(store.append("log/0", 0, b"abc").unwrap());
    assert!(!store.append("log/0", 0, b"late").unwrap());
    for (offset, letter) in (3..).zip(b"defgh") {
        assert!(store.append("log/0", offset, &[*letter]).unwrap());
    }
    assert!(!store.append("log/0", 3, b"late").unwrap());
    if !store.is_shared() {
        assert!(store.append("log/0", 8, b"torn").unwrap());
        store.cut("log/0", 8).unwrap();
        assert!(!store.append("log/0", 9, b"gap").unwrap());
        assert_eq!(store.tail("log/0", 9, 99).unwrap(), None);
    }
    assert_eq!([tail(0), tail(3), tail(8)], [&b"abcdefgh"[..], b"defgh", b""]);
    // A machine that has a copy of a log reads on from within an append.
    assert_eq!([tail(1), tail(2)], [&b"bcdefgh"[..], b"cdefgh"]);
    assert!(store.append("log/0", 8, b"ijk").unwrap());
    assert_eq!(tail(9), b"jk");
    assert_eq!(store.tail("log/0", 12, 99).unwrap(), None);
    assert!(store.tail("log/0", 0, 4).unwrap().unwrap().starts_with(b"abcd"));
    assert_eq!(store.list("log").unwrap(), ["0"]);
    store.delete("log/0").unwrap();
    assert!(store.list("log").unwrap().is_empty());
    assert!(store.tail("log/0", 3, 99).unwrap().unwrap_or_default().is_empty());
}

fn swaps(store: &dyn Store) {
    assert!(!store.swap("root", Some(b"x"), b"1").unwrap());
    assert!(store.swap("root", None, b"1").unwrap());
    assert_eq!(read(store, "root", 0, 1).unwrap(), b"1");
    assert!(!store.swap("root", None, b"2").unwrap());
    assert!(!store.swap("root", Some(b"0"), b"2").unwrap());
    assert!(store.swap("root", Some(b"1"), b"3").unwrap());
    assert_eq!(store.get("root", 9).unwrap().unwrap(), b"3");
    assert!(store.swap("root", Some(b"3"), b"456").unwrap());
    assert_eq!(store.get("root", 2).unwrap().unwrap(), b"45");
    assert_eq!(store.get("nowhere", 9).unwrap(), None);
}

fn locks(store: &dyn Store) {
    let lock = store.acquire_lock(LONG).unwrap();
    assert!(!lock.is_wanted() && store.is_alone());
    let refused = store.acquire_lock(Duration::from_millis(10)).err().unwrap();
    assert_eq!(refused.kind(), ErrorKind::Unreachable);
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| store.acquire_lock(LONG).is_ok());
        while !lock.is_wanted() {
            std::thread::yield_now();
        }
        drop(lock);
        assert!(waiter.join().unwrap());
    });
}

/// Panics unless an empty store keeps the trait's contract.
pub fn conforms(store: &dyn Store) {
    if !store.is_shared() {
        locks(store);
    }
    keeps_data(store);
}

/// The part of [`conforms`] that does not take the lock, and so can run while that is held.
pub fn keeps_data(store: &dyn Store) {
    objects(store);
    logs(store);
    swaps(store);
}
