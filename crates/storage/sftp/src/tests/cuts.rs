//! The conformance suite, with the connection cut at every request of every call.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use veilram_error::Result;
use veilram_store::{BlobStore, Lockable, LogStore, Read, StoreLock};
use veilram_testkit::Sshd;
use veilram_testkit::store::{conforms, keeps_data};

use super::rig::{LONG, directly, store_in, through_ssh};
use super::saboteur::{Fate, Saboteur};
use crate::SftpStore;
use crate::client::Dial;

/// A store whose every call is cut after `point` requests, if it makes so many.
struct Interrupted {
    store: SftpStore,
    saboteur: Arc<Saboteur>,
    point: usize,
}

impl Interrupted {
    fn armed(&self) -> &SftpStore {
        self.saboteur.cut_after(self.point);
        &self.store
    }
}

impl BlobStore for Interrupted {
    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.armed().put(name, bytes)
    }

    fn sync(&self, names: &[String]) -> Result<()> {
        self.armed().sync(names)
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        self.armed().swap(name, expected, bytes)
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        self.armed().get(name, most)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        self.armed().read(reads)
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        self.armed().size(name)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.armed().list(folder)
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.armed().delete(name)
    }
}

impl LogStore for Interrupted {
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.armed().append(name, offset, bytes)
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        self.armed().tail(name, offset, enough)
    }

    fn cut(&self, name: &str, size: u64) -> Result<()> {
        self.armed().cut(name, size)
    }
}

impl Lockable for Interrupted {
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        self.armed().acquire_lock(timeout)
    }

    fn is_alone(&self) -> bool {
        self.armed().is_alone()
    }
}

/// Runs `suite` on an empty store, and returns how many cuts that took.
fn cut_at(point: usize, fate: Fate, dial: Dial, suite: impl Fn(&Interrupted)) -> usize {
    println!("cutting after {point} requests: {fate:?}");
    let (folder, saboteur) = (tempfile::tempdir().unwrap(), Saboteur::new(fate));
    let store = store_in(folder.path(), saboteur.intercept(dial));
    suite(&Interrupted { store, saboteur: saboteur.clone(), point });
    saboteur.cuts.load(SeqCst)
}

fn under_the_lock(store: &Interrupted) {
    let lock = store.acquire_lock(LONG).unwrap();
    keeps_data(store);
    store.armed();
    drop(lock);
    assert!(store.store.list("lock/sftp").unwrap().is_empty());
    assert!(store.store.list("lock/sftp-parts").unwrap().is_empty());
}

/// The longest call is the first taking of the lock, which makes fewer requests than this.
const POINTS: usize = 32;

#[test]
fn it_conforms_wherever_a_call_is_cut() {
    for fate in [Fate::Lost, Fate::Unanswered] {
        for point in 0..POINTS {
            cut_at(point, fate, directly(&[]), |store| conforms(store));
        }
    }
}

#[test]
fn it_conforms_under_the_lock_wherever_a_call_is_cut() {
    for fate in [Fate::Lost, Fate::Unanswered] {
        let cuts = |point| cut_at(point, fate, directly(&[]), under_the_lock);
        let cuts: Vec<_> = (0..=POINTS).map(cuts).collect();
        assert!(cuts[0] > 50 && cuts[POINTS] == 0, "some request was never cut: {cuts:?}");
    }
}

#[test]
fn it_conforms_when_ssh_is_cut() {
    let sshd = Sshd::start();
    assert!(cut_at(4, Fate::Unanswered, through_ssh(&sshd), under_the_lock) > 10);
}

#[test]
fn a_long_append_is_neither_doubled_nor_lost() {
    let mut bytes = vec![0; 200_000];
    veilram_crypto::Stream::seeded(1).fill(&mut bytes);
    for point in 0..16 {
        cut_at(point, Fate::Unanswered, directly(&["-P", "copy-data"]), |store| {
            let _lock = store.acquire_lock(LONG).unwrap();
            assert!(store.append("log/0", 0, &bytes[..9]).unwrap());
            assert!(store.append("log/0", 9, &bytes[9..]).unwrap());
            assert!(store.tail("log/0", 0, u64::MAX).unwrap().unwrap() == bytes);
        });
    }
}
