//! Writing, syncing, reading and deleting the objects of a folder store.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use rustix::fs::OFlags;
use veilram_error::Result;
use veilram_system::files::{close, free_bytes, sync_folder};

use super::FolderStore;
use super::conflict::{ROOT, check_no_copies};
use super::files::{is_absent, is_at_or_below};
use super::read_ahead::read_cached_or_request;
use crate::{BlobStore, Read};

impl BlobStore for FolderStore {
    fn is_shared(&self) -> bool {
        false
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.files.evict(name);
        self.try_put(name, bytes).map_err(self.failed("write", name))
    }

    fn sync(&self, names: &[String]) -> Result<()> {
        let mut folders = BTreeSet::new();
        for name in names {
            let appending = (self.appender.lock().as_ref())
                .filter(|open| open.name == *name)
                .map(|open| (open.file.clone(), open.name_is_durable));
            let (file, name_is_durable) = match appending {
                Some(known) => known,
                None => (self.files.cached(name).map_err(self.failed("sync", name))?, false),
            };
            file.sync_data().map_err(self.failed("sync", name))?;
            if !name_is_durable {
                folders.extend(folders_above(name));
            }
        }
        // A new file's name is durable only once the folders above it are synced too.
        for folder in folders.into_iter().rev() {
            sync_folder(&self.files.path(folder)).map_err(self.failed("sync", ""))?;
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
            let bytes = self.files.get(name, most)?;
            match (name, &bytes) {
                (ROOT, Some(_)) => self.check_sole_writer(false)?,
                (ROOT, None) => check_no_copies(self.files.root())?,
                _ => {}
            }
            Ok(bytes)
        };
        get().map_err(self.failed("read", name))
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        // The disk starts on every range that is not cached before this waits for any of them.
        let is_batch = reads.len() > 1;
        let mut missed = Vec::new();
        for read in reads {
            let file = self.files.cached(&read.name).map_err(self.failed("read", &read.name))?;
            if !(is_batch && read_cached_or_request(&file, read)) {
                missed.push(read);
            }
        }
        missed.into_iter().try_for_each(|read| {
            self.files
                .cached(&read.name)
                .and_then(|file| file.read_exact_at(read.buffer, read.offset))
                .map_err(self.failed("read", &read.name))
        })
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        match fs::symlink_metadata(self.files.path(name)) {
            Ok(found) => Ok(found.is_file().then_some(found.len())),
            Err(cause) if is_absent(&cause) => Ok(None),
            Err(cause) => Err(self.failed("read", name)(cause)),
        }
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let entries = match fs::read_dir(self.files.path(folder)) {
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
        let path = self.files.path(name);
        self.check_before_destroying().map_err(self.failed("delete", name))?;
        self.forget(name);
        self.conflicts.lock().set_log_size(name, None);
        let deleted = fs::symlink_metadata(&path).and_then(|found| match found.is_dir() {
            true => {
                // What cannot be kept is deleted with the rest.
                let _ = self.spares.keep_from(&path);
                fs::remove_dir_all(&path)
            }
            false => fs::remove_file(&path),
        });
        match deleted {
            Err(cause) if !is_absent(&cause) => Err(self.failed("delete", name)(cause)),
            _ => Ok(()),
        }
    }

    fn free_bytes(&self) -> Option<u64> {
        free_bytes(self.files.root())
    }
}

impl FolderStore {
    fn try_put(&self, name: &str, bytes: &[u8]) -> io::Result<()> {
        self.check_sole_writer(false)?;
        let _writing = self.spares.supply(self.files.path(name), bytes.len() as u64);
        // The file is not truncated first, so that writing the same bytes again loses nothing.
        let mut file = self.files.open(name, OFlags::WRONLY | OFlags::CREATE)?;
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
        if self.files.get(name, most)?.as_deref() != expected {
            return Ok(false);
        }
        let temporary = format!("{name}.new");
        let mut file =
            self.files.open(&temporary, OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        close(file)?;
        // The sync may have taken long enough for another machine's write to arrive.
        self.check_sole_writer(false)?;
        let mut conflicts = self.conflicts.lock();
        fs::rename(self.files.path(temporary), self.files.path(name))?;
        if name == ROOT {
            conflicts.set_root(bytes);
        }
        drop(conflicts);
        self.forget(name);
        folders_above(name).try_for_each(|folder| sync_folder(&self.files.path(folder)))?;
        Ok(true)
    }

    /// Closes the object or log `name`, or all in the folder `name`.
    fn forget(&self, name: &str) {
        self.files.evict_tree(name);
        self.appender.lock().take_if(|open| is_at_or_below(&open.name, name));
    }
}

fn folders_above(name: &str) -> impl Iterator<Item = &Path> {
    Path::new(name).ancestors().skip(1)
}
