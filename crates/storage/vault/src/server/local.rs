//! The server, run inside the instance's process over a store.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use veilram_crypto::{Entropy, checksum};
use veilram_error::{Error, ErrorKind, Result};
use veilram_store::{Read, Store, StoreLock};

use super::backoff::AppendBackoff;
use super::interface::{Fetch, LogReply, TAIL_BYTES, VaultServer};
use crate::clock::Clock;
use crate::format::{Checksum, Cursor, FOLDERS, Group, Object, ROOT};
use crate::names::SessionId;

/// More than any append leaves torn.
const MAX_TORN_SIZE: u64 = 2 << 30;
const MAX_ROOT_SIZE: u64 = 1 << 20;
/// What may lie in a place that still counts as empty.
const LITTER: [&str; 3] = ["root.new", "lost+found", ".DS_Store"];

/// A [`VaultServer`] over a [`Store`].
pub struct LocalServer {
    store: Arc<dyn Store>,
    clock: Clock,
    /// This is set for a store that has no lock, such as a bucket.
    sharing: Option<(SessionId, Mutex<AppendBackoff>)>,
}

impl LocalServer {
    /// Serves the vault in `store`.
    pub fn over(store: Arc<dyn Store>) -> Result<Arc<dyn VaultServer>> {
        Ok(Arc::new(Self::new(store, Clock::System)?))
    }

    pub(super) fn new(store: Arc<dyn Store>, clock: Clock) -> Result<Self> {
        let entropy = store.is_shared().then(Entropy::from_os).transpose()?;
        let session = entropy.map(|entropy| SessionId(u64::from_le_bytes(entropy.bytes())));
        let sharing = session.map(|id| (id, Mutex::new(AppendBackoff::new(id, clock.clone()))));
        Ok(Self { store, clock, sharing })
    }

    fn other_root(&self, at: Cursor) -> Result<Option<Vec<u8>>> {
        let Some(known) = at.root else { return Ok(None) };
        let root = self.store.get(ROOT, MAX_ROOT_SIZE)?.ok_or_else(|| missing(ROOT))?;
        Ok((checksum(&root) != known).then_some(root))
    }
}

fn must_exist(error: Error) -> Error {
    match error.kind() {
        ErrorKind::NotFound => {
            Error::tampered(format!("the vault's storage was altered: {error}")).with_source(error)
        }
        _ => error,
    }
}

fn missing(name: impl std::fmt::Display) -> Error {
    must_exist(Error::not_found(format!("{name} is missing")))
}

impl VaultServer for LocalServer {
    fn session(&self) -> Option<SessionId> {
        self.sharing.as_ref().map(|(session, _)| *session)
    }

    fn has_ended(&self, _: SessionId) -> bool {
        false
    }

    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        self.store.acquire_lock(timeout)
    }

    fn is_alone(&self) -> bool {
        self.store.is_alone()
    }

    fn free_bytes(&self) -> Option<u64> {
        self.store.free_bytes()
    }

    fn root(&self) -> Result<Vec<u8>> {
        match self.store.get(ROOT, MAX_ROOT_SIZE)? {
            Some(root) => Ok(root),
            None if self.groups()?.is_empty() => Err(Error::not_found("there is no vault there")),
            // It may have been created between the two looks.
            None => self.store.get(ROOT, MAX_ROOT_SIZE)?.ok_or_else(|| missing(ROOT)),
        }
    }

    fn check_vacant(&self) -> Result<()> {
        let entries = self.store.list("")?;
        if entries.iter().any(|entry| entry == ROOT) {
            return Err(Error::new(ErrorKind::AlreadyExists, "there is a vault there already"));
        }
        match entries.iter().find(|entry| !LITTER.contains(&entry.as_str())) {
            Some(entry) => Err(Error::invalid(format!(
                "a new vault needs an empty folder or prefix, and this one holds {entry:?}"
            ))),
            None => Ok(()),
        }
    }

    fn commit(&self, expected: Option<&[u8]>, root: &[u8]) -> Result<bool> {
        if root.len() as u64 > MAX_ROOT_SIZE {
            return Err(Error::other("the vault's root would be too large to read again"));
        }
        // This may be the second try of a request whose answer was lost.
        let is_there = || Ok(self.store.get(ROOT, MAX_ROOT_SIZE)?.as_deref() == Some(root));
        if expected.is_none()
            && let Err(error) = self.check_vacant()
        {
            return if is_there()? { Ok(true) } else { Err(error) };
        }
        if self.store.swap(ROOT, expected, root)? { Ok(true) } else { is_there() }
    }

    fn append(&self, at: Cursor, entries: &[u8]) -> Result<LogReply> {
        let name = [at.log.to_string()];
        let attempt = || self.store.append(&name[0], at.offset, entries);
        let is_appended = match &self.sharing {
            Some((_, backoff)) => backoff.lock().append(&*self.store, attempt),
            None => attempt(),
        };
        if !is_appended.map_err(must_exist)? {
            return self.follow(at, Duration::ZERO);
        }
        self.store.sync(&name).map_err(must_exist).inspect_err(|_| {
            // The system may have dropped these bytes and yet go on showing them, and a later sync
            // would not miss them. Nothing was probed or acknowledged for them, so cut them off.
            let _ = self.store.cut(&name[0], at.offset);
        })?;
        Ok(LogReply { is_appended: true, entries: Some(Vec::new()), root: self.other_root(at)? })
    }

    fn follow(&self, at: Cursor, wait: Duration) -> Result<LogReply> {
        // A store cannot announce a new entry, so this polls.
        self.clock.sleep(wait / 4);
        let entries = self.store.tail(&at.log.to_string(), at.offset, TAIL_BYTES)?;
        Ok(LogReply { is_appended: false, entries, root: self.other_root(at)? })
    }

    fn cut(&self, at: Cursor, torn: Checksum) -> Result<()> {
        let name = [at.log.to_string()];
        let end = self.store.tail(&name[0], at.offset, MAX_TORN_SIZE)?;
        if end.is_some_and(|bytes| checksum(&bytes) == torn) {
            self.store.cut(&name[0], at.offset).map_err(must_exist)?;
            self.store.sync(&name).map_err(must_exist)?;
        }
        Ok(())
    }

    fn probe(&self, fetches: &mut [Fetch<'_>]) -> Result<()> {
        let mut reads: Vec<_> = (fetches.iter_mut())
            .map(|at| Read { name: at.object.to_string(), offset: at.offset, buffer: at.buffer })
            .collect();
        self.store.read(&mut reads).map_err(must_exist)
    }

    fn prefers_whole_objects(&self) -> bool {
        self.store.is_shared()
    }

    fn write(&self, object: Object, bytes: &[u8]) -> Result<()> {
        self.store.put(&object.to_string(), bytes)
    }

    fn persist(&self, objects: &[Object]) -> Result<()> {
        self.store
            .sync(&objects.iter().map(Object::to_string).collect::<Vec<_>>())
            .map_err(must_exist)
    }

    fn size(&self, object: Object) -> Result<u64> {
        self.store.size(&object.to_string())?.ok_or_else(|| missing(object))
    }

    fn groups(&self) -> Result<Vec<Group>> {
        let mut groups = Vec::new();
        for folder in FOLDERS {
            groups.extend(
                self.store.list(folder)?.iter().filter_map(|entry| Group::parse(folder, entry)),
            );
        }
        groups.sort();
        Ok(groups)
    }

    fn remove(&self, group: Group) -> Result<()> {
        self.store.delete(&group.to_string())
    }
}
