//! A store in a folder of the local file system: each object is a file.

mod appender;
mod conflict;
mod lock;
mod logs;
mod read_ahead;
mod turn;

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read as _, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Access, Mode, OFlags};
use rustix::process::{Resource, getrlimit};
use veilram_error::{Error, Result};
use veilram_system::files::{close, sync_folder};
use veilram_system::owner;

use self::appender::{Appender, LogState};
use self::conflict::{Conflict, ConflictDetector, ROOT, check_no_copies};
use self::lock::Lock;
use self::read_ahead::read_cached_or_request;
use self::turn::FolderTurn;
use crate::{Read, Store, StoreLock};

/// More than any root has.
const MAX_ROOT_SIZE: u64 = 1 << 20;

/// A [`Store`] on a local disk.
pub struct FolderStore {
    root: PathBuf,
    /// Files open for reading, since opening one costs more than a probe.
    readers: Mutex<HashMap<String, Arc<File>>>,
    max_readers: usize,
    appender: Arc<Mutex<Option<Appender>>>,
    /// Lock it after `appender`, never before.
    conflicts: Arc<Mutex<ConflictDetector>>,
    /// Locked shared for as long as the store is open.
    presence: Mutex<Option<Lock>>,
}

/// A turn that leaves the log tidy.
struct TidyTurn {
    turn: FolderTurn,
    appender: Arc<Mutex<Option<Appender>>>,
    conflicts: Arc<Mutex<ConflictDetector>>,
}

impl StoreLock for TidyTurn {
    fn is_wanted(&self) -> bool {
        self.turn.is_wanted()
    }
}

impl Drop for TidyTurn {
    fn drop(&mut self) {
        // Every append that counts was synced, which would have shown a failed write.
        let _ = self.appender.lock().take().map(Appender::close);
        self.conflicts.lock().end_turn();
    }
}

