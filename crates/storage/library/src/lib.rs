//! Private reading of a published collection (PRO-ORAM; Tople, Jia and Saxena).
//! Internal: depend on `veilram` instead.
//!
//! The owner publishes a *master* copy, which is only ever read from end to end. The trusted
//! [`Gateway`] shuffles it into two arrays, which alternate in serving a round of reads. The store
//! sees how many blocks are read and when, and for each a slot that is uniform among the unread.
//!
//! - `publish` writes an *edition* of the collection, and records it in the [`PrivateFolder`].
//! - `gateway` holds the arrays, and `serve` answers readers from them.
//! - `reader` is the other end of that connection.
//! - `format` has all that is stored or sent.

mod address;
mod catalogue;
mod edition;
mod folder;
mod format;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod limits;
mod master;
mod padding;
mod publish;
mod reader;
mod serve;
mod slots;
mod wire;

pub use address::Address;
pub use folder::PrivateFolder;
pub use format::{BlockLayout, Listed, Padding};
pub use gateway::{Gateway, audit};
pub use limits::is_safe_name;
pub use publish::{Changes, Classes, Documents, Publication, Summary};
pub use reader::{Fetched, Member, Reader};
pub use serve::serve;
