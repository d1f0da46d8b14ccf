//! Watching what a store is asked to do.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_error::Result;

use crate::{BlobStore, Lockable, LogStore, Read, Store, StoreLock};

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
    /// The name of the object or the log.
    pub name: String,
    /// Where the range starts.
    pub offset: u64,
    /// The length of the range.
    pub length: u64,
}

/// An observer is told of each request before the store gets it. Of a get, a tail or a deletion it
/// is told afterwards, when the outcome is known.
pub trait Observer: Send + Sync {
    /// Takes note of one request.
    fn observe(&self, operation: Operation, name: &str, offset: u64, length: u64);
}

/// Keeps every request.
#[derive(Default)]
pub struct Recorder(Mutex<Vec<Event>>);

impl Recorder {
    /// Returns the requests since the last call.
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

impl BlobStore for Observed {
    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.observer.observe(Operation::Write, name, 0, bytes.len() as u64);
        self.store.put(name, bytes)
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

    fn free_bytes(&self) -> Option<u64> {
        self.store.free_bytes()
    }
}

impl LogStore for Observed {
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
}

impl Lockable for Observed {
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        self.store.acquire_lock(timeout)
    }

    fn is_alone(&self) -> bool {
        self.store.is_alone()
    }
}
