//! Writing new objects over the files of deleted ones.
//!
//! Making a file, clearing its pages and freeing them again takes longer than writing it. So while the store's
//! lock is held, the files of a deleted folder are moved to `lock/spare`, and are handed to the next objects.
//! Whoever can write in the store can plant links there, so those folders are reached by their handles alone.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{
    Access, AtFlags, CWD, Dir, FileType, Mode, OFlags, RenameFlags, Stat, accessat, openat,
    renameat, renameat_with, statat, unlinkat,
};
use veilram_system::files::free_bytes;
use veilram_system::owner;

const FOLDER: &str = "spare";
/// A smaller file is made as quickly as it is moved.
const LEAST_SIZE: u64 = 64 << 10;
const MOST_BYTES: u64 = 1 << 30;
/// Nothing is kept on a disk with less room than this.
const LEAST_FREE_BYTES: u64 = 4 << 30;

pub(super) struct Spares {
    /// The store's folder `lock`.
    above: PathBuf,
    least_free_bytes: u64,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_keeping: bool,
    folder: Option<OwnedFd>,
    /// The size of each file, and the number that is its name.
    files: BTreeSet<(u64, u64)>,
    bytes: u64,
    next_number: u64,
    /// The files that are being written. One that is deleted meanwhile must not become another object's.
    open: Vec<PathBuf>,
}

/// Keeps a file from becoming a spare while it is written.
pub(super) struct Writing<'a>(&'a Spares, PathBuf);

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        let open = &mut self.0.state.lock().open;
        open.iter().position(|path| *path == self.1).map(|at| open.swap_remove(at));
    }
}

impl Spares {
    pub fn new(root: &Path) -> Self {
        Self {
            above: root.join("lock"),
            least_free_bytes: LEAST_FREE_BYTES,
            state: Mutex::default(),
        }
    }

    /// Deletes all spares, also those of a process that was killed, and says whether to keep new ones.
    pub fn reset(&self, is_keeping: bool) {
        self.clear(&mut self.state.lock(), is_keeping);
    }

    fn clear(&self, state: &mut State, is_keeping: bool) {
        *state = State { is_keeping, open: std::mem::take(&mut state.open), ..State::default() };
        // What cannot be deleted now is tried again by the next holder of the lock.
        let _ = self.delete_folder();
    }

    /// Gives the spares' room back to a disk that has filled up.
    pub fn give_back(&self) {
        let mut state = self.state.lock();
        if state.is_keeping {
            self.clear(&mut state, true);
        }
    }

    fn delete_folder(&self) -> io::Result<()> {
        let above = open_folder(CWD, &self.above)?;
        let folder = open_folder(&above, FOLDER.as_ref())?;
        for entry in Dir::read_from(&folder)? {
            let _ = unlinkat(&folder, entry?.file_name(), AtFlags::empty());
        }
        Ok(unlinkat(above, FOLDER, AtFlags::REMOVEDIR)?)
    }

    /// Takes the files that are worth keeping out of a folder which is about to be deleted.
    pub fn keep_from(&self, path: &Path) -> io::Result<()> {
        if !self.state.lock().is_keeping || free_bytes(path).unwrap_or(0) < self.least_free_bytes {
            return Ok(());
        }
        let from = open_folder(CWD, path)?;
        for entry in Dir::read_from(&from)? {
            let entry = entry?;
            let name = entry.file_name();
            let Some(size) = reusable_size(&from, name) else { continue };
            let state = &mut *self.state.lock();
            let is_open = state.open.iter().any(|open| open.starts_with(path));
            if is_open || !state.is_keeping || state.bytes + size > MOST_BYTES {
                break;
            }
            let to = match &state.folder {
                Some(folder) => folder,
                None => {
                    let above = open_folder(CWD, &self.above)?;
                    owner::create_folders(&self.above.join(FOLDER), 0o777)?;
                    state.folder.insert(open_folder(above, FOLDER.as_ref())?)
                }
            };
            renameat(&from, name, to, state.next_number.to_string())?;
            state.files.insert((size, state.next_number));
            state.next_number += 1;
            state.bytes += size;
        }
        Ok(())
    }

    /// Announces a write of so many bytes to `path`, and puts a spare there unless there is a file already.
    pub fn supply(&self, path: PathBuf, size: u64) -> Writing<'_> {
        let state = &mut *self.state.lock();
        state.open.push(path.clone());
        let near =
            [state.files.range((size, 0)..).next(), state.files.range(..(size, 0)).next_back()];
        let nearest = near.into_iter().flatten().min_by_key(|(other, _)| other.abs_diff(size));
        if let (Some(&spare), Some(folder), LEAST_SIZE..) = (nearest, &state.folder, size) {
            state.files.remove(&spare);
            state.bytes -= spare.0;
            let name = spare.1.to_string();
            let rename =
                || renameat_with(folder, &name, CWD, &path, RenameFlags::NOREPLACE).is_ok();
            let make_folder =
                || path.parent().is_some_and(|up| owner::create_folders(up, 0o777).is_ok());
            let is_own = statat(folder, &name, AtFlags::SYMLINK_NOFOLLOW)
                .is_ok_and(|found| is_sole_link(&found));
            if !(is_own && (rename() || make_folder() && rename())) {
                let _ = unlinkat(folder, &name, AtFlags::empty());
            }
        }
        Writing(self, path)
    }
}

