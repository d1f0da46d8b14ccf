//! Watching what a store is asked to do: metering and recording.

use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use veilram_error::Result;

use crate::{Read, Store, StoreLock};

/// The kinds of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// A ranged read.
    Read,
    /// A put, an append or a swap.
    Write,
    /// A sync of one object.
    Sync,
    /// A listing, or a question about a size.
    Inspect,
    /// A deletion.
    Delete,
}

/// One request as the storage sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What was asked.
    pub operation: Operation,
    /// Of which object.
    pub name: String,
    /// From where.
    pub offset: u64,
    /// How many bytes.
    pub length: u64,
}

/// Told of each request before the store gets it, but of a get, a tail or a deletion once it is done.
pub trait Observer: Send + Sync {
    /// Takes note of one request.
    fn observe(&self, operation: Operation, name: &str, offset: u64, length: u64);
}

/// An amount of data moved to and from storage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// Bytes from the storage.
    pub read_bytes: u64,
    /// Bytes to the storage.
    pub written_bytes: u64,
    /// Reads and writes, each of one range of one object.
    pub requests: u64,
}

impl Traffic {
    /// Reads of `bytes` in all.
    pub fn reads(requests: u64, bytes: u64) -> Self {
        Self { read_bytes: bytes, written_bytes: 0, requests }
    }

    /// Writes of `bytes` in all.
    pub fn writes(requests: u64, bytes: u64) -> Self {
        Self { read_bytes: 0, written_bytes: bytes, requests }
    }

    /// Both directions together.
    pub fn bytes(&self) -> u64 {
        self.read_bytes + self.written_bytes
    }

    /// This traffic, `count` times over.
    pub fn times(self, count: u64) -> Self {
        Self {
            read_bytes: self.read_bytes * count,
            written_bytes: self.written_bytes * count,
            requests: self.requests * count,
        }
    }
}

impl Add for Traffic {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            read_bytes: self.read_bytes + other.read_bytes,
            written_bytes: self.written_bytes + other.written_bytes,
            requests: self.requests + other.requests,
        }
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Traffic {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), Add::add)
    }
}

/// Adds up the traffic.
#[derive(Default)]
pub struct Meter {
    read_bytes: AtomicU64,
    written_bytes: AtomicU64,
    requests: AtomicU64,
}

impl Meter {
    /// Counts some more.
    pub fn add(&self, traffic: Traffic) {
        self.read_bytes.fetch_add(traffic.read_bytes, Relaxed);
        self.written_bytes.fetch_add(traffic.written_bytes, Relaxed);
        self.requests.fetch_add(traffic.requests, Relaxed);
    }

    /// The traffic so far.
    pub fn traffic(&self) -> Traffic {
        Traffic {
            read_bytes: self.read_bytes.load(Relaxed),
            written_bytes: self.written_bytes.load(Relaxed),
            requests: self.requests.load(Relaxed),
        }
    }
}

impl Observer for Meter {
    fn observe(&self, operation: Operation, _: &str, _: u64, length: u64) {
        match operation {
            Operation::Read => self.add(Traffic::reads(1, length)),
            Operation::Write => self.add(Traffic::writes(1, length)),
            _ => {}
        }
    }
}

/// Keeps every request.
#[derive(Default)]
pub struct Recorder(Mutex<Vec<Event>>);

impl Recorder {
    /// The requests since the last call.
    pub fn take(&self) -> Vec<Event> {
        std::mem::take(&mut self.0.lock())
    }
}

impl Observer for Recorder {
    fn observe(&self, operation: Operation, name: &str, offset: u64, length: u64) {
        self.0.lock().push(Event { operation, name: name.to_owned(), offset, length });
    }
}

/// A store with an observer in front.
pub struct Observed {
    store: Arc<dyn Store>,
    observer: Arc<dyn Observer>,
}

impl Observed {
    /// Wraps `store`.
    pub fn wrap(store: Arc<dyn Store>, observer: Arc<dyn Observer>) -> Arc<dyn Store> {
        Arc::new(Self { store, observer })
    }
}

impl Store for Observed {
    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.observer.observe(Operation::Write, name, 0, bytes.len() as u64);
        self.store.put(name, bytes)
    }

    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.observer.observe(Operation::Write, name, offset, bytes.len() as u64);
        self.store.append(name, offset, bytes)
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        let bytes = self.store.tail(name, offset, enough)?;
        let length = bytes.as_ref().map_or(0, Vec::len) as u64;
        self.observer.observe(Operation::Read, name, offset, length);
        Ok(bytes)
    }

    fn cut(&self, name: &str, size: u64) -> Result<()> {
        self.observer.observe(Operation::Write, name, size, 0);
        self.store.cut(name, size)
    }

    fn sync(&self, names: &[String]) -> Result<()> {
        names.iter().for_each(|name| self.observer.observe(Operation::Sync, name, 0, 0));
        self.store.sync(names)
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        self.observer.observe(Operation::Write, name, 0, bytes.len() as u64);
        self.store.swap(name, expected, bytes)
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        let bytes = self.store.get(name, most)?;
        self.observer.observe(Operation::Read, name, 0, bytes.as_ref().map_or(0, Vec::len) as u64);
        Ok(bytes)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        for Read { name, offset, buffer } in reads.iter() {
            self.observer.observe(Operation::Read, name, *offset, buffer.len() as u64);
        }

        self.store.read(reads)
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        self.observer.observe(Operation::Inspect, name, 0, 0);
        self.store.size(name)
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.observer.observe(Operation::Inspect, folder, 0, 0);
        self.store.list(folder)
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.store.delete(name).inspect(|()| self.observer.observe(Operation::Delete, name, 0, 0))
    }

    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        self.store.acquire_lock(timeout)
    }

    fn free_bytes(&self) -> Option<u64> {
        self.store.free_bytes()
    }

    fn is_alone(&self) -> bool {
        self.store.is_alone()
    }
}
