//! Finding the files to publish, and leaving out those that readers must not get.

use std::fs::{File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};
use veilram_destination::{Patterns, cause_of_walk, is_key_file, own_folder};
use veilram_error::{Error, Result, Skipped};
use veilram_system::clock::unix_seconds;
use veilram_system::files::cannot;
use walkdir::{DirEntry, WalkDir};

use crate::format::{Date, Listed};
use crate::limits::{check_file_count, check_name};

/// A file may change again within one tick of its disk's clock, so times as recent as this prove nothing.
const COARSEST_CLOCK_SECONDS: i64 = 2;

/// A file that is to be published.
#[derive(Clone, Debug)]
pub struct Document {
    /// Its name, its date, and its size as it was found.
    pub file: Listed,
    /// It changes whenever the file does. A file without one is read to see whether it has.
    pub(crate) stamp: Option<u64>,
}

impl Document {
    /// Describes content that is no file on a disk.
    pub fn new(name: String, size: u64, modified: Date) -> Self {
        Self { file: Listed { name, size, modified }, stamp: None }
    }

    fn of_file(name: &str, about: &Metadata) -> Self {
        let times = [about.mtime(), about.mtime_nsec(), about.ctime(), about.ctime_nsec()];
        let facts = [&times.map(i64::to_le_bytes)[..], &[about.ino().to_le_bytes()]].concat();
        let stamp =
            u64::from_le_bytes(veilram_crypto::checksum(facts.as_flattened()).as_chunks().0[0]);
        let is_settled = about.ctime().max(about.mtime()) < unix_seconds() - COARSEST_CLOCK_SECONDS;
        let modified = Date::new(about.mtime(), about.mtime_nsec() as u32);
        Self { stamp: is_settled.then_some(stamp), ..Self::new(name.into(), about.len(), modified) }
    }
}

/// Says what a file or a folder is, if it holds Veilram's keys, state or storage.
fn private_kind(path: &Path) -> Result<Option<&'static str>> {
    if path.is_file() {
        return Ok(is_key_file(path).map_err(cannot("read", path))?.then_some("a key file"));
    }
    Ok(own_folder(path))
}

fn never_published(path: &Path, what: &str) -> Error {
    Error::invalid(format!("{} is {what}, which is never published", path.display()))
}

/// The files below a folder.
pub struct Documents {
    root: PathBuf,
    /// The files, sorted by their paths below the folder.
    pub files: Vec<Document>,
    /// How many hidden files and folders were left out. A folder counts once.
    pub hidden: u64,
    /// What is never published: keys and the folders that hold them, links and special files.
    pub excluded: Vec<Skipped>,
}

impl Documents {
    /// Takes a single file, under the empty name.
    pub fn one_file(path: &Path) -> Result<Self> {
        let about = path.metadata().map_err(cannot("read", path))?;
        let what = if about.is_file() { private_kind(path)? } else { Some("a special file") };
        if let Some(what) = what {
            return Err(never_published(path, what));
        }
        let files = vec![Document::of_file("", &about)];
        Ok(Self { root: path.to_owned(), files, hidden: 0, excluded: Vec::new() })
    }

    /// Walks the folder. What the patterns exclude is left out, and so is a name that starts with a dot, unless
    /// `with_hidden`.
    pub fn find(root: &Path, with_hidden: bool, patterns: &[String]) -> Result<Self> {
        let patterns = Patterns::new(root, patterns)?;
        if root.is_file() {
            return Err(Error::invalid(format!("{} is a file; name a folder", root.display())));
        }
        if let Some(what) = private_kind(root)? {
            return Err(never_published(root, what));
        }
        let mut found =
            Self { root: root.to_owned(), files: Vec::new(), hidden: 0, excluded: Vec::new() };
        // With a slash at its end, a root that is no folder is an error and not an empty walk.
        let mut walk = WalkDir::new(root.join("")).min_depth(1).into_iter();
        while let Some(entry) = walk.next() {
            let entry = entry.map_err(|error| {
                cannot("list", error.path().unwrap_or(root))(cause_of_walk(error))
            })?;
            let is_hidden = !with_hidden && entry.file_name().as_encoded_bytes().starts_with(b".");
            let below = entry.path().strip_prefix(root).unwrap_or(entry.path());
            let is_wanted = !patterns.exclude(below, entry.file_type().is_dir());
            found.hidden += u64::from(is_wanted && is_hidden);
            let is_published = is_wanted && !is_hidden && found.add(&entry)?;
            if !is_published && entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
        }
        found.files.sort_by(|a, b| a.file.name.cmp(&b.file.name));
        found.excluded.sort();
        Ok(found)
    }

    /// Notes one entry, and says whether it is published.
    fn add(&mut self, entry: &DirEntry) -> Result<bool> {
        let path = entry.path();
        let about = path.symlink_metadata().map_err(cannot("read", path))?;
        let mut exclude = |what: &str| {
            self.excluded.push(Skipped { path: path.to_owned(), cause: format!("it is {what}") });
            Ok(false)
        };
        // A link is not followed, since it may lead to anything.
        if !about.is_dir() && !about.is_file() {
            return exclude("a link or a special file");
        }
        let Some(name) = path.strip_prefix(&self.root).ok().and_then(Path::to_str) else {
            let why = "has a name that is not UTF-8; rename it";
            return Err(Error::invalid(format!("{} {why}", path.display())));
        };
        check_name(name)?;
        if let Some(what) = private_kind(path)? {
            return exclude(what);
        }
        if about.is_file() {
            self.files.push(Document::of_file(name, &about));
            check_file_count(self.files.len())?;
        }
        Ok(true)
    }

    /// Opens one of the files.
    pub fn open(&self, name: &str) -> Result<File> {
        self.open_below(name).map_err(cannot("read", &self.root.join(name)))
    }

    /// Opens a file part by part, so as to follow no link that has taken the place of a file or a
    /// folder since the walk.
    fn open_below(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let step = |above: File, part| openat(above, part, flags, Mode::empty()).map(File::from);
        let file = name.split_terminator('/').try_fold(File::open(&self.root)?, step)?;
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("it is no longer a file"))
        }
    }
}
