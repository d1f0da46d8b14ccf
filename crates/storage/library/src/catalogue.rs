//! Which blocks make up which file, what a name stands for, and how many reads fetch it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use unicode_normalization::{UnicodeNormalization, is_nfc};
use veilram_error::Error;

use crate::format::{Entry, Found, Listed, Padding, Rights};

/// The files that a name stands for.
pub(crate) struct Selection {
    pub found: Found,
    /// Indexes of the catalogue's entries.
    pub files: Range<usize>,
    /// The number of the files' own blocks.
    pub blocks: u64,
    /// The number of blocks that are read, with the padding.
    pub reads: u64,
}

/// A folder's blocks, without and with the padding.
#[derive(Clone, Copy)]
pub(crate) struct FolderSize {
    pub blocks: u64,
    pub reads: u64,
}

pub(crate) struct Catalogue {
    /// The entries are sorted by name, so the files below a folder are neighbours.
    pub entries: Vec<Entry>,
    /// The folders' sizes, by the start and the end of their entries. Folders with the same files
    /// count as one.
    folders: BTreeMap<(usize, usize), FolderSize>,
    /// The composed form (NFC) of each name that is stored in another form, with the index of its
    /// entry. The list is sorted.
    composed: Vec<(String, usize)>,
    /// The reads of the smallest class of files.
    fewest_reads: u64,
}

impl Catalogue {
    /// Indexes `entries`, which are sorted and padded already. `padding` is for the folders.
    pub fn new(entries: Vec<Entry>, padding: Padding) -> Self {
        let names = entries.iter().map(|entry| &entry.file.name).zip(0..);
        let mut composed: Vec<_> = names
            .filter(|(name, _)| !is_nfc(name))
            .map(|(name, index)| (name.nfc().collect(), index))
            .collect();
        composed.sort();
        let fewest_reads = entries.iter().map(|entry| entry.reads).min().unwrap_or(1);
        Self { folders: folder_sizes(&entries, padding), entries, composed, fewest_reads }
    }

    /// Returns the catalogue of a reader who is limited to folders. Its classes are made anew: the network
    /// may know who is reading, and a class of the whole collection may have only one file in those folders.
    pub fn limited_to(&self, rights: &Rights, padding: Padding) -> Self {
        let open = self.entries.iter().filter(|entry| rights.covers(&entry.file.name));
        let mut entries: Vec<_> = open.cloned().collect();
        padding.classify(&mut entries);
        Self::new(entries, padding)
    }

    /// Finds what a name stands for. One that stands for nothing is read like a file of the
    /// smallest class, so that neither the store nor the network sees that it is absent.
    pub fn select(&self, name: &str, with_folders: bool) -> Selection {
        let absent = |found| Selection { found, files: 0..0, blocks: 0, reads: self.fewest_reads };
        if let Some(exact) = self.select_exactly(name, with_folders) {
            return exact;
        }
        let composed: String = name.nfc().collect();
        let spellings = self.stored_spellings(&composed);
        let mut matches =
            spellings.iter().filter_map(|name| self.select_exactly(name, with_folders));
        match (matches.next(), matches.next()) {
            (Some(only), None) => only,
            (Some(_), Some(_)) => absent(Found::Several),
            (None, _) => absent(Found::Nothing),
        }
    }

    fn select_exactly(&self, name: &str, with_folders: bool) -> Option<Selection> {
        if let Some(index) = position(&self.entries, name) {
            let Entry { blocks, reads, .. } = self.entries[index];
            return Some(Selection { found: Found::File, files: index..index + 1, blocks, reads });
        }
        let prefix = if name.is_empty() { String::new() } else { format!("{name}/") };
        let files = with_prefix(&self.entries, &prefix, |entry| &entry.file.name);
        let size = self.folders.get(&(files.start, files.end)).filter(|_| with_folders)?;
        Some(Selection { found: Found::Folder, files, blocks: size.blocks, reads: size.reads })
    }

    /// Returns a new file's name with its folders spelt as they are stored, so that it joins those.
    pub fn in_stored_folders(&self, name: &str) -> String {
        let stored = name.rmatch_indices('/').find_map(|(at, _)| {
            let selection = self.select(&name[..at], true);
            let first = &self.entries[selection.files].first()?.file.name;
            let parts: Vec<_> = first.split('/').take(name[..at].split('/').count()).collect();
            Some(parts.join("/") + &name[at..])
        });
        stored.unwrap_or(name.into())
    }

