//! What a publication changed, and what its padding costs.

use std::collections::BTreeMap;

use super::changes::Changes;
use crate::catalogue::Catalogue;

/// What was published.
#[derive(Clone, Debug)]
pub struct Summary {
    /// The bytes of all files.
    pub bytes: u64,
    /// The size classes of the files.
    pub files: Classes,
    /// The size classes of the folders.
    pub folders: Classes,
    /// The difference from the edition before.
    pub changes: Changes,
    /// How many of the files are readers' uploads.
    pub uploads: u64,
    /// Whether the whole master is written, and not only what has changed.
    pub is_rewritten: bool,
}

/// How files, or folders, are padded. Sizes are in blocks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Classes {
    /// The number of files or folders.
    pub members: u64,
    /// The number of different padded sizes.
    pub count: u64,
    /// The sum of the members' own sizes.
    pub blocks: u64,
    /// The sum of their padded sizes.
    pub padded_blocks: u64,
    /// The most padding that any member gets.
    pub most_padding: u64,
    /// The fewest members that share a padded size.
    pub rarest_members: u64,
    /// That padded size.
    pub rarest_blocks: u64,
}

impl Summary {
    pub(crate) fn new(
        catalogue: &Catalogue,
        changes: Changes,
        uploads: u64,
        is_rewritten: bool,
    ) -> Self {
        Self {
            bytes: catalogue.entries.iter().map(|entry| entry.file.size).sum(),
            files: Classes::new(catalogue.entries.iter().map(|entry| (entry.blocks, entry.reads))),
            folders: Classes::new(catalogue.padded_folders().map(|size| (size.blocks, size.reads))),
            changes,
            uploads,
            is_rewritten,
        }
    }
}

impl Classes {
    fn new(own_and_padded: impl Iterator<Item = (u64, u64)>) -> Self {
        let mut classes = Self::default();
        let mut members_by_size = BTreeMap::new();
        for (own, padded) in own_and_padded {
            classes.members += 1;
            classes.blocks += own;
            classes.padded_blocks += padded;
            classes.most_padding = classes.most_padding.max(padded - own);
            *members_by_size.entry(padded).or_default() += 1;
        }
        classes.count = members_by_size.len() as u64;
        let rarest = members_by_size.into_iter().min_by_key(|&(_, members)| members);
        let (rarest_blocks, rarest_members) = rarest.unwrap_or_default();
        Self { rarest_members, rarest_blocks, ..classes }
    }
}
