//! A store in a folder of the local file system: each object is a file.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{self, Read as _, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};
use veilram_base::{Error, Result};

use crate::appender::Appender;
use crate::turn::FolderTurn;
use crate::{Read, Store, Turn};

const QUEUE: &str = "lock/queue";
const PRESENCE: &str = "lock/presence";

/// A [`Store`] on a local disk.
pub struct FolderStore {
    root: PathBuf,
    /// Files open for reading, since opening one costs more than a probe.
    readers: Mutex<HashMap<String, Arc<File>>>,
    max_readers: usize,
    appender: Arc<Mutex<Option<Appender>>>,
    /// Locked shared for as long as the store is open.
    presence: Mutex<Option<File>>,
}

/// A turn that leaves the log tidy.
struct TidyTurn(FolderTurn, Arc<Mutex<Option<Appender>>>);

impl Turn for TidyTurn {
    fn is_wanted(&self) -> bool {
        self.0.is_wanted()
    }
}

impl Drop for TidyTurn {
    fn drop(&mut self) {
        self.1.lock().take().into_iter().for_each(Appender::close);
    }
}

impl FolderStore {
    /// The store in `root`. Nothing is touched yet.
    pub fn new(root: impl Into<PathBuf>) -> Self {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            root: root.into(),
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
            let root = std::path::absolute(&store.root)?;
            let missing = root.ancestors().take_while(|folder| !folder.exists()).count();
            fs::create_dir_all(&root)?;
            root.ancestors().skip(1).take(missing).try_for_each(sync_folder)
        };
        make().map_err(store.failed("create", ""))?;
        Ok(store)
    }

    fn failed<'a>(&'a self, verb: &'a str, name: &'a str) -> impl Fn(io::Error) -> Error + 'a {
        move |cause| {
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
        let open = || rustix::fs::open(&path, flags, Mode::from_raw_mode(0o666));
        match (open(), path.parent()) {
            (Err(rustix::io::Errno::NOENT), Some(folder)) if flags.contains(OFlags::CREATE) => {
                fs::create_dir_all(folder)?;
                Ok(open()?.into())
            }
            (opened, _) => Ok(opened?.into()),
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

    fn try_append(&self, name: &str, offset: u64, bytes: &[u8]) -> io::Result<bool> {
        let mut slot = self.appender.lock();
        slot.take_if(|open| open.name != name).into_iter().for_each(Appender::close);
        let mut open = match slot.take() {
            Some(open) => open,
            None => {
                let create = if offset == 0 { OFlags::CREATE } else { OFlags::empty() };
                let file = match self.open(name, OFlags::WRONLY | create) {
                    Err(cause) if offset > 0 && is_absent(&cause) => return Ok(false),
                    opened => opened?,
                };
                Appender::new(name, file)?
            }
        };
        let is_at_end = offset == open.size;
        if is_at_end {
            open.append(bytes)?;
        }
        *slot = Some(open);
        Ok(is_at_end)
    }

    fn try_tail(&self, name: &str, offset: u64, enough: u64) -> io::Result<Option<Vec<u8>>> {
        let file = match self.open_to_read(name) {
            Err(cause) if is_absent(&cause) => return Ok((offset == 0).then(Vec::new)),
            opened => opened?,
        };
        let own =
            self.appender.lock().as_ref().filter(|open| open.name == name).map(|open| open.size);
        let size = file.metadata()?.len().min(own.unwrap_or(u64::MAX));
        let Some(left) = size.checked_sub(offset) else { return Ok(None) };
        let mut bytes = vec![0; left.min(enough) as usize];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(Some(bytes))
    }

    fn try_put(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.open(name, OFlags::WRONLY | OFlags::CREATE)?;
        let is_longer = file.metadata()?.len() > bytes.len() as u64;
        file.write_all(bytes)?;
        if is_longer { file.set_len(bytes.len() as u64) } else { Ok(()) }
    }

    fn try_swap(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        let draft = format!("{name}.new");
        let mut file = self.open(&draft, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(self.root.join(draft), self.root.join(name))?;
        self.forget(name);
        folders_above(name).try_for_each(|folder| sync_folder(&self.root.join(folder)))
    }

    fn lock_folder(&self, name: &str) -> Option<File> {
        let path = self.root.join(name);
        let open = || rustix::fs::open(&path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        let make = || fs::create_dir_all(&path).ok().and_then(|()| open().ok());
        open().ok().or_else(make).map(File::from)
    }
}

fn is_absent(cause: &io::Error) -> bool {
    use io::ErrorKind::{IsADirectory, NotADirectory, NotFound, UnexpectedEof};
    let is_link = cause.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
    is_link || matches!(cause.kind(), NotFound | NotADirectory | IsADirectory | UnexpectedEof)
}

/// Reads a range if it is in memory. If not, has the disk start on it and returns false, so that
/// all the misses of a batch are fetched at once.
#[cfg(target_os = "linux")]
fn read_cached_or_request(file: &File, read: &mut Read<'_>) -> bool {
    use rustix::fs::{Advice, fadvise};
    use rustix::io::{ReadWriteFlags, preadv2};
    let length = read.buffer.len();
    let is_cached =
        preadv2(file, &mut [io::IoSliceMut::new(read.buffer)], read.offset, ReadWriteFlags::NOWAIT)
            == Ok(length);
    if !is_cached {
        let _ = fadvise(file, read.offset, (length as u64).try_into().ok(), Advice::WillNeed);
    }
    is_cached
}

#[cfg(not(target_os = "linux"))]
fn read_cached_or_request(_: &File, _: &mut Read<'_>) -> bool {
    false
}

fn folders_above(name: &str) -> impl Iterator<Item = &Path> {
    Path::new(name).ancestors().skip(1)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

impl Store for FolderStore {
    fn is_shared(&self) -> bool {
        false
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
        self.appender.lock().take_if(|open| open.name == name);
        let cut = |file: File| file.set_len(size.min(file.metadata()?.len()));
        self.open(name, OFlags::WRONLY).and_then(cut).map_err(self.failed("write", name))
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
        if let Some(open) = self.appender.lock().as_mut() {
            open.name_is_durable |= names.contains(&open.name);
        }
        Ok(())
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        let most = expected.map_or(0, <[u8]>::len) as u64 + 1;
        if self.get(name, most)?.as_deref() != expected {
            return Ok(false);
        }
        self.try_swap(name, bytes).map_err(self.failed("write", name))?;
        Ok(true)
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        match self.open_to_read(name).and_then(|file| file.take(most).read_to_end(&mut bytes)) {
            Err(cause) if is_absent(&cause) => Ok(None),
            read => read.map(|_| Some(bytes)).map_err(self.failed("read", name)),
        }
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
        self.forget(name);
        let deleted = fs::symlink_metadata(&path).and_then(|found| match found.is_dir() {
            true => fs::remove_dir_all(&path),
            false => fs::remove_file(&path),
        });
        match deleted {
            Err(cause) if !is_absent(&cause) => Err(self.failed("delete", name)(cause)),
            _ => Ok(()),
        }
    }

    fn take_turn(&self, timeout: Duration) -> Result<Box<dyn Turn>> {
        fs::metadata(&self.root).map_err(self.failed("open", ""))?;
        let turn = FolderTurn::take(&self.root, self.lock_folder(QUEUE), timeout)?;
        let mut presence = self.presence.lock();
        if presence.is_none() {
            *presence = self.lock_folder(PRESENCE).filter(|lock| lock.try_lock_shared().is_ok());
        }
        // Others may have replaced any file since our last turn.
        self.readers.lock().clear();
        *self.appender.lock() = None;
        Ok(Box::new(TidyTurn(turn, self.appender.clone())))
    }

    fn is_alone(&self) -> bool {
        self.presence.lock().as_ref().is_some_and(|lock| {
            let alone = lock.try_lock().is_ok();
            // A refused upgrade drops the shared lock too. Nobody can race us: we hold the turn.
            let _ = lock.try_lock_shared();
            alone
        })
    }
}
