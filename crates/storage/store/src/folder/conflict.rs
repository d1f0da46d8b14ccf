//! Noticing a second writer that no lock keeps out, as behind a sync service.
//!
//! While the store's lock is held, only its holder changes the folder. Whatever another machine
//! does, it adds to a log or replaces the root, and where both machines wrote, a sync service
//! leaves a conflict copy. After any of these signs the store writes nothing more, so that the
//! other's data stays whole.
//!
//! What goes back (a log that is shorter, a root that is missing or was here before) is not a
//! second writer's work. That is left for the vault to find, which reports it as tampering.

use std::collections::{HashMap, VecDeque};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use veilram_crypto::checksum;

/// The object that a vault swaps.
pub(crate) const ROOT: &str = "root";
const LOGS: &str = "log";
const REMEMBERED_ROOTS: usize = 1024;
/// Listing two folders costs too much to do before every append.
const SCAN_EVERY: Duration = Duration::from_secs(1);

type Checksum = [u8; 32];

/// The cause of an [`io::Error`] that reports a second writer. It holds the whole message.
#[derive(Clone, Debug)]
pub(crate) struct Conflict(String);

impl std::fmt::Display for Conflict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Conflict {}

/// What the folder holds if nobody else has written since the lock was taken.
struct Expected {
    root: Option<Checksum>,
    log_sizes: HashMap<String, u64>,
    scanned_at: Instant,
}

pub(crate) struct ConflictDetector {
    folder: PathBuf,
    /// This is `None` while the lock is not held, when others may write.
    expected: Option<Expected>,
    earlier_roots: VecDeque<Checksum>,
    /// A conflict is never forgotten, since recovering as after a crash would delete the other
    /// writer's work.
    found: Option<Conflict>,
}

/// Syncthing writes `root.sync-conflict-…`, and ownCloud `root_conflict-…`. Dropbox, Nextcloud,
/// Seafile and Google Drive add a remark in brackets, some of them in the user's language.
fn is_conflict_copy(name: &str) -> bool {
    name.contains("conflict") || name.contains(" (")
}

/// Fails if a sync service has left a conflict copy of the root or of a log.
pub(crate) fn check_no_copies(folder: &Path) -> io::Result<()> {
    let names = |inside: &str| {
        let entries = fs::read_dir(folder.join(inside)).into_iter().flatten().flatten();
        entries.map(|entry| entry.file_name().to_string_lossy().into_owned())
    };
    let is_of_root = |name: &String| {
        name.strip_prefix(ROOT).is_some_and(|rest| rest.starts_with([' ', '.', '_']))
    };
    let of_logs = names(LOGS).map(|name| format!("{LOGS}/{name}"));
    let mut candidates = names("").filter(is_of_root).chain(of_logs);
    let Some(copy) = candidates.find(|name| is_conflict_copy(name)) else { return Ok(()) };
    Err(io::Error::other(Conflict(format!(
        "{} holds {copy:?}, a sync service's conflict copy, so two machines have written to it at \
         once; stop them, back up the folder on each, move the conflict copies out of it, and \
         check the vault",
        folder.display()
    ))))
}

impl ConflictDetector {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, expected: None, earlier_roots: VecDeque::new(), found: None }
    }

    pub fn start_watching(&mut self, root: Option<&[u8]>) -> io::Result<()> {
        self.check_none_found()?;
        check_no_copies(&self.folder)?;
        let log_sizes = HashMap::new();
        self.expected = Some(Expected { root: None, log_sizes, scanned_at: Instant::now() });
        root.into_iter().for_each(|root| self.set_root(root));
        Ok(())
    }

    pub fn stop_watching(&mut self) {
        self.expected = None;
    }

    pub fn is_watching(&self) -> bool {
        self.expected.is_some()
    }

    pub fn check_none_found(&self) -> io::Result<()> {
        self.found.clone().map_or(Ok(()), |found| Err(io::Error::other(found)))
    }

    /// Records that `name` was changed by somebody else, and fails.
    pub fn report(&mut self, name: &str) -> io::Result<()> {
        self.found.get_or_insert(Conflict(format!(
            "{name} in {} was changed while this process held the lock, as happens when another \
             machine uses the folder through a sync service or a network file system without \
             locks; this process writes nothing more, so stop the other machine and start again",
            self.folder.display()
        )));
        self.check_none_found()
    }

    /// Notes the root that this store has written.
    pub fn set_root(&mut self, root: &[u8]) {
        let Some(expected) = &mut self.expected else { return };
        let sum = checksum(root);
        expected.root = Some(sum);
        if self.earlier_roots.front() != Some(&sum) {
            self.earlier_roots.push_front(sum);
            self.earlier_roots.truncate(REMEMBERED_ROOTS);
        }
    }

    /// Fails if `root` is neither the expected one nor an earlier one, which would be a rollback.
    pub fn check_root(&mut self, root: &[u8]) -> io::Result<()> {
        let sum = checksum(root);
        let is_other = self.expected.as_ref().is_some_and(|expected| expected.root != Some(sum));
        if is_other && !self.earlier_roots.contains(&sum) {
            return self.report(ROOT);
        }
        Ok(())
    }

    /// Looks for conflict copies, unless it has just done so and `is_urgent` is false.
    pub fn scan(&mut self, is_urgent: bool) -> io::Result<()> {
        let Some(expected) = &mut self.expected else { return Ok(()) };
        if !is_urgent && expected.scanned_at.elapsed() < SCAN_EVERY {
            return Ok(());
        }
        expected.scanned_at = Instant::now();
        check_no_copies(&self.folder).inspect_err(|cause| {
            self.found = cause.get_ref().and_then(|cause| cause.downcast_ref()).cloned();
        })
    }

    /// Notes the size at which this store has left a log's file, or `None` if that is not known.
    pub fn set_log_size(&mut self, name: &str, size: Option<u64>) {
        let Some(expected) = &mut self.expected else { return };
        match size {
            Some(size) => expected.log_sizes.insert(name.to_owned(), size),
            None => expected.log_sizes.remove(name),
        };
    }

    /// Fails if the log's file has grown since this store last saw it under the lock.
    pub fn check_log_size(&mut self, name: &str, size: u64) -> io::Result<()> {
        let known = self.expected.as_ref().and_then(|expected| expected.log_sizes.get(name));
        if known.is_some_and(|&known| size > known) {
            return self.report(name);
        }
        self.set_log_size(name, Some(size));
        Ok(())
    }
}
