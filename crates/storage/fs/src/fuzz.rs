//! The entry point through which `fuzz/` feeds the decoders of the file layer.

use crate::model::{Extents, Inode, Page, Superblock};

pub fn stored(bytes: &[u8]) {
    let _ = Extents::decode(bytes);
    let _ = Inode::decode(bytes).map(|inode| (inode.attributes.modified(), inode.encode()));
    let _ = Page::decode(bytes, Default::default()).map(|page| page.encode());
    let _ = Superblock::decode(Some(bytes)).map(|superblock| superblock.encode());
}
