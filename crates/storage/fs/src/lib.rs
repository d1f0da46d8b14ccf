//! PrivateFS (section 7 of the PD-ORAM paper): files and folders as blocks of a vault.
//! Internal: depend on `veilram` instead.
//!
//! New content is written under fresh ids, where nobody sees it, and linked into the tree by one
//! atomic update. What is unlinked goes on an orphan list and is freed afterwards. A mount works
//! on the same tree through [`live`], and changes content in place.

mod accesses;
mod append;
mod attributes;
pub mod audit;
mod blocks;
mod body;
mod contents;
mod directory;
mod doubt;
mod edit;
mod estimate;
mod extents;
mod extract;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod get;
pub mod live;
mod padding;
mod patch;
mod path;
mod plan;
mod put;
mod restore;
mod salvage;
mod source;
mod stage;
mod sweep;
mod transaction;
mod update;
mod walk;

use std::collections::HashSet;
use std::sync::Arc;

pub use attributes::{Attributes, Kind};
pub use get::{Listed, Status};
use parking_lot::Mutex;
pub use path::VaultPath;
pub use put::{Existing, PutOptions, PutReport};
pub use restore::GetReport;
pub use salvage::{SalvageFolder, SalvageReport};
pub use source::{Exclude, Source};
use veilram_error::{Error, Result};
use veilram_vault::Vault;

/// Two directory entries, or three branches, with the longest names must fit in a block.
pub const MIN_BLOCK_SIZE: u64 = 1024;

/// Hears the bytes that are done, and the bytes in all (zero if unknown).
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
    fn of<'a>(all: impl IntoIterator<Item = &'a Attributes>) -> Self {
        all.into_iter().fold(Self::default(), |sum, one| Self {
            files: sum.files + u64::from(matches!(one.kind, Kind::File | Kind::Symlink)),
            folders: sum.folders + u64::from(one.kind == Kind::Folder),
            bytes: sum.bytes + one.size,
        })
    }
}

/// The files of a vault, for any number of threads.
#[derive(Clone)]
pub struct FileSystem {
    vault: Arc<Vault>,
    is_padded: bool,
    /// What this instance is staging, which its own sweeps must leave alone.
    staging: Arc<Mutex<HashSet<format::Stem>>>,
    /// Keeps this instance's transactions from spoiling each other.
    changing: Arc<Mutex<()>>,
    /// Two sweeps at once would do the same work twice.
    sweeping: Arc<Mutex<()>>,
    /// Of two appends at once, one would have to start over.
    appending: Arc<Mutex<()>>,
}

impl FileSystem {
    /// A vault without files is an empty file system. Its operations are padded.
    pub fn new(vault: Vault) -> Self {
        let (staging, changing, sweeping, appending) = Default::default();
        Self { vault: Arc::new(vault), is_padded: true, staging, changing, sweeping, appending }
    }

    /// Another handle on the same files, whose operations are padded or not.
    pub fn with_pad(&self, is_padded: bool) -> Self {
        Self { is_padded, ..self.clone() }
    }

    /// The blocks underneath.
    pub fn vault(&self) -> &Vault {
        &self.vault
    }

    fn layout(&self) -> Result<format::Layout> {
        format::Layout::new(self.vault.block_size() as u64)
    }

    /// For one operation.
    fn accesses(&self) -> Result<accesses::Accesses<'_>> {
        Ok(accesses::Accesses::new(&self.vault, self.layout()?, self.is_padded))
    }
}

/// Why an attempt stopped.
enum Stop {
    /// Somebody changed the tree under it, so it is worth another.
    Changed,
    Refused(live::Refusal),
    Failed(Error),
}

type Attempt<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

fn retry<T>(times: usize, mut attempt: impl FnMut() -> Attempt<T>) -> Result<T> {
    for _ in 0..times {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(Stop::Failed(error)) => return Err(error),
            Err(Stop::Refused(why)) => return Err(Error::other(format!("refused: {why:?}"))),
            Err(Stop::Changed) => {}
        }
    }
    Err(Error::other("another command kept changing these files; try again"))
}
