//! A library in memory, whose store's requests are recorded.
#![allow(dead_code, reason = "each test file uses its own part")]

pub mod served;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;

use veilram_error::Result;
use veilram_library::{
    Arrangement, BlockLayout, Date, Document, Gateway, PrivateFolder, Publication, Resources,
    Summary,
};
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

#[derive(Clone)]
pub struct Library {
    pub scratch: Arc<tempfile::TempDir>,
    pub folder: PrivateFolder,
    pub block_size: usize,
    pub arrangement: Arrangement,
    pub force: bool,
    pub drops_uploads: bool,
    pub memory: Arc<MemoryStore>,
    pub recorder: Arc<Recorder>,
    pub store: Arc<dyn Store>,
}

impl Library {
    pub fn new() -> Self {
        Self::in_store(Arc::default())
    }

    pub fn in_partitions() -> Self {
        Self { arrangement: Arrangement::Partitions, force: false, ..Self::new() }
    }

    pub fn in_store(memory: Arc<MemoryStore>) -> Self {
        let scratch = Arc::new(tempfile::tempdir().unwrap());
        let folder = PrivateFolder::create(&scratch.path().join("gateway"), None).unwrap();
        let recorder = Arc::new(Recorder::default());
        let store = Observed::wrap(memory.clone(), recorder.clone());
        Self {
            scratch,
            folder,
            block_size: BLOCK,
            arrangement: Arrangement::Auto,
            force: true,
            drops_uploads: false,
            memory,
            recorder,
            store,
        }
    }

    pub fn publish(&self, files: &Files) -> Result<Summary> {
        let layout = BlockLayout {
            block_size: self.block_size as u64,
            arrangement: self.arrangement,
            ..BlockLayout::default()
        };
        let documents: Vec<_> =
            files.iter().map(|(name, content)| document(name, content.len() as u64)).collect();
        let open = |name: &str| Ok(Box::new(&files[name][..]) as Box<dyn Read>);
        let publication = Publication {
            force: self.force,
            drops_uploads: self.drops_uploads,
            ..Publication::new(layout, &documents, &open)
        };
        self.folder.publish(self.store.clone(), publication, &mut |_, _| Ok(()))
    }

    pub fn open(&self, ram: u64) -> Result<Gateway> {
        Gateway::open(
            &self.folder,
            self.store.clone(),
            Resources { ram, cache: 1 << 20 },
            &|_, _| Ok(()),
        )
    }
}

pub fn document(name: &str, size: u64) -> Document {
    Document::new(name.into(), size, Date::new(size as i64, 0))
}
