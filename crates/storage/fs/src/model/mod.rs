//! What the blocks of the file layer hold, as the types that the code works with.
//!
//! Each converts to and from its frozen twin in `format`. Nothing here reads or writes a block.

mod attributes;
mod blob;
mod body;
mod extents;
mod inode;
mod limits;
mod pack;
mod page;
mod superblock;

pub use attributes::Attributes;
pub(crate) use blob::{BlobContent, BlobPart, Wanted, gather};
pub(crate) use body::Body;
pub(crate) use extents::Extents;
pub(crate) use inode::Inode;
pub use limits::MIN_BLOCK_SIZE;
pub(crate) use limits::{BlockLimits, PACKED_BLOCKS};
pub(crate) use pack::{PackPlacer, PackWriter, blobs_in_pack, pack_id};
pub(crate) use page::{Entry, MAX_NAME_LENGTH, Page, entry_sizes, is_name};
pub(crate) use superblock::{NodeRange, Orphan, Superblock};
