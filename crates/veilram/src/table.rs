//! The public API of a table's client.

use std::path::Path;
use std::time::Duration;

use veilram_table::Client;
pub use veilram_table::Key as TableKey;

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

    /// Stores a value if the key is absent, atomically. Returns whether it did.
    pub fn put_if_absent(&self, key: &str, value: &[u8]) -> Result<bool> {
        self.0.compare_and_swap(key, None, Some(value))
    }

    /// Stores a value if the key has the `expected` one, atomically. Returns whether it did. `None` stands for an
    /// absent key, so it can also delete.
    pub fn compare_and_swap(
        &self,
        key: &str,
        expected: Option<&[u8]>,
        value: Option<&[u8]>,
    ) -> Result<bool> {
        self.0.compare_and_swap(key, expected, value)
    }

    /// Adds to a value that is a decimal integer, or absent, atomically, and returns the sum. If the value is no
    /// number, or the sum does not fit, it fails with `InvalidInput` and changes nothing.
    pub fn add(&self, key: &str, amount: i64) -> Result<i64> {
        self.0.add(key, amount)
    }

    /// Returns the entries of one state, in no order. It needs a token that may export.
    pub fn export(&self) -> Result<impl Iterator<Item = Result<(TableKey, Vec<u8>)>>> {
        self.0.export()
    }

    /// Returns the number of entries. Unless the token may export, that is as of the last snapshot, and is rounded
    /// up to a twentieth of the capacity.
    #[expect(clippy::len_without_is_empty, reason = "a rounded count cannot tell")]
    pub fn len(&self) -> Result<u64> {
        self.0.count()
    }

    /// Removes a key, and says whether it was there.
    pub fn delete(&self, key: &str) -> Result<bool> {
        self.0.delete(key)
    }
}
