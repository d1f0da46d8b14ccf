//! What this machine keeps on its own disk: copies of a shared vault's logs and headers, so that a
//! command downloads only what is new, and scratch files for what does not fit in memory.
//!
//! A copy has the very bytes that the storage holds, so it is encrypted, and it is verified at every use
//! as they would be. No state is ever taken from here. A copy that is missing, old or damaged therefore
//! costs a download and nothing else, and failures to write one are ignored.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use veilram_crypto::Key;
use veilram_error::Result;
use veilram_system::files::free_bytes;
use veilram_system::owner::{self, OFlags};

use crate::format::{Group, Object};
use crate::names::VaultId;
use crate::server::{Fetch, VaultServer};

/// About so many bytes of headers are asked for at once.
const FETCH_BYTES: u64 = 2 << 20;
/// A scratch file takes at most this part of the free disk.
pub(crate) const SCRATCH_SHARE: u64 = 3;
const LOGS: &str = "log";
const HEADERS: &str = "runs";

/// A folder of this machine for a caller's own files on one vault, with a key to seal them.
pub struct LocalCache {
    /// It may not exist yet, and may be deleted at any time.
    pub folder: PathBuf,
    /// It follows from the master key.
    pub key: Key,
}

pub(crate) struct DiskCache {
    /// Scratch files lie here, and each vault's copies in a folder below it.
    folder: Option<PathBuf>,
    /// This is `None` if the storage is a folder, which is as quick to read as a copy.
    copies: Option<PathBuf>,
    /// The scratch file of the waiting records, for as long as an engine has it.
    waiting: Mutex<Weak<File>>,
    has_served_logs: AtomicBool,
    distrusts_logs: AtomicBool,
}

impl DiskCache {
    pub fn new(folder: Option<PathBuf>, vault: VaultId, is_remote: bool) -> Self {
        let copies = folder.as_ref().filter(|_| is_remote).map(|top| top.join(vault.to_string()));
        let (waiting, has_served_logs, distrusts_logs) = Default::default();
        Self { folder, copies, waiting, has_served_logs, distrusts_logs }
    }

    pub fn keeps_copies(&self) -> bool {
        self.copies.is_some()
    }

    /// Makes a file without a name, which goes when it is closed or its process dies.
    pub fn scratch_file(&self) -> Option<File> {
        let folder = self.folder.as_deref()?;
        owner::create_folders(folder, 0o700).and_then(|()| tempfile::tempfile_in(folder)).ok()
    }

    /// Makes the scratch file for the records that wait for an eviction.
    pub fn waiting_file(&self) -> Option<Arc<File>> {
        self.scratch_file()
            .map(Arc::new)
            .inspect(|file| *self.waiting.lock() = Arc::downgrade(file))
    }

    /// The size of that file and of all copies.
    pub fn bytes(&self) -> u64 {
        let copies = [LOGS, HEADERS].into_iter().flat_map(|kind| self.list(kind));
        let waiting = self.waiting.lock().upgrade().map(|file| file.metadata());
        copies.map(|entry| entry.metadata()).chain(waiting).flatten().map(|found| found.len()).sum()
    }

    fn list(&self, kind: &str) -> impl Iterator<Item = fs::DirEntry> + use<> {
        let listing = self.copies.as_ref().and_then(|top| fs::read_dir(top.join(kind)).ok());
        listing.into_iter().flatten().flatten()
    }

    /// How many bytes a scratch file may take. The vault may lie on the same disk, so most is left.
    pub fn scratch_room(&self) -> u64 {
        let existing = self.folder.iter().flat_map(|folder| folder.ancestors());
        existing.filter_map(free_bytes).next().unwrap_or(0) / SCRATCH_SHARE
    }

    fn path(&self, object: Object) -> Option<PathBuf> {
        let name = match object {
            Object::Segment { run, bucket, .. } => format!("{HEADERS}/{run}-{bucket}"),
            _ => object.to_string(),
        };
        Some(self.copies.as_ref()?.join(name))
    }

    fn open_to_write(&self, object: Object) -> Option<File> {
        let path = self.path(object)?;
        let create = || owner::create_file(&path, OFlags::WRONLY | OFlags::NOFOLLOW, 0o600).ok();
        create().or_else(|| {
            owner::create_folders(path.parent()?, 0o700).ok()?;
            create()
        })
    }

