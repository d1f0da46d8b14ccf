//! Publishing: a whole new master, and then one atomic change of the private folder.
//!
//! So the store does not learn which files changed, and a crash leaves the edition before.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, openat};
use veilram_base::files::cannot;
use veilram_base::{Error, Result};
use veilram_crypto::Entropy;
use veilram_store::Store;

use crate::Folder;
use crate::catalogue::MAX_FILES;
use crate::master::{Edition, Layout, MASTERS, Summary, Writer};

/// The files below a folder.
pub struct Documents {
    root: PathBuf,
    /// Their paths below it.
    pub names: Vec<String>,
    /// Their size.
    pub bytes: u64,
    /// Links and special files. A link is not followed, since it may lead to anything.
    pub skipped: Vec<PathBuf>,
}

impl Documents {
    /// Walks the folder.
    pub fn find(root: &Path) -> Result<Self> {
        if root.is_file() {
            return Err(Error::invalid(format!("{} is a file; name a folder", root.display())));
        }
        let mut found =
            Self { root: root.to_owned(), names: Vec::new(), bytes: 0, skipped: Vec::new() };
        let mut folders = vec![String::new()];
        while let Some(prefix) = folders.pop() {
            let path = root.join(&prefix);
            if Folder::is_at(&path) && path.join("publish.lock").exists() {
                return Err(Error::invalid(format!(
                    "{} is a library's private folder, which must not be published",
                    path.display()
                )));
            }
            for entry in fs::read_dir(&path).map_err(cannot("list", &path))? {
                let entry = entry.map_err(cannot("list", &path))?;
                let about = entry.metadata().map_err(cannot("read", &entry.path()))?;
                match entry.file_name().to_str() {
                    _ if !about.is_dir() && !about.is_file() => found.skipped.push(entry.path()),
                    Some(name) if about.is_dir() => folders.push(format!("{prefix}{name}/")),
                    Some(_) if found.names.len() == MAX_FILES => {
                        return Err(Error::invalid("a library has at most 2^20 files"));
                    }
                    Some(name) => {
                        found.names.push(format!("{prefix}{name}"));
                        found.bytes += about.len();
                    }
                    None => {
                        let why = "has a name that is not UTF-8; rename it";
                        return Err(Error::invalid(format!("{} {why}", entry.path().display())));
                    }
                }
            }
        }
        found.names.sort();
        Ok(found)
    }

    /// Each name, with its file.
    pub fn open(&self) -> impl Iterator<Item = Result<(String, File)>> {
        self.names.iter().map(|name| {
            let file = self.open_below(name).map_err(cannot("read", &self.root.join(name)))?;
            Ok((name.clone(), file))
        })
    }

    /// Follows no link that has taken the place of a file or a folder since the walk.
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

impl Folder {
    /// Replaces the collection. If a gateway is running, this returns once that serves the new one.
    /// `progress` is told the bytes so far.
    pub fn publish(
        &self,
        store: &Arc<dyn Store>,
        layout: Layout,
        mut files: impl Iterator<Item = Result<(String, impl Read)>>,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Summary> {
        layout.check()?;
        let _lock = self.lock_to_publish()?;
        let (edition, mut done) = (Edition::new(layout, &Entropy::from_os()?), 0);
        let mut writer = Writer::new(edition.clone(), store);
        let added = files.try_for_each(|file| {
            let (name, mut content) = file?;
            writer.add(&name, &mut content, &mut |bytes| {
                done += bytes;
                progress(done);
            })
        });
        let (edition, summary) = (added.and_then(|()| writer.finish()))
            .inspect_err(|_| drop(store.delete(&edition.folder())))?;
        self.commit(edition.clone())?;
        self.await_gateway(&edition)?;
        // The store may show anything here, even the inside of a link.
        let is_old =
            |id: &&String| **id != edition.id() && hex::decode_to_slice(id, &mut [0; 8]).is_ok();
        for old in store.list(MASTERS)?.iter().filter(is_old) {
            store.delete(&format!("{MASTERS}/{old}"))?;
        }
        Ok(summary)
    }
}