impl FolderStore {
    /// The store in `root`, wherever the working folder is later. Nothing is touched yet.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let root = root.into();
        // This fails for a working folder that was deleted, and then so does every use.
        let root = std::path::absolute(&root).unwrap_or(root);
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            conflicts: Arc::new(Mutex::new(ConflictDetector::new(root.clone()))),
            root,
            readers: Mutex::default(),
            max_readers: (limit / 4).clamp(1, 4096) as usize,
            appender: Arc::default(),
            presence: Mutex::default(),
        }
    }

    /// Like [`FolderStore::new`], but makes the folder durably if there is none.
    pub fn create(root: impl Into<PathBuf>) -> Result<Self> {
        let store = Self::new(root);
        let make = || {
            let root = &store.root;
            let missing = root.ancestors().take_while(|folder| !folder.exists()).count();
            owner::create_folders(root, 0o777)?;
            root.ancestors().skip(1).take(missing).try_for_each(sync_folder)
        };
        make().map_err(store.failed("create", ""))?;
        Ok(store)
    }

    fn failed<'a>(&'a self, verb: &'a str, name: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| {
            // An object may be missing because another machine has merged it away.
            let conflict = is_absent(&cause).then(|| self.check_sole_writer(true).err());
            let cause = conflict.flatten().filter(is_conflict).unwrap_or(cause);
            if is_conflict(&cause) {
                return Error::other(cause.to_string());
            }
            let what = format!("cannot {verb} {}", self.root.join(name).display());
            match is_absent(&cause) {
                true => Error::not_found(format!("{what}: it is missing or cut short")),
                false => Error::io(what, cause),
            }
        }
    }

    /// Opens an object without following a link or blocking on a pipe put in its place.
    fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let path = self.root.join(name);
        let flags = flags | OFlags::CLOEXEC | OFlags::NOFOLLOW | OFlags::NONBLOCK;
        if !flags.contains(OFlags::CREATE) {
            return Ok(rustix::fs::open(&path, flags, Mode::empty())?.into());
        }
        let create = || owner::create_file(&path, flags, 0o666);
        match (create(), path.parent()) {
            (Err(cause), Some(folder)) if cause.kind() == io::ErrorKind::NotFound => {
                owner::create_folders(folder, 0o777).and_then(|()| create())
            }
            (created, _) => created,
        }
    }

    /// Updating an access time can wait long behind other writes. Only a file's owner may skip it.
    fn open_to_read(&self, name: &str) -> io::Result<File> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = self.open(name, OFlags::RDONLY | OFlags::NOATIME) {
            return Ok(file);
        }
        self.open(name, OFlags::RDONLY)
    }

    fn reader(&self, name: &str) -> io::Result<Arc<File>> {
        if let Some(file) = self.readers.lock().get(name) {
            return Ok(file.clone());
        }
        let file = Arc::new(self.open_to_read(name)?);
        let mut readers = self.readers.lock();
        if readers.len() >= self.max_readers {
            let mut keep = false;
            readers.retain(|_, _| {
                keep = !keep;
                !keep
            });
        }
        readers.insert(name.to_owned(), file.clone());
        Ok(file)
    }

    /// Closes the object `name`, or all in the folder `name`.
    fn forget(&self, name: &str) {
        let inside = |other: &str| {
            other.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        // Closing the last handle of a deleted file frees its pages, so do it outside the lock.
        let closed: Vec<_> = self.readers.lock().extract_if(|other, _| inside(other)).collect();
        drop(closed);
        self.appender.lock().take_if(|open| inside(&open.name));
    }

    /// Fails if another machine has replaced the root during this turn, or has left a conflict
    /// copy. `is_urgent` is for what destroys something, and makes the search for copies certain.
    fn check_sole_writer(&self, is_urgent: bool) -> io::Result<()> {
        let mut conflicts = self.conflicts.lock();
        conflicts.check_none_found()?;
        if !conflicts.is_watching() {
            return Ok(());
        }
        conflicts.scan(is_urgent)?;
        self.try_get(ROOT, MAX_ROOT_SIZE)?.map_or(Ok(()), |root| conflicts.check_root(&root))
    }

    /// Fails if somebody else has written to the open log. Says whether all its entries are there.
    fn check_open_log(&self, open: &Appender) -> io::Result<bool> {
        match open.state()? {
            LogState::Unchanged => Ok(true),
            LogState::Shortened => Ok(false),
            LogState::Rewritten => self.conflicts.lock().report(&open.name).map(|()| false),
        }
    }

    /// Looks for every sign of another machine, since what follows cannot be undone.
    fn check_before_destroying(&self) -> io::Result<()> {
        self.check_sole_writer(true)?;
        self.appender.lock().as_ref().map_or(Ok(()), |open| self.check_open_log(open).map(drop))
    }

    fn try_get(&self, name: &str, most: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::with_capacity(most.min(16 << 10) as usize);
        match self.open_to_read(name).and_then(|file| file.take(most).read_to_end(&mut bytes)) {
            Err(cause) if is_absent(&cause) => Ok(None),
            read => read.map(|_| Some(bytes)),
        }
    }

    fn try_put(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.check_sole_writer(false)?;
        let mut file = self.open(name, OFlags::WRONLY | OFlags::CREATE)?;
        let is_longer = file.metadata()?.len() > bytes.len() as u64;
        file.write_all(bytes)?;
        if is_longer {
            file.set_len(bytes.len() as u64)?;
        }
        close(file)
    }

    fn try_swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> io::Result<bool> {
        self.check_before_destroying()?;
        let most = expected.map_or(0, <[u8]>::len) as u64 + 1;
        if self.try_get(name, most)?.as_deref() != expected {
            return Ok(false);
        }
        let draft = format!("{name}.new");
        let mut file = self.open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        close(file)?;
        // The sync may have taken long.
        self.check_sole_writer(false)?;
        let mut conflicts = self.conflicts.lock();
        fs::rename(self.root.join(draft), self.root.join(name))?;
        if name == ROOT {
            conflicts.set_root(bytes);
        }
        drop(conflicts);
        self.forget(name);
        folders_above(name).try_for_each(|folder| sync_folder(&self.root.join(folder)))?;
        Ok(true)
    }

    fn begin_turn(&self) -> io::Result<()> {
        let mut presence = self.presence.lock();
        if presence.is_none() {
            let file = self.root.join("lock/presence.lock");
            let lock = Lock::open(&self.root.join("lock/presence"), file)?;
            *presence = (lock.exists() && lock.try_shared()?).then_some(lock);
        }
        // Others may have replaced any file since our last turn.
        self.readers.lock().clear();
        *self.appender.lock() = None;
        // A read-only folder can come to no harm, and has to open so that it can be salvaged.
        if rustix::fs::access(&self.root, Access::WRITE_OK).is_err() {
            return Ok(());
        }
        let root = self.try_get(ROOT, MAX_ROOT_SIZE)?;
        self.conflicts.lock().begin_turn(root.as_deref())
    }
}

fn is_conflict(cause: &io::Error) -> bool {
    cause.get_ref().is_some_and(|cause| cause.is::<Conflict>())
}

fn is_absent(cause: &io::Error) -> bool {
    use io::ErrorKind::{IsADirectory, NotADirectory, NotFound, UnexpectedEof};
    let is_link = cause.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
    is_link || matches!(cause.kind(), NotFound | NotADirectory | IsADirectory | UnexpectedEof)
}

fn folders_above(name: &str) -> impl Iterator<Item = &Path> {
    Path::new(name).ancestors().skip(1)
}

impl Store for FolderStore {
    fn is_shared(&self) -> bool {
        false
    }

    fn free_bytes(&self) -> Option<u64> {
        // A file system that does not count its blocks reports none.
        let disk = rustix::fs::statvfs(&self.root).ok().filter(|disk| disk.f_blocks > 0)?;
        let is_root = rustix::process::geteuid().is_root();
        Some(disk.f_frsize.saturating_mul(if is_root { disk.f_bfree } else { disk.f_bavail }))
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.readers.lock().remove(name);
        self.try_put(name, bytes).map_err(self.failed("write", name))
    }

