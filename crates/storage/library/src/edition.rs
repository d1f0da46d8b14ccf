//! One edition of the collection: its key, its layout, and its sealed catalogue.

use std::sync::Arc;

use veilram_crypto::{Entropy, Key, TAG_SIZE, nonce};
use veilram_error::{Error, Result};
use veilram_store::BlobStore;

use crate::catalogue::Catalogue;
use crate::format::{BlockLayout, Contents, FolderId, MASTERS, Padding, StoredEdition, VERSION};
use crate::limits::MAX_BLOCKS;
use crate::slots::{Slots, explain_missing};

const OBJECT_BYTES: u64 = 4 << 20;
const MAX_CATALOGUE_BYTES: u64 = 1 << 30;

/// All that is needed to open a master. It stays in the private folder, so the store cannot roll
/// it back.
#[derive(Clone)]
pub(crate) struct Edition {
    /// The version of the settings that hold it, and of its catalogue.
    pub version: u32,
    pub stored: StoredEdition,
}

impl Edition {
    /// Starts an edition, which counts as having the most blocks until its master is written.
    pub fn new(layout: BlockLayout, entropy: &Entropy) -> Self {
        let key = Key::from_bytes(entropy.bytes());
        let stored = StoredEdition { key, blocks: MAX_BLOCKS, catalogue_bytes: 0, layout };
        Self { version: VERSION, stored }
    }

    fn key(&self, purpose: &'static str) -> Key {
        self.stored.key.derive(purpose, &[])
    }

    /// Returns the edition's public name.
    pub fn id(&self) -> FolderId {
        FolderId(self.key("library name").expose().as_chunks().0[0])
    }

    pub fn folder(&self) -> String {
        format!("{MASTERS}/{}", self.id())
    }

    /// Version 1 padded to powers of two by default, and did not record whether that was a choice.
    fn has_old_default(&self) -> bool {
        self.version == 1 && self.stored.layout.padding == Padding::Pow2
    }

    pub fn layout(&self) -> BlockLayout {
        let padding =
            if self.has_old_default() { Padding::Auto } else { self.stored.layout.padding };
        BlockLayout { padding, ..self.stored.layout }
    }

    pub fn check(&self) -> Result<()> {
        match self.stored.blocks <= MAX_BLOCKS && self.stored.catalogue_bytes <= MAX_CATALOGUE_BYTES
        {
            true => self.stored.layout.check(),
            false => Err(Error::invalid("the edition is larger than any can be")),
        }
    }

    /// Returns the master's blocks.
    pub fn slots(&self, store: &Arc<dyn BlobStore>) -> Slots {
        let per_object = (OBJECT_BYTES / self.stored.layout.block_size).max(1);
        Slots {
            store: store.clone(),
            folder: self.folder(),
            key: self.key("library blocks"),
            size: self.stored.layout.block_size as usize,
            count: self.stored.blocks,
            run: per_object,
            per_object,
        }
    }

    pub fn catalogue_name(&self) -> String {
        format!("{}/catalogue", self.folder())
    }

    pub fn write_contents(&mut self, store: &dyn BlobStore, contents: &Contents) -> Result<()> {
        let mut sealed = postcard::to_stdvec(contents)
            .map_err(|cause| Error::other(cause.to_string()).with_source(cause))?;
        // The padding keeps the size from saying much about the names.
        sealed.resize((sealed.len() + TAG_SIZE).next_power_of_two().max(4096), 0);
        self.key("library catalogue").seal(&nonce([]), &[], &mut sealed);
        self.stored.catalogue_bytes = sealed.len() as u64;
        store.put(&self.catalogue_name(), &sealed)
    }

    pub fn contents(&self, store: &dyn BlobStore) -> Result<Contents> {
        let mut sealed = vec![0; self.stored.catalogue_bytes as usize];
        let name = self.catalogue_name();
        let read = veilram_store::Read { name, offset: 0, buffer: &mut sealed };
        store.read(&mut [read]).map_err(|error| explain_missing(store, error))?;
        let text = (self.key("library catalogue").open(&nonce([]), &[], &mut sealed))
            .map_err(|_| Error::tampered("the library's catalogue was altered or replayed"))?;
        let contents = match self.version {
            1 => postcard::from_bytes(text).map(|entries| Contents { entries, digests: vec![] }),
            _ => postcard::from_bytes(text),
        };
        contents.map_err(|_| {
            Error::invalid("the library's catalogue does not have the version in library.toml")
        })
    }

    pub fn catalogue(&self, store: &dyn BlobStore) -> Result<Catalogue> {
        let mut entries = self.contents(store)?.entries;
        if self.has_old_default() {
            // Classes are made of the powers of two, so no fetch shows more of its size than it did.
            let powers: Vec<_> = entries.iter().map(|entry| entry.reads).collect();
            for (entry, reads) in entries.iter_mut().zip(Padding::Auto.apply(&powers)) {
                entry.reads = reads;
            }
        }
        Ok(Catalogue::new(entries, self.layout().padding))
    }
}
