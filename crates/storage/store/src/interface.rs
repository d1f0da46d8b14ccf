//! What a store has to do, and what it promises about durability.

use std::time::Duration;

use veilram_error::Result;

/// One ranged read, which fills `buffer` from `offset` of the object `name`.
pub struct Read<'a> {
    /// The object's name.
    pub name: String,
    /// Where the range starts.
    pub offset: u64,
    /// Receives the range, and so gives its length.
    pub buffer: &'a mut [u8],
}

/// Named objects. A name is a relative path with `/` between its parts.
///
/// # Durability
///
/// Whatever [`sync`](Self::sync) or [`swap`](Self::swap) has returned for survives a power cut. Of
/// anything else, a power cut may lose the object, cut its unsynced part short, or leave zeros in
/// any 512-byte sector of that part. An object, unlike a log, may also show what a deleted one held. A deleted object may come back.
pub trait BlobStore: Send + Sync {
    /// Whether any number of machines may work on the store at once. If so, its lock keeps nobody
    /// out, and every write is atomic, and durable when it returns.
    fn is_shared(&self) -> bool;

    /// Writes a whole object, replacing any leftover of that name. Writing the same bytes again
    /// disturbs neither a reader nor what is durable.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<()>;

    /// Makes these objects or logs durable, whoever wrote them.
    fn sync(&self, names: &[String]) -> Result<()>;

    /// Replaces a small object if it still holds `expected`, and says whether it did. `None`
    /// expects that there is no such object. The swap is atomic and durable, provided that the
    /// caller holds the store's lock.
    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool>;

    /// Returns up to `most` bytes of an object, if there is one. It never sees half a swap.
    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>>;

    /// Performs all the reads. A missing object or range is `NotFound`.
    fn read(&self, reads: &mut [Read<'_>]) -> Result<()>;

    /// Returns the size of an object, if there is one.
    fn size(&self, name: &str) -> Result<Option<u64>>;

    /// Returns the last part of the name of each object, log and folder directly inside `folder`.
    /// The top folder is `""`.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Deletes an object, a log, or a folder with all that is in it. It does not have to exist.
    fn delete(&self, name: &str) -> Result<()>;

    /// Returns how many more bytes the store can take, if it knows.
    fn free_bytes(&self) -> Option<u64> {
        None
    }
}

/// Logs, which grow at their end. They share their names and their durability with the objects of
/// the [`BlobStore`], which also syncs, lists and deletes them.
pub trait LogStore: Send + Sync {
    /// Adds to a log if it ends at `offset`, and says whether it did. `offset` is zero, or where
    /// an earlier append ended.
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool>;

    /// Returns a log from `offset` on: all of it, or at least `enough` bytes. This is the only way
    /// to read a log. A missing log is empty, and `None` means that it ends before `offset`.
    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>>;

    /// Drops the end of a log, from `size` on, where an append was left half done.
    fn cut(&self, name: &str, size: u64) -> Result<()>;
}

/// The lock that lets one process at a time work on a store.
pub trait Lockable: Send + Sync {
    /// Waits for the lock, and gives up once its holder has been silent for `timeout`. The lock is
    /// released when it is dropped or its process dies.
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>>;

    /// Whether nobody else has the store open. The caller holds the lock.
    fn is_alone(&self) -> bool;
}

/// All that a vault needs of its storage.
pub trait Store: BlobStore + LogStore + Lockable {}

impl<T: BlobStore + LogStore + Lockable> Store for T {}

/// The exclusive right to work on a store.
pub trait StoreLock: Send + Sync {
    /// Whether somebody waits for the lock. Asking shows them that the holder is alive.
    fn is_wanted(&self) -> bool;
}

/// The lock of a shared store, which keeps nobody out.
impl StoreLock for () {
    fn is_wanted(&self) -> bool {
        false
    }
}