    /// Returns the names under which a file or a folder with this composed name may be stored.
    fn stored_spellings<'a>(&'a self, composed: &'a str) -> BTreeSet<&'a str> {
        let parts = composed.split('/').count();
        let mut spellings = BTreeSet::from([composed]);
        let candidates = with_prefix(&self.composed, composed, |(name, _)| name);
        for (name, index) in &self.composed[candidates] {
            if matches!(name.as_bytes().get(composed.len()), None | Some(b'/')) {
                let stored = &self.entries[*index].file.name;
                let end = stored.match_indices('/').nth(parts - 1);
                spellings.insert(&stored[..end.map_or(stored.len(), |(at, _)| at)]);
            }
        }
        spellings
    }

    /// Returns the sizes of the folders that are padded together. The whole collection is among
    /// them only if there is exactly one other.
    pub fn padded_folders(&self) -> impl Iterator<Item = FolderSize> {
        let apart = (self.folders.len() != 2).then_some((0, self.entries.len()));
        self.folders.iter().filter(move |(files, _)| Some(**files) != apart).map(|(_, size)| *size)
    }

    pub fn listing(&self) -> Vec<Listed> {
        self.entries.iter().map(|entry| entry.file.clone()).collect()
    }

    /// Estimates the bytes that the catalogue takes, with its listing, and with that once more
    /// while it is encoded.
    pub fn memory(&self) -> u64 {
        let entries: usize =
            self.entries.iter().map(|entry| 3 * (64 + entry.file.name.len())).sum();
        let composed: usize = self.composed.iter().map(|(name, _)| 48 + name.len()).sum();
        (entries + composed + 64 * self.folders.len()) as u64
    }
}

impl Found {
    /// Returns the error for a name that stands for nothing, or for several.
    pub fn failure(self, name: &str) -> Error {
        match self {
            Self::Several => Error::invalid(format!(
                "several names in the library differ from {name:?} only in how their accents are \
                 encoded; copy the one that you want from the listing"
            )),
            _ => Error::not_found(format!("the library has no file {name:?}")),
        }
    }
}

/// Finds a name among sorted entries.
pub(crate) fn position(entries: &[Entry], name: &str) -> Option<usize> {
    entries.binary_search_by(|entry| entry.file.name.as_str().cmp(name)).ok()
}

/// Returns the range of the sorted `items` whose names start with `prefix`.
fn with_prefix<T>(items: &[T], prefix: &str, name: impl Fn(&T) -> &String) -> Range<usize> {
    let start = items.partition_point(|item| name(item).as_str() < prefix);
    start..start + items[start..].partition_point(|item| name(item).starts_with(prefix))
}

fn folder_sizes(entries: &[Entry], padding: Padding) -> BTreeMap<(usize, usize), FolderSize> {
    let mut ranges = BTreeSet::new();
    let mut blocks_before = vec![0];
    let mut published_before = vec![0];
    let mut previous = "";
    for (index, entry) in entries.iter().enumerate() {
        let name = &entry.file.name;
        // A folder is first met at the first entry below it, whose predecessor lies outside it.
        let prefixes = name.rmatch_indices('/').map(|(at, _)| &name[..=at]);
        for prefix in prefixes.take_while(|prefix| !previous.starts_with(prefix)) {
            let files = with_prefix(entries, prefix, |entry| &entry.file.name);
            ranges.insert((files.start, files.end));
        }
        blocks_before.push(blocks_before[index] + entry.blocks);
        published_before.push(published_before[index] + u64::from(!entry.is_upload));
        previous = name;
    }

    // Fetching the whole collection shows no interest in any part, and in a shared class it would
    // make other folders as costly as itself. So it stands apart, unless that leaves one folder
    // alone.
    let all = (0, entries.len());
    ranges.insert(all);
    let apart = if ranges.len() > 2 { ranges.take(&all) } else { None };
    let mut sizes = BTreeMap::new();
    for ranges in [ranges, BTreeSet::from_iter(apart)] {
        let size = |&(start, end): &(usize, usize)| {
            let has_only_uploads = published_before[start] == published_before[end];
            (blocks_before[end] - blocks_before[start], has_only_uploads)
        };
        let blocks: Vec<_> = ranges.iter().map(size).collect();
        let padded = blocks.iter().zip(padding.apply_with_uploads(&blocks));
        let padded = padded.map(|(&(blocks, _), reads)| FolderSize { blocks, reads });
        sizes.extend(ranges.into_iter().zip(padded).filter(|(_, size)| size.blocks > 0));
    }
    sizes
}
