//! What a put or a rename is asked to do, and what a put reports.

use veilram_error::Skipped;

use super::status::FileVersion;
use crate::nodes::Removable;
use crate::totals::Totals;

/// What to do about a target that exists.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Existing {
    /// Fail.
    #[default]
    Refuse,
    /// Replace it, with all below it.
    Replace,
    /// Replace it unless it is a folder.
    ReplaceFile,
    /// Copy only the files that are new or differ in size, mode or time. Delete nothing, and
    /// leave a file that is newer in the vault.
    Update,
    /// Copy all files into the folder that is there, and leave its other entries.
    Merge,
    /// Replace it only if it still has this [version](crate::Status::version).
    ReplaceVersion(FileVersion),
}

impl Existing {
    pub(super) fn replaceable(self) -> Removable {
        match self {
            Self::Refuse => Removable::Nothing,
            Self::Replace => Removable::Anything,
            _ => Removable::NonFolder,
        }
    }
}

/// How to put.
#[derive(Clone, Copy, Debug, Default)]
pub struct PutOptions {
    /// What to do about a target that exists.
    pub existing: Existing,
    /// Whether to rebuild the vault with the new blocks if that is cheaper. The storage then sees
    /// the size of the load.
    pub bulk: bool,
}

/// What a put did.
#[derive(Clone, Debug)]
pub struct PutReport {
    /// What it copied.
    pub copied: Totals,
    /// Whether it was a bulk load.
    pub bulk: bool,
    /// What an update left alone because the vault's version is newer.
    pub skipped: Vec<Skipped>,
}
