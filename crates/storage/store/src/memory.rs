//! A store in memory that can fail and lose power as the durability contract allows.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use veilram_crypto::Stream;
use veilram_error::{Error, ErrorKind, Result};

use crate::{BlobStore, Lockable, LogStore, Read, StoreLock};

const SECTOR: usize = 512;

/// What an injected fault looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The process dies: the operation is half done, and no later one happens.
    Kill,
    /// The disk fills up: the next write is half done, and later ones fail. The rest works.
    DiskFull,
}

/// A [`Store`](crate::Store) for tests and the audit.
#[derive(Default)]
pub struct MemoryStore {
    disk: Mutex<Disk>,
    lock: Arc<LockState>,
}

#[derive(Default)]
struct Disk {
    objects: BTreeMap<String, Object>,
    /// These objects were deleted, but a power cut may bring them back.
    deleted: BTreeMap<String, Object>,
    /// The fault, and how many operations still succeed before it.
    fault: Option<(Fault, i64)>,
}

#[derive(Clone, Default)]
struct Object {
    bytes: Vec<u8>,
    /// How many of the bytes are durable. `None` means that not even the name is.
    durable: Option<usize>,
}

#[derive(Default)]
struct LockState {
    taken: AtomicBool,
    waiting: AtomicUsize,
}

impl MemoryStore {
    /// Lets so many more operations succeed, and then fails.
    pub fn fail_after(&self, operations: u32, fault: Fault) {
        self.disk.lock().fault = Some((fault, operations.into()));
    }

    /// Ends the injected fault.
    pub fn repair(&self) {
        self.disk.lock().fault = None;
    }

    /// Moves the objects to a new store, as a process finds them that starts after this one's was
    /// killed. Every later operation on this store fails.
    pub fn reopen(&self) -> Self {
        let killed = Disk { fault: Some((Fault::Kill, -1)), ..Disk::default() };
        let disk = std::mem::replace(&mut *self.disk.lock(), killed);
        Self { disk: Mutex::new(Disk { fault: None, ..disk }), lock: Arc::default() }
    }

    /// Loses a random part of all that is not durable.
    pub fn cut_power(&self, random: &mut Stream) {
        let mut disk = self.disk.lock();
        for (name, object) in std::mem::take(&mut disk.deleted) {
            if random.below(4) == 0 {
                disk.objects.entry(name).or_insert(object);
            }
        }
        disk.objects.retain(|_, object| object.lose_unsynced(random));
    }

    /// Returns a copy of every object.
    pub fn snapshot(&self) -> BTreeMap<String, Vec<u8>> {
        let disk = self.disk.lock();
        disk.objects.iter().map(|(name, object)| (name.clone(), object.bytes.clone())).collect()
    }

    /// Makes the store hold exactly these objects, durably.
    pub fn restore(&self, objects: BTreeMap<String, Vec<u8>>) {
        let objects = objects.into_iter().map(|(name, bytes)| (name, Object::synced(bytes)));
        *self.disk.lock() = Disk { objects: objects.collect(), ..Disk::default() };
    }
}

impl Object {
    fn synced(bytes: Vec<u8>) -> Self {
        Self { durable: Some(bytes.len()), bytes }
    }

    /// Loses what a power cut may lose of this object, and returns whether it is still there.
    fn lose_unsynced(&mut self, random: &mut Stream) -> bool {
        if self.durable.is_none() && random.below(3) == 0 {
            return false;
        }
        let safe = self.durable.unwrap_or(0);
        let at_risk = (self.bytes.len() - safe) as u32;
        match random.below(4) {
            0 => self.bytes.truncate(safe),
            1 => self.bytes.truncate(safe + random.below(at_risk + 1) as usize),
            2 => {
                for sector in (safe / SECTOR * SECTOR..self.bytes.len()).step_by(SECTOR) {
                    let end = (sector + SECTOR).min(self.bytes.len());
                    if random.below(3) == 0 {
                        self.bytes[sector.max(safe)..end].fill(0);
                    }
                }
            }
            _ => {}
        }
        self.durable = Some(self.bytes.len());
        true
    }
}

impl Disk {
    /// Counts an operation against the injected fault. A failure comes with whether this operation
    /// is the first to fail, since only that one is left half done.
    fn step(&mut self, writes: bool) -> Result<(), (Error, bool)> {
        let Some((fault, left)) = &mut self.fault else { return Ok(()) };
        if *fault == Fault::DiskFull && !writes {
            return Ok(());
        }
        *left -= 1;
        let cause = match fault {
            _ if *left >= 0 => return Ok(()),
            Fault::Kill => io::Error::other("killed"),
            Fault::DiskFull => io::ErrorKind::StorageFull.into(),
        };
        Err((Error::io("injected fault", cause), *left == -1))
    }

    /// Counts an operation that needs no room, and that happens wholly or not at all.
    fn step_whole(&mut self) -> Result<()> {
        self.step(false).map_err(|(error, _)| error)
    }

