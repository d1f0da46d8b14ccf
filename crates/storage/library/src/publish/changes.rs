//! Comparing a new edition with the one that it replaces.

use std::sync::Arc;

use veilram_error::{Error, ErrorKind, Result};
use veilram_store::BlobStore;

use crate::catalogue::position;
use crate::edition::Edition;
use crate::format::{Contents, Digest, Entry};

/// The names that differ between two editions, sorted.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    /// The names that only the new edition has.
    pub added: Vec<String>,
    /// The names that both have, with different contents.
    pub changed: Vec<String>,
    /// The names that only the old edition has.
    pub removed: Vec<String>,
    /// Whether the old edition was damaged or gone, so that every file counts as added.
    pub is_previous_lost: bool,
}

/// The edition that is being replaced.
#[derive(Default)]
pub(crate) struct PreviousEdition {
    contents: Contents,
    is_lost: bool,
}

impl PreviousEdition {
    /// Reads the edition's catalogue. A damaged edition is no error, since publishing again is how
    /// it is mended. One that is gone needs `force`: its disk may only be unmounted, and a new
    /// edition would discard its key.
    pub fn load(edition: &Edition, store: &Arc<dyn BlobStore>, force: bool) -> Result<Self> {
        let lost = Self { is_lost: true, ..Self::default() };
        if store.size(&edition.catalogue_name())?.is_none() {
            let why = "the store does not hold this library; check that its disk is mounted, or add \
                       --force to publish all anew";
            return if force { Ok(lost) } else { Err(Error::new(ErrorKind::Unreachable, why)) };
        }
        let Some(mut contents) = unless_tampered(edition.contents(&**store))? else {
            return Ok(lost);
        };
        if edition.version == 1 {
            let digests = read_digests(edition, &contents.entries, store);
            contents.digests = unless_tampered(digests)?.unwrap_or_default();
        }
        Ok(Self { contents, is_lost: false })
    }

    /// Refuses new names that leave out over half of the files, which is what a wrong folder does.
    pub fn check_most_are_kept(&self, names: impl Iterator<Item = String>) -> Result<()> {
        let entries = &self.contents.entries;
        let removed = entries.len() - names.filter_map(|name| position(entries, &name)).count();
        if 2 * removed <= entries.len() {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "this would remove {removed} of the library's {} files; check that it is the right \
             folder, and then add --force",
            entries.len()
        )))
    }

    pub fn compare(&self, new: &Contents) -> Changes {
        let old = &self.contents;
        let mut changes = Changes { is_previous_lost: self.is_lost, ..Changes::default() };
        for (Entry { file, .. }, digest) in new.entries.iter().zip(&new.digests) {
            match position(&old.entries, &file.name) {
                None => changes.added.push(file.name.clone()),
                Some(index) if old.digests.get(index) == Some(digest) => {}
                Some(_) => changes.changed.push(file.name.clone()),
            }
        }
        let old_names = old.entries.iter().map(|entry| &entry.file.name);
        changes.removed.extend(old_names.filter(|n| position(&new.entries, n).is_none()).cloned());
        changes
    }
}

fn unless_tampered<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::Tampered => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Hashes the files of an edition that recorded no digests. It reads whole objects in their order,
/// so the store does not see where files end.
fn read_digests(
    edition: &Edition,
    entries: &[Entry],
    store: &Arc<dyn BlobStore>,
) -> Result<Vec<Digest>> {
    let slots = edition.slots(store);
    let mut order: Vec<_> = (0..entries.len()).collect();
    order.sort_by_key(|&index| entries[index].first);
    let mut digests = vec![Digest::default(); entries.len()];
    let mut loaded = 0..0;
    let mut buffer = Vec::new();
    for index in order {
        let Entry { file, first, blocks, .. } = &entries[index];
        let mut hasher = blake3::Hasher::new();
        for block in *first..first + blocks {
            if !loaded.contains(&block) {
                loaded = slots.object(block);
                buffer.resize((loaded.end - loaded.start) as usize * slots.sealed_size(), 0);
                slots.read(std::slice::from_ref(&loaded), &mut buffer)?;
            }
            let start = (block - loaded.start) as usize * slots.sealed_size();
            let length = (file.size - hasher.count()).min(slots.size as u64);
            hasher.update(&buffer[start..][..length as usize]);
        }
        digests[index] = Digest(hasher.finalize().into());
    }
    Ok(digests)
}
