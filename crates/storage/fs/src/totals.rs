//! How much a copy has moved, while it runs and at its end.

use crate::format::Kind;
use crate::model::Attributes;

/// A callback that gets the bytes that are done, and the bytes in all (zero if that is unknown).
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// How much was copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// Files and symbolic links.
    pub files: u64,
    /// Folders.
    pub folders: u64,
    /// The files' content.
    pub bytes: u64,
}

impl Totals {
    /// Counts these nodes.
    pub fn of<'a>(all: impl IntoIterator<Item = &'a Attributes>) -> Self {
        all.into_iter().fold(Self::default(), |sum, one| Self {
            files: sum.files + u64::from(matches!(one.kind, Kind::File | Kind::Symlink)),
            folders: sum.folders + u64::from(one.kind == Kind::Folder),
            bytes: sum.bytes + one.size,
        })
    }
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.files += other.files;
        self.folders += other.folders;
        self.bytes += other.bytes;
    }
}
