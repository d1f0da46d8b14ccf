//! The tree as a mount uses it: by node and not by path, with POSIX's rules, and beside other
//! machines.
//!
//! Every change of a name or an attribute is one transaction, durable when it returns. Written
//! bytes wait in memory until their file is closed or synced, or a few seconds or megabytes have
//! gone by. Inodes and folder pages come from the instance's cache, which the log keeps exact, so
//! looking at the log's end is all that it takes to see what others have closed.
//!
//! The modules here are parts that each own some state, and know nothing of the whole. `state` puts
//! them together, and `ops` holds the operations.

mod acl;
mod appended;
mod bursts;
mod freshness;
mod interface;
mod known;
mod lease;
mod lock_table;
mod ops;
mod read_ahead;
mod read_budget;
mod record;
mod state;
mod unwritten;
mod write_room;

pub use interface::{
    AttributeChange, FolderEntry, Locking, NewNode, Outdated, Owner, Position, Renaming, Settings,
    Stat, XattrChange,
};
pub use lock_table::{Conflict, END_OF_FILE, Lock};
pub use state::MountedFiles;

pub use crate::attempt::{Fault, Outcome, Refusal};
pub use crate::format::{InodeNumber, LockCall, ROOT};
