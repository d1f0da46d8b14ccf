//! One edition of the collection: its key, its layout, and its sealed catalogue.

use std::sync::Arc;

use veilram_crypto::{Entropy, Key, TAG_SIZE, nonce};
use veilram_error::{Error, Result};
use veilram_store::BlobStore;

use crate::format::{
    BlockLayout, Contents, Date, Digest, Entry, FolderId, Listed, MASTERS, Padding, Source,
    StoredEdition, UPDATES, UndatedEntry, VERSION, Volume,
};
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
    /// Starts an edition, which counts as having the most blocks until its volume is written.
    pub fn new(layout: BlockLayout, is_update: bool, entropy: &Entropy) -> Self {
        let key = Key::from_bytes(entropy.bytes());
        let blocks = MAX_BLOCKS;
        let stored =
            StoredEdition { key, blocks, catalogue_bytes: 0, layout, is_update, uploads: 0 };
        Self { version: VERSION, stored }
    }

    /// Returns the volume that this edition has added.
    pub fn volume(&self) -> Volume {
        Volume { key: self.stored.key.clone(), blocks: self.stored.blocks }
    }

    /// Returns the edition's public name.
    pub fn id(&self) -> FolderId {
        self.volume().id()
    }

    /// Returns the store's folder that its volume lies in.
    pub fn parent(&self) -> &'static str {
        if self.stored.is_update { UPDATES } else { MASTERS }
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
        if !(1..=VERSION).contains(&self.version) {
            return Err(Error::invalid("the edition needs a newer Veilram"));
        }
        match self.stored.blocks <= MAX_BLOCKS && self.stored.catalogue_bytes <= MAX_CATALOGUE_BYTES
        {
            true => self.stored.layout.check(),
            false => Err(Error::invalid("the edition is larger than any can be")),
        }
    }

    /// Returns the blocks of its own volume.
    pub fn slots(&self, store: &Arc<dyn BlobStore>) -> Slots {
        self.volume().slots(store, self.parent(), self.stored.layout.block_size)
    }

    pub fn catalogue_name(&self) -> String {
        catalogue_name(self.parent(), self.id())
    }

    fn catalogue_key(&self) -> Key {
        self.stored.key.derive("library catalogue", &[])
    }

    pub fn write_contents(&mut self, store: &dyn BlobStore, contents: &Contents) -> Result<()> {
        let mut sealed = postcard::to_stdvec(contents)
            .map_err(|cause| Error::other(cause.to_string()).with_source(cause))?;
        // The padding keeps the size from saying much about the names.
        sealed.resize((sealed.len() + TAG_SIZE).next_power_of_two().max(4096), 0);
        self.catalogue_key().seal(&nonce([]), &[], &mut sealed);
        self.stored.catalogue_bytes = sealed.len() as u64;
        store.put(&self.catalogue_name(), &sealed)
    }

    pub fn contents(&self, store: &dyn BlobStore) -> Result<Contents> {
        let mut sealed = vec![0; self.stored.catalogue_bytes as usize];
        let name = self.catalogue_name();
        let read = veilram_store::Read { name, offset: 0, buffer: &mut sealed };
        store.read(&mut [read]).map_err(|error| explain_missing(store, error))?;
        let text = (self.catalogue_key().open(&nonce([]), &[], &mut sealed))
            .map_err(|_| Error::tampered("the library's catalogue was altered or replayed"))?;
        let contents = match self.version {
            1 => postcard::from_bytes(text).map(|entries| undated(entries, Vec::new())),
            2 => postcard::from_bytes(text).map(|(entries, digests)| undated(entries, digests)),
            _ => postcard::from_bytes(text),
        };
        let mut contents: Contents = contents.map_err(|_| {
            Error::invalid("the library's catalogue does not have the version in library.toml")
        })?;
        if self.has_old_default() {
            // Classes are made of the powers of two, so no fetch shows more of its size than it did.
            let powers: Vec<_> = contents.entries.iter().map(|entry| entry.reads).collect();
            for (entry, reads) in contents.entries.iter_mut().zip(Padding::Auto.apply(&powers)) {
                entry.reads = reads;
            }
        }
        Ok(contents)
    }
}

pub(crate) fn catalogue_name(parent: &str, volume: FolderId) -> String {
    format!("{parent}/{volume}/catalogue")
}

/// Returns the contents that a catalogue of version 1 or 2 describes.
fn undated(entries: Vec<UndatedEntry>, digests: Vec<Digest>) -> Contents {
    let source = |index| Source { digest: digests.get(index).copied(), ..Source::default() };
    let sources = (0..entries.len()).map(source).collect();
    let entry = |(name, size, first, blocks, reads)| Entry {
        file: Listed { name, size, modified: Date::UNKNOWN },
        first,
        blocks,
        reads,
        is_upload: false,
    };
    Contents { entries: entries.into_iter().map(entry).collect(), sources, earlier: Vec::new() }
}

impl Volume {
    /// Returns the volume's public name.
    pub fn id(&self) -> FolderId {
        FolderId(self.key.derive("library name", &[]).expose().as_chunks().0[0])
    }

    pub fn slots(&self, store: &Arc<dyn BlobStore>, parent: &str, block_size: u64) -> Slots {
        let per_object = (OBJECT_BYTES / block_size).max(1);
        Slots {
            store: store.clone(),
            folder: format!("{parent}/{}", self.id()),
            key: self.key.derive("library blocks", &[]),
            size: block_size as usize,
            count: self.blocks,
            run: per_object,
            per_object,
        }
    }
}
