//! Opening the files of a folder store, and keeping those open that are read often.

use std::fs::File;
use std::io::{self, Read};
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lru::LruCache;
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Resource, getrlimit};
use veilram_system::owner;

const MAX_CACHED_FILES: u64 = 4096;

pub(super) struct Files {
    root: PathBuf,
    /// Files stay open for reading, since opening one costs more than a probe.
    cache: Mutex<LruCache<String, Arc<File>>>,
}

impl Files {
    pub fn new(root: PathBuf) -> Self {
        // Most of the process's file descriptors are left for other uses.
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let capacity = NonZeroUsize::new((limit / 4).min(MAX_CACHED_FILES) as usize);
        Self { root, cache: Mutex::new(LruCache::sparse(capacity.unwrap_or(NonZeroUsize::MIN))) }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.root.join(name)
    }

    /// Opens an object without following a link or blocking on a pipe put in its place.
    pub fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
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

    /// Opens an object without updating its access time, which can wait long behind other writes.
    /// Only a file's owner may do so, and anybody else opens it in the plain way.
    pub fn open_to_read(&self, name: &str) -> io::Result<File> {
        #[cfg(target_os = "linux")]
        if let Ok(file) = self.open(name, OFlags::RDONLY | OFlags::NOATIME) {
            return Ok(file);
        }
        self.open(name, OFlags::RDONLY)
    }

    /// Returns up to `most` bytes of an object, if there is one.
    pub fn get(&self, name: &str, most: u64) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = Vec::with_capacity(most.min(16 << 10) as usize);
        match self.open_to_read(name).and_then(|file| file.take(most).read_to_end(&mut bytes)) {
            Err(cause) if is_absent(&cause) => Ok(None),
            read => read.map(|_| Some(bytes)),
        }
    }

    /// Opens an object for reading, unless it is still open.
    pub fn cached(&self, name: &str) -> io::Result<Arc<File>> {
        if let Some(file) = self.cache.lock().get(name) {
            return Ok(file.clone());
        }
        let file = Arc::new(self.open_to_read(name)?);
        // The file that has to make room is closed after the cache is unlocked.
        let _evicted = self.cache.lock().push(name.to_owned(), file.clone());
        Ok(file)
    }

    pub fn evict(&self, name: &str) {
        self.cache.lock().pop(name);
    }

    /// Closes the object `name`, or all objects in the folder `name`.
    pub fn evict_tree(&self, name: &str) {
        // Closing the last handle of a deleted file frees its pages, which is slow. So the files
        // are closed after the cache is unlocked.
        let mut evicted = Vec::new();
        self.cache.lock().retain(|other, file| {
            let is_evicted = is_at_or_below(other, name);
            evicted.extend(is_evicted.then(|| file.clone()));
            !is_evicted
        });
    }

    pub fn evict_all(&self) {
        self.cache.lock().clear();
    }
}

pub(super) fn is_at_or_below(name: &str, top: &str) -> bool {
    name.strip_prefix(top).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Whether the error means that the object or its range is not there. A link or a folder in an
/// object's place counts as that too.
pub(super) fn is_absent(cause: &io::Error) -> bool {
    use io::ErrorKind::{IsADirectory, NotADirectory, NotFound, UnexpectedEof};
    let is_link = cause.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error());
    is_link || matches!(cause.kind(), NotFound | NotADirectory | IsADirectory | UnexpectedEof)
}