    fn write(&mut self, name: &str, offset: usize, bytes: &[u8]) -> Result<()> {
        let (bytes, outcome) = match self.step(true) {
            Ok(()) => (bytes, Ok(())),
            Err((error, true)) => (&bytes[..bytes.len() / 2], Err(error)),
            Err((error, false)) => return Err(error),
        };
        let object = self.objects.entry(name.to_owned()).or_default();
        object.bytes.truncate(offset);
        object.bytes.extend_from_slice(bytes);
        object.durable = object.durable.map(|durable| durable.min(offset));
        outcome
    }
}

fn missing(name: &str) -> Error {
    Error::not_found(format!("{name} is missing or cut short"))
}

impl BlobStore for MemoryStore {
    fn is_shared(&self) -> bool {
        false
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let mut disk = self.disk.lock();
        match disk.objects.get(name).is_some_and(|object| object.bytes == bytes) {
            true => disk.step(true).map_err(|(error, _)| error),
            false => disk.write(name, 0, bytes),
        }
    }

    fn sync(&self, names: &[String]) -> Result<()> {
        let mut disk = self.disk.lock();
        for name in names {
            disk.step_whole()?;
            let object = disk.objects.get_mut(name).ok_or_else(|| missing(name))?;
            object.durable = Some(object.bytes.len());
        }
        Ok(())
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        let mut disk = self.disk.lock();
        disk.step(true).map_err(|(error, _)| error)?;
        let matches = disk.objects.get(name).map(|object| &object.bytes[..]) == expected;
        if matches {
            disk.objects.insert(name.to_owned(), Object::synced(bytes.to_vec()));
        }
        // A process may also die just after the swap took effect.
        disk.step_whole()?;
        Ok(matches)
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        let mut disk = self.disk.lock();
        disk.step_whole()?;
        Ok(disk
            .objects
            .get(name)
            .map(|object| object.bytes.iter().copied().take(most as usize).collect()))
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let mut disk = self.disk.lock();
        disk.step_whole()?;
        for read in reads {
            let bytes = (disk.objects.get(&read.name))
                .and_then(|object| object.bytes.get(read.offset as usize..))
                .and_then(|rest| rest.get(..read.buffer.len()));
            read.buffer.copy_from_slice(bytes.ok_or_else(|| missing(&read.name))?);
        }
        Ok(())
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        let mut disk = self.disk.lock();
        disk.step_whole()?;
        Ok(disk.objects.get(name).map(|object| object.bytes.len() as u64))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let mut disk = self.disk.lock();
        disk.step_whole()?;
        let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
        let inside = disk.objects.keys().filter_map(|name| name.strip_prefix(&prefix));
        let mut names: Vec<String> =
            inside.filter_map(|rest| rest.split('/').next()).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        Ok(names)
    }

    fn delete(&self, name: &str) -> Result<()> {
        let disk = &mut *self.disk.lock();
        disk.step_whole()?;
        let folder = format!("{name}/");
        let is_deleted =
            |other: &String, _: &mut Object| other == name || other.starts_with(&folder);
        // Only the latest deletion is in doubt, which keeps long runs small.
        disk.deleted = disk.objects.extract_if(.., is_deleted).collect();
        Ok(())
    }
}

impl LogStore for MemoryStore {
    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        let mut disk = self.disk.lock();
        match disk.objects.get(name).map_or(0, |object| object.bytes.len()) as u64 == offset {
            true => disk.write(name, offset as usize, bytes).map(|()| true),
            false => disk.step_whole().map(|()| false),
        }
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        let mut disk = self.disk.lock();
        disk.step_whole()?;
        let bytes = disk.objects.get(name).map_or(&[][..], |object| &object.bytes);
        Ok(bytes
            .get(offset as usize..)
            .map(|rest| rest[..rest.len().min(enough as usize)].to_vec()))
    }

    fn cut(&self, name: &str, size: u64) -> Result<()> {
        let mut disk = self.disk.lock();
        disk.step_whole()?;
        let object = disk.objects.get_mut(name).ok_or_else(|| missing(name))?;
        object.bytes.truncate(size as usize);
        object.durable = object.durable.map(|durable| durable.min(size as usize));
        Ok(())
    }
}

impl Lockable for MemoryStore {
    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        let start = Instant::now();
        self.lock.waiting.fetch_add(1, SeqCst);
        let mut busy = self.lock.taken.swap(true, SeqCst);
        while busy && start.elapsed() < timeout {
            std::thread::sleep(Duration::from_millis(1));
            busy = self.lock.taken.swap(true, SeqCst);
        }
        self.lock.waiting.fetch_sub(1, SeqCst);
        match busy {
            true => Err(Error::new(ErrorKind::Unreachable, "the holder of the lock is silent")),
            false => Ok(Box::new(MemoryLock(self.lock.clone()))),
        }
    }

    fn is_alone(&self) -> bool {
        self.lock.waiting.load(SeqCst) == 0
    }
}

struct MemoryLock(Arc<LockState>);

impl StoreLock for MemoryLock {
    fn is_wanted(&self) -> bool {
        self.0.waiting.load(SeqCst) > 0
    }
}

impl Drop for MemoryLock {
    fn drop(&mut self) {
        self.0.taken.store(false, SeqCst);
    }
}
