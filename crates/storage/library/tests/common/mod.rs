//! A library in memory, whose store's requests are recorded.
#![allow(dead_code, reason = "each test file uses its own part")]

use std::collections::BTreeMap;
use std::sync::Arc;

use veilram_error::Result;
use veilram_library::{BlockLayout, Padding, PrivateFolder, Publication, Summary};
use veilram_store::{MemoryStore, Observed, Recorder, Store};

pub const BLOCK: usize = 64;

pub type Files = BTreeMap<String, Vec<u8>>;

/// Files with these names and sizes in blocks. No two blocks in them are alike.
pub fn files<Name: ToString>(sizes: impl IntoIterator<Item = (Name, usize)>) -> Files {
    let file = |(name, blocks): (Name, usize)| {
        let name = name.to_string();
        let words = (0..).flat_map(|number| format!("{name} {number} ").into_bytes());
        let content = words.take(blocks * BLOCK - blocks % 3).collect();
        (name, content)
    };
    sizes.into_iter().map(file).collect()
}

pub struct Library {
    pub scratch: tempfile::TempDir,
    pub folder: PrivateFolder,
    pub block_size: usize,
    pub memory: Arc<MemoryStore>,
    pub recorder: Arc<Recorder>,
    pub store: Arc<dyn Store>,
}

impl Library {
    pub fn new() -> Self {
        Self::in_store(Arc::default())
    }

    pub fn in_store(memory: Arc<MemoryStore>) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let folder = PrivateFolder::create(&scratch.path().join("gateway"), None).unwrap();
        let recorder = Arc::new(Recorder::default());
        let store = Observed::wrap(memory.clone(), recorder.clone());
        Self { scratch, folder, block_size: BLOCK, memory, recorder, store }
    }

    pub fn publish(&self, files: &Files) -> Result<Summary> {
        let publication = Publication {
            layout: BlockLayout { block_size: self.block_size as u64, padding: Padding::Auto },
            force: true,
            files: files.iter().map(|(name, content)| (name.clone(), content.len() as u64)),
            open: |name: &str| Ok(&files[name][..]),
        };
        self.folder.publish(self.store.clone(), publication, &mut |_| Ok(()))
    }
}
