//! The master copy of one edition: the files' blocks in order, and the catalogue.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use veilram_base::{Error, Result};
use veilram_crypto::{Entropy, Key, TAG_SIZE, nonce};
use veilram_store::Store;

use crate::catalogue::{
    Catalogue, Entry, Listed, MAX_FILES, MAX_NAME_BYTES, Padding, is_safe_name,
};
use crate::slots::{Slots, missing_is_tampered};

pub(crate) const MASTERS: &str = "master";
const OBJECT_BYTES: u64 = 4 << 20;
pub(crate) const MAX_BLOCK_SIZE: u64 = 16 << 20;
const MAX_BLOCKS: u64 = 1 << 28;

/// How files are cut and fetched.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Layout {
    /// In bytes.
    pub block_size: u64,
    /// See [`Padding`].
    pub padding: Padding,
}

impl Default for Layout {
    fn default() -> Self {
        Self { block_size: 64 << 10, padding: Padding::Pow2 }
    }
}

impl Layout {
    /// Refuses a block size beyond the limits.
    pub fn check(self) -> Result<()> {
        match (64..=MAX_BLOCK_SIZE).contains(&self.block_size) {
            true => Ok(()),
            false => Err(Error::invalid("a library's blocks have 64 bytes to 16 MiB")),
        }
    }
}

/// What was published.
#[derive(Clone, Copy, Debug)]
pub struct Summary {
    /// The number of files.
    pub files: u64,
    /// Their bytes.
    pub bytes: u64,
    /// The blocks that they take.
    pub blocks: u64,
    /// The fewest files that take the same number of reads.
    pub rarest_files: u64,
    /// That number.
    pub rarest_reads: u64,
}

/// All that is needed to open a master. It stays with the gateway, so the store cannot roll it back.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Edition {
    #[serde(with = "hex")]
    key: [u8; 32],
    pub blocks: u64,
    catalogue_bytes: u64,
    pub layout: Layout,
}

impl Edition {
    pub fn new(layout: Layout, entropy: &Entropy) -> Self {
        Self { key: entropy.bytes(), blocks: MAX_BLOCKS, catalogue_bytes: 0, layout }
    }

    fn key(&self, purpose: &'static str) -> Key {
        Key::from_bytes(self.key).derive(purpose, &[])
    }

    /// Public.
    pub fn id(&self) -> String {
        hex::encode(&self.key("library name").expose()[..8])
    }

    pub fn folder(&self) -> String {
        format!("{MASTERS}/{}", self.id())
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

    fn catalogue_name(&self) -> String {
        format!("{}/catalogue", self.folder())
    }

    pub fn catalogue(&self, store: &dyn Store) -> Result<Catalogue> {
        let (name, mut sealed) = (self.catalogue_name(), vec![0; self.catalogue_bytes as usize]);
        let read = veilram_store::Read { name, offset: 0, buffer: &mut sealed };
        store.read(&mut [read]).map_err(missing_is_tampered)?;
        let text = self.key("library catalogue").open(&nonce([]), &[], &mut sealed).ok();
        (text.and_then(|text| postcard::from_bytes(text).ok()))
            .ok_or_else(|| Error::tampered("the library's catalogue was altered or replayed"))
    }
}

/// Writes a master, file by file.
pub(crate) struct Writer {
    edition: Edition,
    slots: Slots,
    entries: Vec<Entry>,
    name_bytes: usize,
    /// The object that is being filled.
    buffer: Vec<u8>,
    blocks: u64,
}

impl Writer {
    pub fn new(edition: Edition, store: &Arc<dyn Store>) -> Self {
        let slots = edition.slots(store);
        Self { edition, slots, entries: Vec::new(), name_bytes: 0, buffer: Vec::new(), blocks: 0 }
    }

    /// `progress` is told the bytes of each block.
    pub fn add(
        &mut self,
        name: &str,
        content: &mut dyn Read,
        progress: &mut dyn FnMut(u64),
    ) -> Result<()> {
        self.name_bytes += name.len();
        if !is_safe_name(name) {
            return Err(Error::invalid(format!("{name:?} cannot be the name of a file")));
        }
        if self.entries.len() == MAX_FILES || self.name_bytes > MAX_NAME_BYTES {
            return Err(Error::invalid("a library has at most 2^20 files, and 128 MiB of names"));
        }
        let first = self.blocks;
        let (block_size, mut size) = (self.edition.layout.block_size, 0);
        let failed = |cause: io::Error| Error::io(format!("cannot read {name}"), cause);
        while size == (self.blocks - first) * block_size {
            let start = self.buffer.len();
            let length = content.take(block_size).read_to_end(&mut self.buffer).map_err(failed)?;
            if length == 0 && size > 0 {
                break;
            }

            self.buffer.resize(start + self.slots.sealed_size(), 0);
            (size, self.blocks) = (size + length as u64, self.blocks + 1);
            progress(length as u64);
            if self.blocks == MAX_BLOCKS {
                return Err(Error::invalid("a library has under 2^28 blocks; raise --block-size"));
            }
            if self.blocks.is_multiple_of(self.slots.per_object) {
                self.write_object()?;
            }
        }
        let (file, blocks) = (Listed { name: name.to_owned(), size }, self.blocks - first);
        self.entries.push(Entry { file, first, blocks, reads: blocks });
        Ok(())
    }

    fn write_object(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.slots.write(self.slots.object(self.blocks - 1).start, &mut self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }

    /// Makes it all durable.
    pub fn finish(mut self) -> Result<(Edition, Summary)> {
        self.write_object()?;
        let (mut edition, slots) = (self.edition, self.slots);
        let catalogue = Catalogue::new(self.entries, edition.layout.padding);
        let mut sealed =
            postcard::to_stdvec(&catalogue).map_err(|cause| Error::other(cause.to_string()))?;
        // So that its size says little of the names.
        sealed.resize((sealed.len() + TAG_SIZE).next_power_of_two().max(4096), 0);
        edition.key("library catalogue").seal(&nonce([]), &[], &mut sealed);
        slots.store.put(&edition.catalogue_name(), &sealed)?;
        let objects = slots.objects(0..self.blocks).map(|object| slots.name(object.start));
        slots.store.sync(&objects.chain([edition.catalogue_name()]).collect::<Vec<_>>())?;
        (edition.blocks, edition.catalogue_bytes) = (self.blocks, sealed.len() as u64);

        let mut alike = BTreeMap::new();
        catalogue.0.iter().for_each(|entry| *alike.entry(entry.reads).or_default() += 1);
        let (rarest_reads, rarest_files) =
            alike.into_iter().min_by_key(|&(_, files)| files).unwrap_or_default();
        let (files, bytes) =
            (catalogue.0.len() as u64, catalogue.0.iter().map(|entry| entry.file.size).sum());
        Ok((edition, Summary { files, bytes, blocks: self.blocks, rarest_files, rarest_reads }))
    }
}
