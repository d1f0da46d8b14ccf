//! Private reading of a published collection (PRO-ORAM; Tople, Jia and Saxena).
//! Internal: depend on `veilram` instead.
//!
//! The owner publishes a *master* copy, which is only ever read from end to end. The trusted
//! [`Gateway`] shuffles it into two arrays, which take turns at serving a round of reads. The store
//! sees how many blocks are read and when, and for each a slot that is uniform among the unread.

mod address;
mod catalogue;
mod changes;
mod documents;
mod edition;
mod folder;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzz;
mod gateway;
mod layout;
mod master;
mod owned;
mod padding;
mod publish;
mod reader;
mod serve;
mod slots;
mod summary;
mod wire;

pub use address::Address;
pub use catalogue::{Listed, is_safe_name};
pub use changes::Changes;
pub use documents::Documents;
pub use folder::Folder;
pub use gateway::{Gateway, audit};
pub use layout::Layout;
pub use padding::Padding;
pub use publish::Publication;
pub use reader::{Fetched, Member, Reader};
pub use serve::serve;
pub use summary::{Classes, Summary};
