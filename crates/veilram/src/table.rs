//! The public API of a table's client.

use std::path::Path;
use std::time::Duration;

use veilram_table::Client;

use crate::Result;

/// A key-value table on three servers. Unless two of them collude, none learns a key, a value, or
/// whether a request reads, writes or deletes. Threads may share it.
pub struct Table(Client);

impl Table {
    /// Reads a `client.toml`. A request is tried again until `timeout` has passed.
    pub fn connect(config: impl AsRef<Path>, timeout: Duration) -> Result<Self> {
        Client::connect(config.as_ref(), timeout).map(Self)
    }

    /// Returns the value of a key, if it has one.
    pub fn get(&self, key: &str) -> Result<Option<Vec<u8>>> {
        self.0.get(key)
    }

    /// Returns the value of each key, in few requests. The servers learn how many keys there are.
    pub fn get_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<Option<Vec<u8>>>> {
        self.0.get_many(keys)
    }

    /// Stores a value durably.
    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        self.0.put(key, value)
    }

    /// Stores values, in requests that look like those of [`Self::get_many`]. It is not atomic.
    pub fn put_many(&self, entries: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Result<()> {
        self.0.put_many(entries)
    }

    /// Removes keys, in requests that look like those of [`Self::get_many`]. Returns for each
    /// whether it was there.
    pub fn delete_many(&self, keys: &[impl AsRef<str>]) -> Result<Vec<bool>> {
        self.0.delete_many(keys)
    }

    /// Removes a key, and says whether it was there.
    pub fn delete(&self, key: &str) -> Result<bool> {
        self.0.delete(key)
    }
}
