//! A copy that takes its destination's name only once it is whole and durable.

use std::fs::{self, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use veilram_error::{Error, ErrorKind, Remedy, Result, Skipped};
use veilram_system::files::{cannot, sync_parent};

use crate::guard::{Guard, KeyFile, would_destroy};
use crate::merge::merge;
use crate::paths::{folder_of, join};
use crate::pinned::Anchor;
use crate::recognise::have_same_start;
use crate::replace::{exchange, move_entry, remove_tree, rename_to_new};
use crate::signals::{PARTIAL_COPIES, PARTIAL_PREFIX};
use crate::tree::TreeWriter;
use crate::update::Update;

/// A name on a disk that a copy may take.
#[derive(Clone, Debug)]
pub struct PathDestination {
    /// The path has no trailing slash, which would make the system follow a link.
    path: PathBuf,
    is_folder_name: bool,
    may_replace: bool,
    method: Method,
    guard: Guard,
    /// The key files that the first check found at the path.
    key_files: Vec<KeyFile>,
}

/// How a copy gets to its place.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Method {
    Whole,
    /// The place is a folder that stays, and takes in the copy's entries.
    Merge,
    /// Only the files that differ are written, each on its own.
    Update,
}

impl PathDestination {
    /// Fails if `path` is no name, is taken and must not be replaced, or is guarded.
    pub fn new(path: &Path, may_replace: bool, guard: Guard) -> Result<Self> {
        let mut place = Self {
            path: path.components().collect(),
            is_folder_name: path.as_os_str().as_bytes().ends_with(b"/"),
            may_replace,
            method: Method::Whole,
            guard,
            key_files: Vec::new(),
        };
        place.key_files = place.check()?;
        Ok(place)
    }

    /// Returns a place for a folder's content. If a folder is there, files of the same names are
    /// replaced, and its other entries stay.
    pub fn merging(path: &Path, guard: Guard) -> Result<Self> {
        if !path.is_dir() {
            return Self::new(path, false, guard);
        }
        guard.check_outside(path)?;
        let path = path.to_owned();
        let key_files = Vec::new();
        Ok(Self {
            path,
            is_folder_name: true,
            may_replace: true,
            method: Method::Merge,
            guard,
            key_files,
        })
    }

    /// Returns a place that is brought up to date, and loses no entry. A file that is newer there than its
    /// copy stays, unless `replaces_newer`.
    pub fn updating(path: &Path, replaces_newer: bool, guard: Guard) -> Result<Self> {
        guard.check_outside(path)?;
        Ok(Self {
            is_folder_name: path.as_os_str().as_bytes().ends_with(b"/"),
            // A link that the user names is followed to its folder.
            path: path
                .canonicalize()
                .ok()
                .filter(|real| real.is_dir())
                .unwrap_or(path.components().collect()),
            may_replace: replaces_newer,
            method: Method::Update,
            guard,
            key_files: Vec::new(),
        })
    }

    /// Whether only the files that differ are written.
    pub fn is_update(&self) -> bool {
        self.method == Method::Update
    }

    /// Returns the mode for a new file here. One that replaces another is readable to no more users
    /// than that was.
    pub(crate) fn mode_of_file(&self) -> u32 {
        let old = self.path.metadata().ok().filter(Metadata::is_file);
        old.map_or(0o666, |old| old.mode() & 0o777)
    }

    /// Refuses a place that the copy may not take, or returns the key files that it would replace.
    fn check(&self) -> Result<Vec<KeyFile>> {
        let shown = self.path.display();
        if self.path.file_name().is_none() {
            let message = format!("the copy needs a name of its own, and \"{shown}\" is none");
            return Err(Error::invalid(message));
        }
        let (message, remedy) = match self.path.symlink_metadata() {
            Ok(_) if self.may_replace => return self.guard.inspect(&self.path),
            Ok(found) if found.is_dir() => (
                format!(
                    "{shown} is a folder; to copy into it, name the copy itself, as in FOLDER/NAME"
                ),
                Remedy::ReplaceLocalFolder,
            ),
            Ok(_) => (format!("{shown} exists"), Remedy::ReplaceFile),
            Err(_) => return self.guard.check_outside(&self.path).map(|()| Vec::new()),
        };
        self.guard.check_outside(&self.path)?;
        Err(Error::new(ErrorKind::AlreadyExists, message).with_remedy(remedy))
    }

    /// Refuses, before any content is fetched, a copy that cannot hold the key files that it would
    /// replace. `size_of` gives the size of the copy's file at a path below its top.
    pub fn check_sizes(&self, size_of: impl Fn(&Path) -> Option<u64>) -> Result<()> {
        match self.key_files.iter().find(|key| size_of(&key.below) != Some(key.size)) {
            Some(key) => Err(would_destroy(&self.path, &key.below, key.what)),
            None => Ok(()),
        }
    }

    /// Starts a copy. Its top is not there yet: the writer makes it, under the empty path.
    pub fn begin(&self, is_folder: bool) -> Result<Partial<'_>> {
        if self.is_folder_name && !is_folder {
            return Err(Error::invalid(format!(
                "{}/ names a folder; give the file's own name there",
                self.path.display()
            )));
        }
        let folder = if self.method == Method::Merge { &self.path } else { folder_of(&self.path) };
        fs::create_dir_all(folder).map_err(cannot("write", folder))?;
        if self.is_update() {
            let mut writer = TreeWriter::new(self.path.clone(), self.path.clone());
            let anchor = Anchor::above(&self.path).map_err(cannot("write", folder))?;
            writer.update = Some(Update::new(self.guard.clone(), self.may_replace, anchor));
            return Ok(Partial { place: self, writer });
        }
        let unique = RandomState::new().hash_one(&self.path) as u32;
        let path = folder.join(format!("{PARTIAL_PREFIX}{}-{unique:08x}", std::process::id()));
        PARTIAL_COPIES.lock().push(path.clone());
        Ok(Partial { place: self, writer: TreeWriter::new(path, self.path.clone()) })
    }
}