    /// Deletes the copies of all that is not `needed`.
    pub fn retain(&self, needed: impl Fn(Group) -> bool) {
        for kind in [LOGS, HEADERS] {
            for entry in self.list(kind) {
                let name = entry.file_name().to_string_lossy().into_owned();
                let name = if kind == HEADERS { name.split('-').next() } else { Some(&name[..]) };
                if name.and_then(|name| Group::parse(kind, name)).is_some_and(|g| !needed(g)) {
                    let _ = fs::remove_file(entry.path());
                }
            }
        }
    }
}

/// The copies of logs.
impl DiskCache {
    /// Returns as much of the start of a log as is kept.
    pub fn log(&self, log: Object) -> Vec<u8> {
        let path = self.path(log).filter(|_| !self.distrusts_logs.load(Relaxed));
        let bytes = path.and_then(|path| fs::read(path).ok()).unwrap_or_default();
        self.has_served_logs.fetch_or(!bytes.is_empty(), Relaxed);
        bytes
    }

    /// Adds to a copy, unless that would leave a gap. Other processes write the same bytes there.
    pub fn extend_log(&self, log: Object, offset: u64, bytes: &[u8]) {
        if !bytes.is_empty()
            && let Some(file) = self.open_to_write(log)
            && file.metadata().is_ok_and(|found| found.len() >= offset)
        {
            let _ = file.write_all_at(bytes, offset);
        }
    }

    pub fn forget_log(&self, log: Object) {
        let _ = self.path(log).map(fs::remove_file);
    }

    /// Drops the copies of the logs, if any were used. This instance uses none from now on.
    pub fn distrust_logs(&self) {
        if self.has_served_logs.load(Relaxed) {
            self.distrusts_logs.store(true, Relaxed);
            self.retain(|group| !matches!(group, Group::Log(..)));
        }
    }

    /// Whether the copies can have caused a failure, so that the storage has to be asked again before
    /// it is blamed. They are then dropped.
    pub fn were_logs_suspect(&self) -> bool {
        self.distrust_logs();
        self.has_served_logs.swap(false, Relaxed)
    }
}

/// The copies of headers. A header is the start of a segment, and never changes.
impl DiskCache {
    pub fn keep_header(&self, segment: Object, sealed: &[u8]) {
        if let Some(file) = self.open_to_write(segment) {
            let _ = file.write_all_at(sealed, 0);
        }
    }

    fn header(&self, segment: Object, size: u64) -> Option<Vec<u8>> {
        let mut sealed = vec![0; size as usize];
        File::open(self.path(segment)?).ok()?.read_exact_at(&mut sealed, 0).ok()?;
        Some(sealed)
    }

    /// Gives `take` the headers of these segments and sizes, in order and with their numbers. `open`
    /// verifies one. Those without a good copy are fetched, many at once.
    pub fn read_headers<T>(
        &self,
        server: &dyn VaultServer,
        wanted: &[(Object, u64)],
        open: impl Fn(usize, &mut [u8]) -> Result<T>,
        mut take: impl FnMut(usize, T) -> Result<()>,
    ) -> Result<()> {
        let largest = wanted.iter().map(|&(_, size)| size).max().unwrap_or(1);
        let numbered: Vec<_> = wanted.iter().copied().enumerate().collect();
        for some in numbered.chunks(FETCH_BYTES.div_ceil(largest) as usize) {
            let from_copy = |&(number, (segment, size)): &(usize, (Object, u64))| {
                let copy = self.header(segment, size).and_then(|mut it| open(number, &mut it).ok());
                copy.ok_or_else(|| (segment, vec![0; size as usize]))
            };
            let mut headers: Vec<_> = some.iter().map(from_copy).collect();
            let mut fetches: Vec<_> = (headers.iter_mut().filter_map(|it| it.as_mut().err()))
                .map(|(segment, buffer)| Fetch { object: *segment, offset: 0, buffer })
                .collect();
            server.probe(&mut fetches)?;
            for (&(number, _), header) in some.iter().zip(headers) {
                let fetched = |(segment, mut sealed): (Object, Vec<u8>)| {
                    self.keep_header(segment, &sealed);
                    open(number, &mut sealed)
                };
                take(number, header.or_else(fetched)?)?;
            }
        }
        Ok(())
    }
}
