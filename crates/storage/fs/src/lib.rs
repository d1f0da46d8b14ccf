//! PrivateFS (section 7 of the PD-ORAM paper): files and folders as blocks of a vault.
//! Internal: depend on `veilram` instead.
//!
//! A command writes new content under fresh ids, where nobody sees it, and links it into the tree
//! by one atomic update. What is unlinked goes on an orphan list and is freed afterwards. A mount
//! works on the same tree, and changes content in place.
//!
//! Each layer imports only from those above it in this table:
//!
//! | Layer | What it does |
//! |---|---|
//! | [`store`] | the [`store::BlockStore`] trait, which a vault and a map in memory implement |
//! | `format` | the frozen types of everything that is stored |
//! | `model` | inodes, pages and the superblock as the code works with them |
//! | `padding` | adds accesses, so that the storage learns only an operation's class of size |
//! | `nodes` | transactions, and the one way to look up, create, link, unlink, rename and free |
//! | `commands` | [`FileSystem`]: operations by path, as the command, Rust and Python use them |
//! | `snapshots` | backups, their catalogue, and the freeing of what no snapshot needs |
//! | [`mounted`] | operations by inode number, with POSIX's rules, buffers and locks |
//!
//! [`VaultFiles`] puts these on a vault, and [`CopyPlan`] moves them to another.

mod attempt;
pub mod audit;
mod commands;
mod copy;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod local;
mod model;
pub mod mounted;
mod nodes;
mod padding;
mod path;
mod pattern;
mod salvage;
mod snapshots;
pub mod store;
mod totals;
mod vault_files;

pub use commands::{
    Differences, Existing, FileSystem, FileVersion, GetReport, Listed, PutOptions, PutReport,
    Status,
};
pub use copy::CopyPlan;
pub use format::Kind;
pub use local::{Exclude, MOUNT_PREFIX, OwnPlaces, Selection, Source, rekey_with_recovery_file};
pub use model::{Attributes, MIN_BLOCK_SIZE};
pub use path::VaultPath;
pub use pattern::NamePattern;
pub use salvage::{SalvageFolder, SalvageReport};
pub use snapshots::{BackupOptions, BackupReport, ForgetReport, KeepPolicy, Snapshot};
pub use totals::{Progress, Totals};
pub use vault_files::VaultFiles;
