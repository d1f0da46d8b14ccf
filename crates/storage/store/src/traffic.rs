//! Counting the bytes and requests that go to storage and come from it.

use std::iter::Sum;
use std::ops::{Add, AddAssign};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::observe::{Observer, Operation};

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
    /// Returns the traffic of so many reads, which have `bytes` in all.
    pub fn reads(requests: u64, bytes: u64) -> Self {
        Self { read_bytes: bytes, written_bytes: 0, requests }
    }

    /// Returns the traffic of so many writes, which have `bytes` in all.
    pub fn writes(requests: u64, bytes: u64) -> Self {
        Self { read_bytes: 0, written_bytes: bytes, requests }
    }

    /// Returns the bytes of both directions together.
    pub fn bytes(&self) -> u64 {
        self.read_bytes + self.written_bytes
    }

    /// Returns this traffic, `count` times over.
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
    /// Adds to the count.
    pub fn add(&self, traffic: Traffic) {
        self.read_bytes.fetch_add(traffic.read_bytes, Relaxed);
        self.written_bytes.fetch_add(traffic.written_bytes, Relaxed);
        self.requests.fetch_add(traffic.requests, Relaxed);
    }

    /// Returns the traffic so far.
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
