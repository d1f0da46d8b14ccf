//! Files on a vault in memory, or on a plain block store.
#![allow(dead_code, reason = "each test file uses its own part")]

mod both;

use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use both::{Blocks, on_both_stores};
use veilram_crypto::Stream;
use veilram_error::Result;
use veilram_fs::store::MemoryBlocks;
use veilram_fs::{Existing, FileSystem, Kind, PutOptions, Source, VaultPath};
use veilram_store::{MemoryStore, Observed, Recorder};
use veilram_vault::server::LocalServer;
use veilram_vault::{MemoryHeadStore, Secret, Settings, Shape, Vault};

/// Each path with its content, or `None` for a folder.
pub type Tree = BTreeMap<String, Option<Vec<u8>>>;

pub struct Rig {
    pub store: Arc<MemoryStore>,
    pub recorder: Arc<Recorder>,
    pub heads: Arc<MemoryHeadStore>,
    pub random: Stream,
    pub threads: bool,
    /// If this is set, it holds the blocks, and there is no vault.
    plain: Option<Arc<MemoryBlocks>>,
}

impl Rig {
    pub fn new(blocks: Blocks, seed: u64, capacity: u64) -> Self {
        Self::with_block_size(blocks, seed, 1024, capacity)
    }

    pub fn with_block_size(blocks: Blocks, seed: u64, block_size: u64, capacity: u64) -> Self {
        let (store, recorder, heads) = Default::default();
        let mut rig = Self {
            store,
            recorder,
            heads,
            random: Stream::seeded(seed),
            threads: false,
            plain: None,
        };
        match blocks {
            Blocks::Memory => rig.plain = Some(MemoryBlocks::new(block_size, capacity)),
            Blocks::Vault => {
                let server = LocalServer::over(rig.store.clone()).unwrap();
                Vault::create(server, b"p", Shape::of_levels(capacity, block_size), rig.settings())
                    .unwrap();
            }
        }
        rig
    }

    pub fn settings(&mut self) -> Settings {
        let mut settings = Settings::seeded(self.heads.clone(), self.random.word().into());
        settings.threads = self.threads;
        settings
    }

    pub fn open(&mut self) -> Result<FileSystem> {
        if let Some(blocks) = &self.plain {
            return Ok(FileSystem::new(Arc::new(blocks.open(self.random.word().into()))));
        }
        let server = LocalServer::over(Observed::wrap(self.store.clone(), self.recorder.clone()))?;
        let vault = Vault::open(server, Secret::Password(b"p"), self.settings())?;
        Ok(FileSystem::new(Arc::new(vault)))
    }

    pub fn bytes(&mut self, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.random.fill(&mut bytes);
        bytes
    }
}

pub fn path(text: &str) -> VaultPath {
    VaultPath::parse(text).unwrap()
}

pub fn put(fs: &FileSystem, source: &Source<'_>, name: &str, existing: Existing) -> Result<u64> {
    let options = PutOptions { existing, bulk: false };
    Ok(fs.put(source, &path(name), options, &mut |_, _| {})?.copied.files)
}

pub fn write(fs: &FileSystem, name: &str, bytes: &[u8]) -> Result<u64> {
    put(fs, &Source::bytes(bytes), name, Existing::ReplaceFile)
}

pub fn read(fs: &FileSystem, name: &str, pad: bool) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs.with_pad(pad).get_stream(&path(name), &mut bytes, &mut |_, _| {}).map(|_| bytes)
}

pub fn tree_of(fs: &FileSystem) -> Tree {
    let listed = fs.list(&path("/"), true, false).unwrap().into_iter().map(|entry| {
        let name = entry.path.to_str().unwrap().to_owned();
        let content =
            (entry.attributes.kind == Kind::File).then(|| read(fs, &name, false).unwrap());
        assert_eq!(entry.attributes.size as usize, content.as_ref().map_or(0, Vec::len));
        (name, content)
    });
    listed.collect()
}

/// Once all is removed, only the superblock and the root may take room.
pub fn assert_leaks_nothing(fs: &FileSystem) {
    write(fs, "last", b"").unwrap();
    for entry in fs.list(&path("/"), false, false).unwrap() {
        fs.remove(&VaultPath::parse(entry.path).unwrap(), true).unwrap();
    }
    assert_eq!(fs.store().usage().unwrap().used, 2);
}
