//! A local file of encrypted frames, to which frames are only ever added.
//!
//! Nothing depends on it. It is never synced, a damaged frame ends it, and what the disk does not take is
//! kept in memory.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

use veilram_crypto::{Entropy, Key, Nonce, TAG_SIZE};
use veilram_error::{Error, Result};
use veilram_system::owner::{self, OFlags};

use crate::store::BlockStore;

const PREFIX_SIZE: u64 = 4;
const OVERHEAD: u64 = PREFIX_SIZE + (size_of::<Nonce>() + TAG_SIZE) as u64;
const LONGEST_FRAME: u32 = 64 << 20;

pub(super) struct SealedFile<'a> {
    file: Option<File>,
    key: Key,
    entropy: &'a Entropy,
    in_memory: HashMap<u64, Vec<u8>>,
    /// The position of the next frame.
    pub end: u64,
}

impl<'a> SealedFile<'a> {
    /// Makes a file without a name.
    pub fn scratch(store: &'a dyn BlockStore) -> Self {
        let file = store.local_cache().and_then(|cache| {
            owner::create_folders(&cache.folder, 0o700)
                .and_then(|()| tempfile::tempfile_in(&cache.folder))
                .ok()
        });
        Self::over(file, Key::from_bytes(store.entropy().bytes()), store)
    }

    fn over(file: Option<File>, key: Key, store: &'a dyn BlockStore) -> Self {
        Self { file, key, entropy: store.entropy(), in_memory: HashMap::new(), end: 0 }
    }

    /// Opens a file of the cache for this process alone, and gives `take` each frame with its position.
    /// If another process has it, this is an empty scratch file.
    pub fn open(store: &'a dyn BlockStore, name: &str, mut take: impl FnMut(u64, &[u8])) -> Self {
        let opened = store.local_cache().and_then(|cache| {
            owner::create_folders(&cache.folder, 0o700).ok()?;
            let flags = OFlags::RDWR | OFlags::NOFOLLOW;
            let file = owner::create_file(&cache.folder.join(name), flags, 0o600).ok()?;
            file.try_lock().ok()?;
            Some(Self::over(Some(file), cache.key.derive("local file", name.as_bytes()), store))
        });
        let Some(mut sealed) = opened else { return Self::scratch(store) };
        while let Ok(frame) = sealed.get(sealed.end) {
            take(sealed.end, &frame);
            sealed.end = Self::after(sealed.end, &frame);
        }
        sealed.cut(sealed.end);
        sealed
    }

    pub fn is_on_disk(&self) -> bool {
        self.file.is_some()
    }

    /// Returns the position of the frame that follows one.
    pub fn after(position: u64, frame: &[u8]) -> u64 {
        position + OVERHEAD + frame.len() as u64
    }

    /// Adds a frame, and returns its position.
    pub fn push(&mut self, frame: &[u8]) -> u64 {
        let position = self.end;
        let write = |file: &File| {
            let sealed = self.key.seal_box(self.entropy, &position.to_le_bytes(), frame);
            file.write_all_at(
                &[&(sealed.len() as u32).to_le_bytes()[..], &sealed].concat(),
                position,
            )
        };
        if self.file.as_ref().is_none_or(|file| write(file).is_err()) {
            self.in_memory.insert(position, frame.to_vec());
        }
        self.end = Self::after(position, frame);
        position
    }

    pub fn get(&self, position: u64) -> Result<Vec<u8>> {
        let from_disk = || {
            let file = self.file.as_ref()?;
            let mut prefix = [0; PREFIX_SIZE as usize];
            file.read_exact_at(&mut prefix, position).ok()?;
            let length =
                Some(u32::from_le_bytes(prefix)).filter(|&length| length <= LONGEST_FRAME)?;
            let mut sealed = vec![0; length as usize];
            file.read_exact_at(&mut sealed, position + PREFIX_SIZE).ok()?;
            self.key.open_box(&position.to_le_bytes(), &mut sealed).ok().map(<[u8]>::to_vec)
        };
        let damaged =
            || Error::other("this machine's cache was damaged; the vault is whole, so try again");
        self.in_memory.get(&position).cloned().or_else(from_disk).ok_or_else(damaged)
    }

    /// Drops the frames from this position on.
    pub fn cut(&mut self, end: u64) {
        self.end = end;
        self.in_memory.retain(|&position, _| position < end);
        // If this fails, the next frames are written over the old ones.
        let _ = self.file.as_ref().map(|file| file.set_len(end));
    }
}
