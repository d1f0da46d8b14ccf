//! Writing, syncing, reading and deleting the objects of an SFTP store.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use veilram_error::Result;
use veilram_store::{BlobStore, Read};

use crate::failure::{Attempt, Failure, if_present};
use crate::folder::{FILES_AT_ONCE, Folder};
use crate::protocol::{Access, File, read_ranges};
use crate::store::SftpStore;

impl BlobStore for SftpStore {
    fn is_shared(&self) -> bool {
        false
    }

    fn put(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let mut part = None;
        let put =
            |folder: &Folder| folder.replace(name, &mut part, |to| to.write_durably(0, bytes));
        self.client.worded("write", name, self.client.run(put))
    }

    fn sync(&self, names: &[String]) -> Result<()> {
        let synced = self.client.run(|folder| {
            let is_due = |name: &&str| !folder.link.handles.lock().has_log(name);
            let due: Vec<_> = names.iter().map(String::as_str).filter(is_due).collect();
            folder.sync_paths(&due.iter().map(|name| folder.path(name)).collect::<Vec<_>>())?;
            folder.sync_names(&due)
        });
        match names {
            [name] => self.client.worded("sync", name, synced),
            _ => self.client.worded("sync a file in", "", synced),
        }
    }

    fn swap(&self, name: &str, expected: Option<&[u8]>, bytes: &[u8]) -> Result<bool> {
        let most = expected.map_or(0, <[u8]>::len).max(bytes.len()) as u64 + 1;
        let mut part = None;
        let swapped = self.client.run(|folder| {
            let found = if_present(folder.get(name, 0, most))?;
            if part.is_some() && found.as_deref() == Some(bytes) {
                // An earlier try got as far as the renaming.
                return folder.sync_names(&[name]).map(|()| true);
            }
            if found.as_deref() != expected {
                return folder.check_token().map(|()| false);
            }
            folder.replace(name, &mut part, |to| to.write_durably(0, bytes)).map(|()| true)
        });
        self.client.worded("write", name, swapped)
    }

    fn get(&self, name: &str, most: u64) -> Result<Option<Vec<u8>>> {
        let bytes = self.client.run(|folder| folder.get(name, 0, most));
        self.client.worded("read", name, if_present(bytes))
    }

    fn read(&self, reads: &mut [Read<'_>]) -> Result<()> {
        for reads in reads.chunks_mut(FILES_AT_ONCE) {
            let outcome = self.client.run(|folder| read_batch(folder, reads));
            match (&outcome, &mut *reads) {
                (_, [read]) => self.client.worded("read", &read.name, outcome)?,
                (Err(Failure::Absent), reads) => {
                    // Reading them one by one finds the name for the message.
                    reads.chunks_mut(1).try_for_each(|read| self.read(read))?;
                }
                _ => self.client.worded("read", "", outcome)?,
            }
        }
        Ok(())
    }

    fn size(&self, name: &str) -> Result<Option<u64>> {
        let found = self.client.run(|folder| folder.connection().lstat(&folder.path(name)).wait());
        let found = self.client.worded("read", name, if_present(found))?;
        Ok(found.filter(|found| found.is_file()).map(|found| found.size))
    }

    fn list(&self, name: &str) -> Result<Vec<String>> {
        let names = self.client.run(|folder| folder.list(name));
        let mut names = self.client.worded("list", name, names)?;
        names.retain(|entry| !(name.is_empty() && entry == "lock"));
        Ok(names)
    }

    fn delete(&self, name: &str) -> Result<()> {
        let deleted = self.client.run(|folder| {
            let removed = folder.remove_tree(name);
            folder.link.handles.lock().forget(name);
            removed.and_then(|()| folder.check_token())
        });
        self.client.worded("delete", name, deleted)
    }

    fn free_bytes(&self) -> Option<u64> {
        self.client.run(|folder| folder.connection().free_bytes(&folder.base)).ok().flatten()
    }
}

fn read_batch(folder: &Folder, reads: &mut [Read<'_>]) -> Attempt<()> {
    let files = open_all(folder, reads.iter().map(|read| read.name.clone()).collect())?;
    read_ranges(reads.iter_mut().map(|read| (&*files[&read.name], read.offset, &mut *read.buffer)))
}

/// Opens those of the objects that are not open yet, in one round trip.
fn open_all(folder: &Folder, names: BTreeSet<String>) -> Attempt<BTreeMap<String, Arc<File>>> {
    let (mut files, mut opening) = (BTreeMap::new(), Vec::new());
    let mut handles = folder.link.handles.lock();
    let era = handles.era();
    for name in names {
        match handles.object(&name) {
            Some(file) => _ = files.insert(name, file),
            None => opening.push((folder.open(&name, Access::Read), name)),
        }
    }
    drop(handles);
    // All answers are taken before any failure, since a file that nobody takes is never closed.
    let opened: Vec<_> = opening.into_iter().map(|(file, name)| (file.wait(), name)).collect();
    for (file, name) in opened {
        let file = Arc::new(file?);
        folder.link.handles.lock().keep_object(&name, file.clone(), era);
        files.insert(name, file);
    }
    Ok(files)
}