fn open_folder(within: impl std::os::fd::AsFd, path: &Path) -> io::Result<OwnedFd> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(within, path, flags, Mode::empty())?)
}

/// A file with another link belongs to a copy of the store as well.
fn is_sole_link(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode) == FileType::RegularFile && found.st_nlink == 1
}

fn reusable_size(folder: &OwnedFd, name: &CStr) -> Option<u64> {
    let found = statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok().filter(is_sole_link)?;
    accessat(folder, name, Access::READ_OK | Access::WRITE_OK, AtFlags::EACCESS).ok()?;
    Some(found.st_size as u64).filter(|&size| size >= LEAST_SIZE)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};
    use std::time::Duration;

    use super::*;
    use crate::{BlobStore, FolderStore, Lockable};

    const SIZE: usize = LEAST_SIZE as usize;

    fn store(root: &Path, least_free_bytes: u64) -> FolderStore {
        let spares = Spares { least_free_bytes, ..Spares::new(root) }.into();
        FolderStore { spares, ..FolderStore::new(root) }
    }

    fn content(store: &FolderStore, name: &str) -> Option<Vec<u8>> {
        store.get(name, u64::MAX).unwrap()
    }

    #[test]
    fn a_deleted_file_serves_an_object_of_any_size() {
        for (size, least_free) in [(SIZE, 0), (3 * SIZE, 0), (SIZE, u64::MAX)] {
            let root = tempfile::tempdir().unwrap();
            let store = store(root.path(), least_free);
            let _lock = store.acquire_lock(Duration::ZERO).unwrap();
            store.put("runs/old/0", &vec![1; 2 * SIZE]).unwrap();
            let old = fs::File::open(root.path().join("runs/old/0")).unwrap();
            store.delete("runs/old").unwrap();
            assert_eq!(
                (content(&store, "runs/old/0"), store.list("runs").unwrap()),
                (None, vec![])
            );
            store.put("runs/new/0", &vec![2; size]).unwrap();
            assert!(content(&store, "runs/new/0") == Some(vec![2; size]));
            assert_eq!(old.metadata().unwrap().nlink(), u64::from(least_free == 0));
        }
    }

    #[test]
    fn neither_a_linked_copy_nor_a_present_object_is_touched() {
        let root = tempfile::tempdir().unwrap();
        let store = store(root.path(), 0);
        let _lock = store.acquire_lock(Duration::ZERO).unwrap();
        for name in ["linked/0", "plain/0", "present/0"] {
            store.put(name, &[1; SIZE]).unwrap();
        }
        fs::hard_link(root.path().join("linked/0"), root.path().join("copy")).unwrap();
        store.delete("linked").unwrap();
        store.put("new/0", &[2; SIZE]).unwrap();
        assert!(content(&store, "copy") == Some(vec![1; SIZE]));

        let present = fs::File::open(root.path().join("present/0")).unwrap();
        store.delete("plain").unwrap();
        store.put("present/0", &[1; SIZE]).unwrap();
        assert_eq!(present.metadata().unwrap().nlink(), 1);
    }

    #[test]
    fn a_file_that_is_deleted_while_it_is_written_goes_to_no_other_object() {
        let root = tempfile::tempdir().unwrap();
        let store = store(root.path(), 0);
        let _lock = store.acquire_lock(Duration::ZERO).unwrap();
        store.put("old/0", &[1; SIZE]).unwrap();
        let _writing = store.spares.supply(root.path().join("old/0"), LEAST_SIZE);
        let late = fs::File::options().write(true).open(root.path().join("old/0")).unwrap();
        store.delete("old").and_then(|()| store.put("new/0", &[2; SIZE])).unwrap();
        late.set_len(1).unwrap();
        assert!(content(&store, "new/0") == Some(vec![2; SIZE]));
    }

    #[test]
    fn a_planted_link_leads_to_no_file_outside() {
        for (link, target) in [("lock", ""), ("lock/spare", "spare")] {
            let [root, outside] = [(); 2].map(|()| tempfile::tempdir().unwrap());
            let victim = outside.path().join("spare/0");
            fs::create_dir(outside.path().join("spare")).unwrap();
            fs::write(&victim, [9; SIZE]).unwrap();
            fs::create_dir_all(root.path().join(link).parent().unwrap()).unwrap();
            symlink(outside.path().join(target), root.path().join(link)).unwrap();
            let store = store(root.path(), 0);
            store.spares.reset(true);
            store.put("old/0", &[1; SIZE]).and_then(|()| store.delete("old")).unwrap();
            store.put("new/0", &[2; SIZE]).unwrap();
            store.spares.reset(false);
            assert!(fs::read(victim).unwrap() == [9; SIZE]);
        }
    }

    #[test]
    fn none_outlasts_the_lock_or_the_next_start() {
        let root = tempfile::tempdir().unwrap();
        let (store, spare) = (store(root.path(), 0), root.path().join("lock/spare"));
        fs::create_dir_all(&spare)
            .and_then(|()| fs::write(spare.join("7"), "of a killed process"))
            .unwrap();
        let lock = store.acquire_lock(Duration::ZERO).unwrap();
        let after_deleting = || {
            store.put("run/0", &[1; SIZE]).and_then(|()| store.delete("run")).unwrap();
            spare.exists()
        };
        assert!(!spare.exists() && after_deleting());
        drop(lock);
        assert!(!spare.exists() && !after_deleting());
    }
}