/// A copy that is being written beside its place. It is removed when dropped, unless published.
pub struct Partial<'a> {
    place: &'a PathDestination,
    writer: TreeWriter,
}

/// Returns the entry at `below`, if real folders lead to it. Through a link, it would be outside
/// `top`.
fn entry_in(top: &Path, below: &Path) -> Option<Metadata> {
    let is_folder = |up| join(top, up).symlink_metadata().is_ok_and(|found| found.is_dir());
    let is_inside = below.ancestors().skip(1).all(is_folder);
    join(top, below).symlink_metadata().ok().filter(|_| is_inside)
}

/// Whether its folder lists this very name. A disk that ignores case finds other spellings too.
fn is_listed(path: &Path) -> bool {
    let mut entries = fs::read_dir(folder_of(path)).into_iter().flatten().flatten();
    entries.any(|entry| Some(&*entry.file_name()) == path.file_name())
}

impl Partial<'_> {
    /// Returns the writer of the copy.
    pub fn writer(&mut self) -> &mut TreeWriter {
        &mut self.writer
    }

    /// Checks the place again, and gives the copy its name. An entry that was skipped keeps its
    /// old copy. Returns the skipped entries, by their paths at the destination.
    pub fn publish(self) -> Result<Vec<Skipped>> {
        self.writer.sync()?;
        match self.place.method {
            Method::Whole => self.replace()?,
            Method::Merge => merge(&self.writer.top, &self.place.path, &self.place.guard)?,
            Method::Update => {
                sync_parent(&self.place.path).map_err(cannot("write", &self.place.path))?
            }
        }
        let at_destination =
            |entry: Skipped| Skipped { path: join(&self.place.path, &entry.path), ..entry };
        Ok(self.writer.skipped().into_iter().map(at_destination).collect())
    }

    fn replace(&self) -> Result<()> {
        let key_files = self.place.check()?;
        let kept = self.old_copies_to_keep()?;
        let is_kept = |key: &KeyFile| kept.iter().any(|kept| key.below.starts_with(kept));
        if let Some(key) = key_files.iter().find(|key| !is_kept(key) && !self.has_same(key)) {
            return Err(would_destroy(&self.place.path, &key.below, key.what));
        }
        self.take_name(&kept)
    }

    /// Whether the copy has the same bytes in the key file's place, so that no key is lost.
    fn has_same(&self, key: &KeyFile) -> bool {
        let new = &self.writer.top;
        let old = &self.place.path;
        entry_in(new, &key.below).is_some_and(|found| found.is_file() && found.len() == key.size)
            && have_same_start(&join(new, &key.below), &join(old, &key.below))
    }

    /// Returns the entries that the new copy lacks because they were skipped, and the old one has.
    fn old_copies_to_keep(&self) -> Result<Vec<&Path>> {
        let new = &self.writer.top;
        let old = &self.place.path;
        let mut kept = Vec::new();
        for below in self.writer.skipped.keys() {
            let goes_with_its_folder =
                below.ancestors().skip(1).any(|up| self.writer.is_skipped(up));
            if goes_with_its_folder || entry_in(old, below).is_none() {
                continue;
            }
            if entry_in(new, below).is_none() {
                kept.push(below.as_path());
            } else if is_listed(&join(old, below)) {
                return Err(Error::invalid(format!(
                    "{} can be neither replaced nor kept, because this disk takes its name for \
                     that of another entry; move it away",
                    join(old, below).display()
                )));
            }
        }
        Ok(kept)
    }

    /// Renames the copy to its destination, and moves the `kept` entries of the old tree into it.
    fn take_name(&self, kept: &[&Path]) -> Result<()> {
        let own = &self.writer.top;
        let destination = &self.place.path;
        let failed = cannot("write", destination);
        let mut copies = PARTIAL_COPIES.lock();
        let old = destination.symlink_metadata().ok().filter(|_| self.place.may_replace);
        let must_exchange = old.as_ref().is_some_and(|old| {
            old.is_dir() || own.symlink_metadata().is_ok_and(|new| new.is_dir())
        });
        let renamed = match old {
            Some(_) if must_exchange => exchange(own, destination),
            Some(_) => fs::rename(own, destination),
            None => rename_to_new(own, destination),
        };
        renamed.map_err(&failed)?;
        // Our name now stands for the old tree, which only this function may remove.
        copies.retain(|copy| copy != own);
        if !must_exchange {
            return sync_parent(destination).map_err(failed);
        }
        let finish = || {
            for below in kept {
                move_entry(&join(own, below), &join(destination, below), false)?;
                sync_parent(&join(destination, below))?;
            }
            sync_parent(destination)?;
            remove_tree(own)
        };
        finish().map_err(|cause| {
            let new = destination.display();
            let old = own.display();
            Error::io(format!("{new} is the new copy, but the old one is left in {old}"), cause)
        })
    }
}

impl Drop for Partial<'_> {
    fn drop(&mut self) {
        let mut copies = PARTIAL_COPIES.lock();
        for unpublished in copies.extract_if(.., |copy| *copy == self.writer.top) {
            let _ = remove_tree(&unpublished);
        }
    }
}
