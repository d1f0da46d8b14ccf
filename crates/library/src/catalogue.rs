//! Which blocks make up which file, and how many reads fetch it.

use serde::{Deserialize, Serialize};

pub(crate) const MAX_NAME: usize = 4096;
pub(crate) const MAX_FILES: usize = 1 << 20;
/// The most that the names take together.
pub(crate) const MAX_NAME_BYTES: usize = 128 << 20;

/// How many blocks are fetched for a file, which the store can count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Padding {
    /// The next power of two.
    Pow2,
    /// As many as for the largest file.
    Max,
    /// Its own.
    None,
}

/// A file as readers see it listed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Listed {
    /// Its path below the published folder, with `/` between the parts.
    pub name: String,
    /// In bytes.
    pub size: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Entry {
    pub file: Listed,
    pub first: u64,
    /// Its own, and at least one.
    pub blocks: u64,
    /// With the padding.
    pub reads: u64,
}

/// Sorted by name.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Catalogue(pub Vec<Entry>);

impl Catalogue {
    pub fn new(mut entries: Vec<Entry>, padding: Padding) -> Self {
        let largest = entries.iter().map(|entry| entry.blocks).max().unwrap_or(1);
        for entry in &mut entries {
            entry.reads = match padding {
                Padding::Pow2 => entry.blocks.next_power_of_two(),
                Padding::Max => largest,
                Padding::None => entry.blocks,
            };
        }
        entries.sort_by(|a, b| a.file.name.cmp(&b.file.name));
        Self(entries)
    }

    pub fn find(&self, name: &str) -> Option<&Entry> {
        self.0
            .binary_search_by(|entry| entry.file.name.as_str().cmp(name))
            .ok()
            .map(|at| &self.0[at])
    }

    pub fn listing(&self) -> Vec<Listed> {
        self.0.iter().map(|entry| entry.file.clone()).collect()
    }

    /// With its listing, and that once more while it is encoded.
    pub fn memory(&self) -> u64 {
        self.0.iter().map(|entry| 3 * (48 + entry.file.name.len() as u64)).sum()
    }
}

/// Whether a name stays below any folder that it is joined to.
pub fn is_safe_name(name: &str) -> bool {
    name.len() <= MAX_NAME
        && !name.contains('\0')
        && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}
