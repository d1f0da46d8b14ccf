//! Reading and writing trees on this machine's disk.

mod content;
mod extract;
mod metadata;
mod own_places;
mod recovery_file;
mod selection;
mod source;

pub(crate) use content::Content;
pub(crate) use extract::extract;
pub(crate) use metadata::{Describer, MAX_XATTR_SIZE, read_xattrs, stamp};
pub use own_places::{MOUNT_PREFIX, OwnPlaces};
pub use recovery_file::rekey_with_recovery_file;
pub use selection::{Exclude, Selection};
pub(crate) use selection::{Selected, cannot_read, cause_of, sorted_names};
pub use source::Source;
