//! One folder of a store, as a store of its own.

use std::sync::Arc;
use std::time::Duration;

use veilram_error::Result;

use crate::{BlobStore, Lockable, LogStore, Read, Store, StoreLock};

/// A folder of a store. Its lock keeps nobody out, so the caller has to be its only user.
pub struct Prefixed {
    store: Arc<dyn Store>,
    folder: String,
}

impl Prefixed {
    /// Returns the part of `store` that lies below `folder`.
    pub fn wrap(store: Arc<dyn Store>, folder: String) -> Arc<dyn Store> {
        Arc::new(Self { store, folder })
    }

    fn full(&self, name: &str) -> String {
        if name.is_empty() { self.folder.clone() } else { format!("{}/{name}", self.folder) }
    }
}

impl BlobStore for Prefixed {
    fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.store.put(&self.full(name), bytes)
    }

    fn sync(&self, names: &[String]) -> Result<()> {
        self.store.sync(&names.iter().map(|name| self.full(name)).collect::<Vec<_>>())
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        self.store.swap(&self.full(name), expected, bytes)
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        self.store.get(&self.full(name), most)
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let mut moved: Vec<_> = (reads.iter_mut())
            .map(|read| Read {
                name: self.full(&read.name),
                offset: read.offset,
                buffer: read.buffer,
            })
            .collect();
        self.store.read(&mut moved)
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        self.store.size(&self.full(name))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.store.list(&self.full(folder))
    }

    fn delete(&self, name: &str) -> Result<()> {
        self.store.delete(&self.full(name))
    }

    fn free_bytes(&self) -> Option<u64> {
        self.store.free_bytes()
    }
}

impl LogStore for Prefixed {
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.store.append(&self.full(name), offset, bytes)
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        self.store.tail(&self.full(name), offset, enough)
    }

    fn cut(&self, name: &str, size: u64) -> Result<()> {
        self.store.cut(&self.full(name), size)
    }
}

impl Lockable for Prefixed {
    fn acquire_lock(&self, _: Duration) -> Result<Box<dyn StoreLock>> {
        Ok(Box::new(()))
    }

    fn is_alone(&self) -> bool {
        true
    }
}
