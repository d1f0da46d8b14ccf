//! What an instance asks of the untrusted side.

use std::sync::Arc;
use std::time::Duration;

use veilram_crypto::Key;
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::StoreLock;

use crate::format::{Checksum, Cursor, Group, Object};
use crate::names::SessionId;

/// A reply holds at least this much of a log, unless that is the log's end.
pub const TAIL_BYTES: u64 = 2 << 20;

/// One probe: fills `buffer` from `offset` of `object`.
pub struct Fetch<'a> {
    /// The object.
    pub object: Object,
    /// Where the range starts.
    pub offset: u64,
    /// Takes exactly the range.
    pub buffer: &'a mut [u8],
}

/// What lies past a [`Cursor`].
#[derive(Debug, Default)]
pub struct LogReply {
    /// Whether the entries that were offered went in. Then there are no others to tell of.
    pub is_appended: bool,
    /// See [`TAIL_BYTES`]. `None` if the log ends before the cursor.
    pub entries: Option<Vec<u8>>,
    /// The root, if it is another. It is read after the log, so it tells whether that log was
    /// still in use.
    pub root: Option<Vec<u8>>,
}

/// Returns, for the bytes of a root, the seed of the key that its server demands a signature by.
pub type Access = Arc<dyn Fn(&[u8]) -> Result<Key> + Send + Sync>;

/// What an instance asks of the server. Whatever should be there and is not counts as tampering.
///
/// Instances either hold the store's lock one at a time, or *share* the vault and work at once. A shared server makes every
/// write durable before it answers, and shows no entry that is not.
pub trait VaultServer: Send + Sync {
    /// This instance's session, if the vault is shared.
    fn session(&self) -> Option<SessionId>;

    /// Waits until this instance may work on the vault.
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>>;

    /// Whether it is sure that no other instance has the vault open.
    fn is_alone(&self) -> bool;

    /// How many more bytes the storage can take, if it tells.
    fn free_bytes(&self) -> Option<u64> {
        None
    }

    /// Takes what lets it prove to a distant server that this instance has the master key.
    fn set_access(&self, _: Access) {}

    /// Whether a distant server would refuse those who lack the present master key.
    fn demands_proof(&self) -> bool {
        true
    }

    /// Whether it has seen a session end. A wrong answer costs time, and nothing else.
    fn has_ended(&self, session: SessionId) -> bool;

    /// The root object: the wrapped key and the manifest. `NotFound` where there is no vault.
    fn root(&self) -> Result<Vec<u8>>;

    /// Fails unless a new vault could be made here. Leaves no trace.
    fn check_vacant(&self) -> Result<()>;

    /// Replaces the root, atomically and durably, if it is still `expected` (`None`: if the
    /// place is empty). Says whether `root` is the root now.
    fn commit(&self, expected: Option<&[u8]>, root: &[u8]) -> Result<bool>;

    /// Registers queries and posts results: adds to the log, durably, if it ends at the cursor.
    fn append(&self, at: Cursor, entries: &[u8]) -> Result<LogReply>;

    /// Reads on from the cursor. If there is nothing new, it may first wait for up to `wait`.
    fn follow(&self, at: Cursor, wait: Duration) -> Result<LogReply>;

    /// Drops the torn end of a log, from the cursor on, if that still has this checksum.
    fn cut(&self, at: Cursor, torn: Checksum) -> Result<()>;

    /// Fetches a batch of slots, filter pages or headers.
    fn probe(&self, fetches: &mut [Fetch<'_>]) -> Result<()>;

    /// Whether [`probe_sums`](VaultServer::probe_sums) moves less than a plain probe.
    fn prefers_sums(&self) -> bool {
        false
    }

    /// Whether a request costs so much that a merge had better read the slots that it could skip.
    fn prefers_whole_objects(&self) -> bool {
        false
    }

    /// Fills `sums` with the XOR of each query's slots. `slots` has the object and the offset of each,
    /// query by query, and `counts` says how many each query has.
    fn probe_sums(&self, slots: &[(Object, u64)], counts: &[u8], sums: &mut [u8]) -> Result<()> {
        let slot_size = sums.len() / counts.len();
        let at_once = (TAIL_BYTES as usize).div_ceil(slot_size);
        let mut buffer = vec![0; at_once.min(slots.len()) * slot_size];
        let mut queries = (counts.iter().enumerate())
            .flat_map(|(query, &count)| std::iter::repeat_n(query, count.into()));
        sums.fill(0);
        for slots in slots.chunks(at_once) {
            let mut fetches: Vec<_> = (slots.iter().zip(buffer.chunks_exact_mut(slot_size)))
                .map(|(&(object, offset), buffer)| Fetch { object, offset, buffer })
                .collect();
            self.probe(&mut fetches)?;
            for (fetch, query) in fetches.into_iter().zip(&mut queries) {
                xor(&mut sums[query * slot_size..], fetch.buffer);
            }
        }
        Ok(())
    }

    /// Reads a long range of one object.
    fn stream(&self, object: Object, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.probe(&mut [Fetch { object, offset, buffer }])
    }

    /// Stores a whole object.
    fn write(&self, object: Object, bytes: &[u8]) -> Result<()>;

    /// Makes objects durable.
    fn persist(&self, objects: &[Object]) -> Result<()>;

    /// The size of an object other than a log.
    fn size(&self, object: Object) -> Result<u64>;

    /// All runs, cells and logs that are stored.
    fn groups(&self) -> Result<Vec<Group>>;

    /// Deletes a group.
    fn remove(&self, group: Group) -> Result<()>;
}

/// Fails unless an object has this size.
pub(crate) fn check_size(server: &dyn VaultServer, object: Object, expected: u64) -> Result<()> {
    match server.size(object)? {
        size if size == expected => Ok(()),
        size => Err(Error::tampered(format!(
            "the vault's storage was altered: {object} has {size} bytes in place of {expected}"
        ))),
    }
}

pub(crate) fn xor(sum: &mut [u8], bytes: &[u8]) {
    sum.iter_mut().zip(bytes).for_each(|(sum, byte)| *sum ^= byte);
}

/// Returns `None` for what is damaged or unreadable. Storage that does not answer, or that refuses
/// this instance, is no damage.
pub(crate) fn unless_damaged<T>(read: Result<T>) -> Result<Option<T>> {
    match read {
        Err(error) if matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Unauthorized) => {
            Err(error)
        }
        read => Ok(read.ok()),
    }
}
