//! Detecting a rollback, a fork or a swapped vault (section 5.6 of the paper).
//!
//! An instance writes under a random *writer* name, after it has verified all that came before,
//! and takes a new name whenever entries that it offered were displaced. So a log entry's number and
//! writer pin the whole history up to it, and that pair is called a *head*. The history lists where
//! each writer began, and outlives the logs. It does the work of the paper's hash tree, with one
//! leaf for each writer in place of one for each period.

mod head;
mod known;
mod place;
mod store;
mod tracker;
mod verified;
mod writers;

pub use head::Head;
pub(crate) use known::{KnownHeads, check_roster};
pub(crate) use place::PlaceTracker;
pub use store::{FolderHeadStore, HeadStore, MemoryHeadStore, Place, state_dir};
pub(crate) use tracker::{DurableHead, HeadTracker, after_result};
pub(crate) use verified::VerifiedHistory;
pub(crate) use writers::{History, HistoryPages};
