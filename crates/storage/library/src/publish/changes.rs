//! Comparing the documents with the edition that they replace.
//!
//! A reader's upload is no part of the owner's folder, so it stays until the owner's own file is in its way.

use std::collections::HashSet;
use std::io;

use veilram_error::{Error, Result};

use super::documents::Document;
use crate::catalogue::position;
use crate::format::{Contents, Digest, Entry, Source};

/// Gives the content for a name.
pub type Open<'a> = &'a dyn Fn(&str) -> Result<Box<dyn io::Read + 'a>>;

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

/// What a publication has to do.
#[derive(Default)]
pub(super) struct Plan<'a> {
    /// The documents that the master holds already, with their new dates and stamps.
    pub unchanged: Vec<(Entry, Source)>,
    /// The old entries that are uploads and stay, by their indexes.
    pub uploads: Vec<usize>,
    /// The documents that the master lacks.
    pub written: Vec<&'a Document>,
    pub changes: Changes,
}

/// Returns the folders that hold a name, but for the top.
pub(super) fn folders_above(name: &str) -> impl Iterator<Item = &str> {
    name.match_indices('/').map(|(at, _)| &name[..at])
}

impl<'a> Plan<'a> {
    /// Only with `drops_uploads` may it replace an upload, and only with `force` remove over half of the files.
    pub fn new(
        old: &Contents,
        documents: &'a [Document],
        open: Open,
        (force, drops_uploads): (bool, bool),
        keep_going: &mut dyn FnMut() -> Result<()>,
    ) -> Result<Self> {
        let mut plan = Self::default();
        let mut is_named = vec![false; old.entries.len()];
        let mut in_the_way = Vec::new();
        for document in documents {
            keep_going()?;
            let name = &document.file.name;
            let Some(index) = position(&old.entries, name) else {
                plan.changes.added.push(name.clone());
                plan.written.push(document);
                continue;
            };
            is_named[index] = true;
            let (entry, source) = (&old.entries[index], old.sources[index]);
            let has_size = entry.file.size == document.file.size;
            let digest = match source.stamp {
                Some(stamp) if has_size && document.stamp == Some(stamp) => source.digest,
                _ if has_size || entry.is_upload => Some(digest_of(name, open, keep_going)?),
                _ => None,
            };
            if has_size && digest.is_some() && digest == source.digest {
                let source = Source { digest, stamp: document.stamp, ..Source::default() };
                plan.unchanged.push((
                    Entry { file: document.file.clone(), is_upload: false, ..entry.clone() },
                    source,
                ));
            } else if entry.is_upload && digest == source.replaced {
                plan.uploads.push(index);
            } else {
                in_the_way.extend(entry.is_upload.then_some(name));
                plan.changes.changed.push(name.clone());
                plan.written.push(document);
            }
        }

        let mut removed = 0;
        let names = || documents.iter().map(|document| document.file.name.as_str());
        let has_uploads = old.entries.iter().any(|entry| entry.is_upload);
        let files: HashSet<_> = names().take_while(|_| has_uploads).collect();
        let folders: HashSet<_> = files.iter().copied().flat_map(folders_above).collect();
        for index in (0..old.entries.len()).filter(|&index| !is_named[index]) {
            let name = &old.entries[index].file.name;
            let is_upload = old.entries[index].is_upload;
            let clashes =
                folders.contains(name.as_str()) || folders_above(name).any(|it| files.contains(it));
            if is_upload && !clashes {
                plan.uploads.push(index);
            } else {
                in_the_way.extend(is_upload.then_some(name));
                removed += usize::from(!is_upload);
                plan.changes.removed.push(name.clone());
            }
        }
        if !drops_uploads {
            check_no_upload_is_lost(&in_the_way)?;
        }
        if !force {
            check_most_are_kept(removed, old)?;
        }
        plan.changes.added.sort();
        plan.changes.changed.sort();
        Ok(plan)
    }
}

fn digest_of(name: &str, open: Open, keep_going: &mut dyn FnMut() -> Result<()>) -> Result<Digest> {
    const STEP_BYTES: u64 = 16 << 20;
    let mut content = open(name)?;
    let mut hasher = blake3::Hasher::new();
    loop {
        let before = hasher.count();
        (hasher.update_reader(io::Read::take(&mut content, STEP_BYTES)))
            .map_err(|cause| Error::io(format!("cannot read {name}"), cause))?;
        if hasher.count() - before < STEP_BYTES {
            return Ok(Digest(hasher.finalize().into()));
        }
        keep_going()?;
    }
}

fn check_no_upload_is_lost(names: &[&String]) -> Result<()> {
    let Some(first) = names.first() else { return Ok(()) };
    Err(Error::invalid(format!(
        "this would lose {} of the readers' uploads, such as {first:?}; fetch what you need of them, \
         and then add --drop-uploads",
        names.len()
    )))
}

/// Refuses to leave out over half of the owner's files, which is what a wrong folder does.
fn check_most_are_kept(removed: usize, old: &Contents) -> Result<()> {
    let files = old.entries.iter().zip(&old.sources);
    let published =
        files.filter(|(entry, source)| !entry.is_upload || source.replaced.is_some()).count();
    if 2 * removed <= published {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "this would remove {removed} of the library's {published} files; check that it is the right \
         folder, and then add --force"
    )))
}
