//! Bringing a tree that exists up to date, file by file.
//!
//! Each new file is written under a temporary name in its folder. Many are then made durable together,
//! and renamed. So no name ever has half a file, and a run that is killed keeps most of its work.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, RawMode};
use rustix::process::{Pid, test_kill_process};

use crate::attributes::FileAttributes;
use crate::guard::Guard;
use crate::paths::folder_of;
use crate::pinned::Anchor;
use crate::signals::{PARTIAL_COPIES, PARTIAL_PREFIX};
use crate::sync::{is_on_fuse, sync_tree};

/// Finished files take their names once they are so many, or have so many bytes.
const MOST_FILES: usize = 1000;
const MOST_BYTES: u64 = 32 << 20;

pub(crate) struct Update {
    pub guard: Guard,
    pub anchor: Anchor,
    /// Whether a file is replaced even if it is newer than its copy.
    pub replaces_newer: bool,
    /// The temporary path for each final one that waits.
    waiting: BTreeMap<PathBuf, PathBuf>,
    waiting_bytes: u64,
    made: u64,
}

/// How a name on the disk compares with the copy that is meant for it.
pub(crate) enum Comparison {
    Same,
    Outdated,
    /// It has to stay, for this reason.
    Stays(String),
}

impl Update {
    pub fn new(guard: Guard, replaces_newer: bool, anchor: Anchor) -> Self {
        Self { guard, anchor, replaces_newer, waiting: BTreeMap::new(), waiting_bytes: 0, made: 0 }
    }

    pub fn compare(&self, path: &Path, new: &FileAttributes<'_>, size: u64) -> Comparison {
        let Ok(old) = path.symlink_metadata() else { return Comparison::Outdated };
        let modified = (old.mtime(), old.mtime_nsec() as u32);
        let has_size =
            !matches!(new.kind, FileType::RegularFile | FileType::Symlink) || old.len() == size;
        let has_mode = old.is_symlink() || old.mode() & 0o7777 == new.expected_mode();
        if FileType::from_raw_mode(old.mode() as RawMode) == new.kind
            && has_size
            && has_mode
            && modified == new.modified
        {
            return Comparison::Same;
        }
        if !old.is_dir() && modified > new.modified && !self.replaces_newer {
            let cause = "the disk has a newer version; --update with --force replaces it";
            return Comparison::Stays(cause.into());
        }
        self.obstacle(path).map_or(Comparison::Outdated, Comparison::Stays)
    }

    /// Says why no file may replace what is at `path`, if none may.
    pub fn obstacle(&self, path: &Path) -> Option<String> {
        if path.symlink_metadata().ok()?.is_dir() {
            return Some("a folder has its name".into());
        }
        match self.guard.inspect(path) {
            Ok(keys) => keys.first().map(|key| format!("it would replace {}", key.what)),
            Err(error) => Some(error.to_string()),
        }
    }

    /// Makes a folder that exists ready to be written to, and removes what killed runs left in it.
    pub fn reopen_folder(path: &Path, found: &Metadata) -> io::Result<()> {
        if found.mode() & 0o700 != 0o700 && !rustix::process::geteuid().is_root() {
            // Another user's folder may be writable all the same.
            let _ = fs::set_permissions(path, Permissions::from_mode(found.mode() | 0o700));
        }
        let process_of = |name: &str| {
            let (process, _) = name.strip_prefix(PARTIAL_PREFIX)?.split_once("-file-")?;
            Pid::from_raw(process.parse().ok().filter(|&number| number > 0)?)
        };
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            let process = entry.file_name().to_str().and_then(process_of);
            if process
                .is_some_and(|process| test_kill_process(process) == Err(rustix::io::Errno::SRCH))
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Returns the temporary path for a new file. The caller has the list of partial copies.
    pub fn begin(&mut self, path: &Path, partial_copies: &mut Vec<PathBuf>) -> PathBuf {
        self.made += 1;
        let name = format!("{PARTIAL_PREFIX}{}-file-{}", std::process::id(), self.made);
        let temporary = folder_of(path).join(name);
        partial_copies.push(temporary.clone());
        self.waiting.insert(path.to_owned(), temporary.clone());
        temporary
    }

    /// Returns where a file is now.
    pub fn path_of<'a>(&'a self, path: &'a Path) -> &'a Path {
        self.waiting.get(path).map_or(path, |temporary| temporary)
    }

    /// Forgets a file that was begun and is not there.
    pub fn cancel(&mut self, path: &Path) {
        if let Some(temporary) = self.waiting.remove(path) {
            PARTIAL_COPIES.lock().retain(|other| *other != temporary);
        }
    }

    /// Notes that a file is whole, and returns whether it is time to publish.
    pub fn note_finished(&mut self, path: &Path) -> bool {
        self.waiting_bytes += self.path_of(path).symlink_metadata().map_or(0, |found| found.len());
        self.waiting.len() >= MOST_FILES || self.waiting_bytes >= MOST_BYTES
    }

    /// Makes the waiting files durable and renames them. Returns those whose rename has failed.
    pub fn publish(&mut self) -> io::Result<Vec<(PathBuf, io::Error)>> {
        let mut synced = HashSet::new();
        for temporary in self.waiting.values() {
            let folder = folder_of(temporary);
            let found = temporary.symlink_metadata()?;
            if is_on_fuse(folder) {
                sync_tree(temporary)?;
            } else if synced.insert(found.dev()) {
                sync_tree(folder)?;
            }
        }
        self.waiting_bytes = 0;
        let mut partial_copies = PARTIAL_COPIES.lock();
        let waiting = std::mem::take(&mut self.waiting);
        let published: HashSet<_> = waiting.values().collect();
        partial_copies.retain(|other| !published.contains(other));
        let rename = |(path, temporary): (&PathBuf, &PathBuf)| {
            let renamed = self.anchor.pin(temporary).and_then(|from| {
                fs::rename(
                    &from.path,
                    from.path.with_file_name(path.file_name().unwrap_or_default()),
                )
            });
            // A rename between two links to one file leaves both, so this is not for failures alone.
            let _ = fs::remove_file(temporary);
            renamed.err().map(|cause| (path.clone(), cause))
        };
        Ok(waiting.iter().filter_map(rename).collect())
    }
}

impl Drop for Update {
    fn drop(&mut self) {
        for (path, temporary) in self.waiting.clone() {
            let _ = fs::remove_file(temporary);
            self.cancel(&path);
        }
    }
}
