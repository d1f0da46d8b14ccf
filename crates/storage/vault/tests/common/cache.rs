//! A machine's cache on disk, and what can befall it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use veilram_crypto::Stream;

pub struct CacheFolder {
    folder: TempDir,
    /// Its files at some earlier time.
    earlier: BTreeMap<PathBuf, Vec<u8>>,
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}

impl CacheFolder {
    pub fn new() -> Self {
        Self { folder: tempfile::tempdir().unwrap(), earlier: BTreeMap::new() }
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let read = |path: PathBuf| Some((path.clone(), fs::read(path).ok()?));
        files_in(self.path()).into_iter().filter_map(read).collect()
    }

    /// Loses it, takes it back in time, or damages one of its files.
    pub fn disturb(&mut self, random: &mut Stream) {
        let now = self.files();
        let Some((path, bytes)) = now.iter().nth(random.below(now.len().max(1) as u32) as usize)
        else {
            return;
        };
        let mut bytes = bytes.clone();
        let at = random.below(bytes.len().max(1) as u32) as usize;
        match random.below(8) {
            0 => return now.keys().for_each(|path| fs::remove_file(path).unwrap()),
            1 | 2 => {
                now.keys().for_each(|path| fs::remove_file(path).unwrap());
                let earlier = std::mem::replace(&mut self.earlier, now.clone());
                return earlier.iter().for_each(|(path, bytes)| fs::write(path, bytes).unwrap());
            }
            3 => bytes.truncate(at),
            4 => bytes[at..].iter_mut().take(1200).for_each(|byte| *byte = 0),
            5 => bytes = now.values().next_back().unwrap().clone(),
            _ => bytes.get_mut(at).into_iter().for_each(|byte| *byte ^= 1),
        }
        fs::write(path, bytes).unwrap();
    }
}
