//! Untrusted storage behind one trait. Internal: depend on `veilram` instead.

mod folder;
mod memory;
mod observe;

use std::time::Duration;

pub use folder::FolderStore;
pub use memory::{Fault, MemoryStore};
pub use observe::{Event, Meter, Observed, Observer, Operation, Recorder, Traffic};
use veilram_error::Result;

/// One ranged read: fills `buffer` from `offset` of the object `name`.
pub struct Read<'a> {
    /// The object.
    pub name: String,
    /// Where the range starts.
    pub offset: u64,
    /// Takes exactly the range.
    pub buffer: &'a mut [u8],
}

/// Named objects. A name is a relative path with `/` between its parts.
///
/// # Durability
///
/// Whatever [`sync`](Store::sync) or [`swap`](Store::swap) has returned for survives a power
/// cut. Of anything else, a power cut may lose the object, cut its unsynced part short, or leave
/// zeros in any 512-byte sector of that part. A deleted object may come back.
pub trait Store: Send + Sync {
    /// Whether any number of machines may work on it at once. Then there are no turns, and every
    /// write is atomic, and durable when it returns.
    fn is_shared(&self) -> bool;

    /// Writes a whole object, replacing any leftover of that name. Writing the same bytes again
    /// disturbs neither a reader nor what is durable.
    fn put(&self, name: &str, bytes: &[u8]) -> Result<()>;

    /// Adds to a log if it ends at `offset`, and says whether it did. `offset` is zero, or where
    /// an earlier append ended. Only [`tail`](Store::tail) reads a log.
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool>;

    /// A log from `offset` on: all of it, or `enough` bytes or more. A missing log is empty.
    /// `None` if it is known to end before `offset`.
    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>>;

    /// Drops the end of a log, from `size` on, where an append was left half done.
    fn cut(&self, name: &str, size: u64) -> Result<()>;

    /// Makes these objects durable, whoever wrote them.
    fn sync(&self, names: &[String]) -> Result<()>;

    /// Replaces a small object if it still holds `expected` (`None`: if there is none), and says
    /// whether it did. Atomic and durable. The caller holds the turn.
    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool>;

    /// Up to `most` bytes of an object, if there is one. Sees a swap wholly or not at all.
    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>>;

    /// Performs all the reads. A missing object or range is `NotFound`.
    fn read(&self, reads: &mut [Read<'_>]) -> Result<()>;

    /// The size of an object, if there is one.
    fn size(&self, name: &str) -> Result<Option<u64>>;

    /// The objects and folders directly inside `folder` (`""`: the top), by their last part.
    fn list(&self, folder: &str) -> Result<Vec<String>>;

    /// Deletes an object, or a folder with all that is in it. Neither has to exist.
    fn delete(&self, name: &str) -> Result<()>;

    /// Waits to be the only one who works on the store. Gives up once the holder of the turn has
    /// been silent for `timeout`. A turn ends when it is dropped or its process dies.
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>>;

    /// Whether nobody else has the store open. The caller holds the turn.
    fn is_alone(&self) -> bool;

    /// How many more bytes it can take, if it knows.
    fn free_bytes(&self) -> Option<u64> {
        None
    }
}

/// The exclusive right to work on a store.
pub trait StoreLock: Send + Sync {
    /// Whether somebody waits for the turn. Asking shows them that the holder is alive.
    fn is_wanted(&self) -> bool;
}

/// The turn at what is shared, which keeps nobody out.
impl StoreLock for () {
    fn is_wanted(&self) -> bool {
        false
    }
}
