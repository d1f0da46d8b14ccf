//! One edition of the collection: its key, its layout, and its sealed catalogue.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilram_crypto::{Entropy, Key, TAG_SIZE, nonce};
use veilram_error::{Error, Result};
use veilram_store::Store;

use crate::catalogue::{Catalogue, Entry};
use crate::layout::{Layout, MAX_BLOCKS};
use crate::padding::Padding;
use crate::slots::{Slots, explain_missing};

/// The version of the private folder and of the catalogue that is written.
pub(crate) const FORMAT: u32 = 2;
pub(crate) const MASTERS: &str = "master";
const OBJECT_BYTES: u64 = 4 << 20;

/// The BLAKE3 hash of a file's content.
pub(crate) type Digest = [u8; 32];

/// What a catalogue stores.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Contents {
    /// Sorted by name.
    pub entries: Vec<Entry>,
    /// One for each entry. Format 1 has none.
    pub digests: Vec<Digest>,
}

/// All that is needed to open a master. It stays with the gateway, so the store cannot roll it back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Edition {
    /// The version of the settings that hold it.
    #[serde(skip)]
    pub format: u32,
    #[serde(with = "hex_key")]
    key: Key,
    pub blocks: u64,
    catalogue_bytes: u64,
    layout: Layout,
}

impl Edition {
    pub fn new(layout: Layout, entropy: &Entropy) -> Self {
        let key = Key::from_bytes(entropy.bytes());
        Self { format: FORMAT, key, blocks: MAX_BLOCKS, catalogue_bytes: 0, layout }
    }

    fn key(&self, purpose: &'static str) -> Key {
        self.key.derive(purpose, &[])
    }

    /// Public.
    pub fn id(&self) -> String {
        hex::encode(&self.key("library name").expose()[..8])
    }

    pub fn folder(&self) -> String {
        format!("{MASTERS}/{}", self.id())
    }

    /// Format 1 padded to powers of two by default, and did not record whether that was a choice.
    fn has_old_default(&self) -> bool {
        self.format == 1 && self.layout.padding == Padding::Pow2
    }

    pub fn layout(&self) -> Layout {
        let padding = if self.has_old_default() { Padding::Auto } else { self.layout.padding };
        Layout { padding, ..self.layout }
    }

    pub fn check(&self) -> Result<()> {
        match self.blocks <= MAX_BLOCKS && self.catalogue_bytes <= 1 << 30 {
            true => self.layout.check(),
            false => Err(Error::invalid("the edition is larger than any can be")),
        }
    }

    pub fn slots(&self, store: &Arc<dyn Store>) -> Slots {
        let per_object = (OBJECT_BYTES / self.layout.block_size).max(1);
        Slots {
            store: store.clone(),
            folder: self.folder(),
            key: self.key("library blocks"),
            size: self.layout.block_size as usize,
            count: self.blocks,
            run: per_object,
            per_object,
        }
    }

    pub fn catalogue_name(&self) -> String {
        format!("{}/catalogue", self.folder())
    }

    pub fn write_contents(&mut self, store: &dyn Store, contents: &Contents) -> Result<()> {
        let mut sealed =
            postcard::to_stdvec(contents).map_err(|cause| Error::other(cause.to_string()))?;
        // The padding keeps the size from saying much about the names.
        sealed.resize((sealed.len() + TAG_SIZE).next_power_of_two().max(4096), 0);
        self.key("library catalogue").seal(&nonce([]), &[], &mut sealed);
        self.catalogue_bytes = sealed.len() as u64;
        store.put(&self.catalogue_name(), &sealed)
    }

    pub fn contents(&self, store: &dyn Store) -> Result<Contents> {
        let mut sealed = vec![0; self.catalogue_bytes as usize];
        let name = self.catalogue_name();
        let read = veilram_store::Read { name, offset: 0, buffer: &mut sealed };
        store.read(&mut [read]).map_err(|error| explain_missing(store, error))?;
        let text = (self.key("library catalogue").open(&nonce([]), &[], &mut sealed))
            .map_err(|_| Error::tampered("the library's catalogue was altered or replayed"))?;
        let contents = match self.format {
            1 => postcard::from_bytes(text).map(|entries| Contents { entries, digests: vec![] }),
            _ => postcard::from_bytes(text),
        };
        contents.map_err(|_| {
            Error::invalid("the library's catalogue does not have the version in library.toml")
        })
    }

    pub fn catalogue(&self, store: &dyn Store) -> Result<Catalogue> {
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

/// A key as hex digits, by way of buffers that are wiped.
mod hex_key {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};
    use veilram_crypto::Key;
    use zeroize::Zeroizing;

    pub fn serialize<S: Serializer>(key: &Key, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&Zeroizing::new(hex::encode(key.expose())))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Key, D::Error> {
        let digits = Zeroizing::new(String::deserialize(deserializer)?);
        let mut bytes = Zeroizing::new([0; 32]);
        hex::decode_to_slice(&*digits, &mut *bytes)
            .map_err(|_| D::Error::custom("the key is not 64 hex digits"))?;
        Ok(Key::from_bytes(*bytes))
    }
}