    fn append(&self, name: &str, offset: u64, bytes: &[u8]) -> Result<bool> {
        self.try_append(name, offset, bytes).map_err(self.failed("write", name))
    }

    fn tail(&self, name: &str, offset: u64, enough: u64) -> Result<Option<Vec<u8>>> {
        self.try_tail(name, offset, enough).map_err(self.failed("read", name))
    }

    fn cut(&self, name: &str, size: u64) -> Result<()> {
        self.try_cut(name, size).map_err(self.failed("write", name))
    }

    fn sync(&self, names: &[String]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for name in names {
            let appending = (self.appender.lock().as_ref())
                .filter(|open| open.name == *name)
                .map(|open| (open.file.clone(), open.name_is_durable));
            let (file, name_is_durable) = match appending {
                Some(known) => known,
                None => (self.reader(name).map_err(self.failed("sync", name))?, false),
            };
            file.sync_data().map_err(self.failed("sync", name))?;
            if !name_is_durable {
                folders.extend(folders_above(name));
            }
        }
        for folder in folders.into_iter().rev() {
            sync_folder(&self.root.join(folder)).map_err(self.failed("sync", ""))?;
        }
        let mut slot = self.appender.lock();
        let Some(open) = slot.as_mut().filter(|open| names.contains(&open.name)) else {
            return Ok(());
        };
        open.name_is_durable = true;
        // What went into a file that was replaced meanwhile is not durable.
        let name = open.name.clone();
        let is_whole = self.check_open_log(open);
        drop(slot);
        is_whole
            .and_then(|is_whole| is_whole.then_some(()).ok_or(io::ErrorKind::NotFound.into()))
            .map_err(self.failed("sync", &name))
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        self.try_swap(name, expected, bytes).map_err(self.failed("write", name))
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        let get = || {
            let bytes = self.try_get(name, most)?;
            match (name, &bytes) {
                (ROOT, Some(_)) => self.check_sole_writer(false)?,
                (ROOT, None) => check_no_copies(&self.root)?,
                _ => {}
            }
            Ok(bytes)
        };
        get().map_err(self.failed("read", name))
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        let is_batch = reads.len() > 1;
        let mut missed = Vec::new();
        for read in reads {
            let file = self.reader(&read.name).map_err(self.failed("read", &read.name))?;
            if !(is_batch && read_cached_or_request(&file, read)) {
                missed.push(read);
            }
        }
        missed.into_iter().try_for_each(|read| {
            self.reader(&read.name)
                .and_then(|file| file.read_exact_at(read.buffer, read.offset))
                .map_err(self.failed("read", &read.name))
        })
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        match fs::symlink_metadata(self.root.join(name)) {
            Ok(found) => Ok(found.is_file().then_some(found.len())),
            Err(cause) if is_absent(&cause) => Ok(None),
            Err(cause) => Err(self.failed("read", name)(cause)),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let entries = match fs::read_dir(self.root.join(folder)) {
            Err(cause) if is_absent(&cause) => return Ok(Vec::new()),
            entries => entries.map_err(self.failed("list", folder))?,
        };
        let mut names = Vec::new();
        for entry in entries {
            let name = entry.map_err(self.failed("list", folder))?.file_name();
            if !(folder.is_empty() && name == "lock") {
                names.push(name.to_string_lossy().into_owned());
            }
        }
        names.sort();
        Ok(names)
    }

    fn delete(&self, name: &str) -> Result<()> {
        let path = self.root.join(name);
        self.check_before_destroying().map_err(self.failed("delete", name))?;
        self.forget(name);
        self.conflicts.lock().set_log_size(name, None);
        let deleted = fs::symlink_metadata(&path).and_then(|found| match found.is_dir() {
            true => fs::remove_dir_all(&path),
            false => fs::remove_file(&path),
        });
        match deleted {
            Err(cause) if !is_absent(&cause) => Err(self.failed("delete", name)(cause)),
            _ => Ok(()),
        }
    }

    fn acquire_lock(&self, timeout: Duration) -> Result<Box<dyn StoreLock>> {
        fs::metadata(&self.root).map_err(self.failed("open", ""))?;
        let turn = FolderTurn::take(&self.root, timeout)?;
        self.begin_turn().map_err(self.failed("lock", ""))?;
        let (appender, conflicts) = (self.appender.clone(), self.conflicts.clone());
        Ok(Box::new(TidyTurn { turn, appender, conflicts }))
    }

    fn is_alone(&self) -> bool {
        self.presence.lock().as_ref().is_some_and(|lock| {
            let is_alone = lock.try_exclusive().unwrap_or(false);
            // A refused upgrade drops the shared lock too. Nobody can race us: we hold the turn.
            let _ = lock.try_shared();
            is_alone
        })
    }
}
