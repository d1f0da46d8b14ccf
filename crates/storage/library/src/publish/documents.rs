//! Finding the files to publish, and leaving out those that readers must not get.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, openat};
use veilram_destination::{cause_of_walk, is_key_file, own_folder};
use veilram_error::{Error, Result, Skipped};
use veilram_system::files::cannot;
use walkdir::{DirEntry, WalkDir};

use crate::limits::{check_file_count, check_name};

/// Says what a file or a folder is, if it holds Veilram's keys, state or storage.
fn private_kind(path: &Path) -> Result<Option<&'static str>> {
    if path.is_file() {
        return Ok(is_key_file(path).map_err(cannot("read", path))?.then_some("a key file"));
    }
    Ok(own_folder(path))
}

/// The files below a folder.
pub struct Documents {
    root: PathBuf,
    /// The files' paths below the folder and their sizes, sorted.
    pub files: Vec<(String, u64)>,
    /// How many hidden files and folders were left out. A folder counts once.
    pub hidden: u64,
    /// What is never published: keys and the folders that hold them, links and special files.
    pub excluded: Vec<Skipped>,
}

impl Documents {
    /// Walks the folder. A name that starts with a dot is left out, unless `with_hidden`.
    pub fn find(root: &Path, with_hidden: bool) -> Result<Self> {
        if root.is_file() {
            return Err(Error::invalid(format!("{} is a file; name a folder", root.display())));
        }
        if let Some(what) = private_kind(root)? {
            let why = format!("{} is {what}, which is never published", root.display());
            return Err(Error::invalid(why));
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
            found.hidden += u64::from(is_hidden);
            let is_published = !is_hidden && found.add(&entry)?;
            if !is_published && entry.file_type().is_dir() {
                walk.skip_current_dir();
            }
        }
        found.files.sort();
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
            self.files.push((name.to_owned(), about.len()));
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
        let file = name.split('/').try_fold(File::open(&self.root)?, step)?;
        if file.metadata()?.is_file() {
            Ok(file)
        } else {
            Err(io::Error::other("it is no longer a file"))
        }
    }
}
