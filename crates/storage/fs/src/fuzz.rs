//! The entry point through which `fuzz/` feeds the decoders of the file layer.

use crate::format::{Blob, Description, decode};
use crate::model::{BlobContent, BlockLimits, Extents, Inode, Page, Superblock, blobs_in_pack};

pub fn stored(bytes: &[u8]) {
    let _ = Extents::decode(bytes);
    let _ = Inode::decode(bytes).map(|inode| (inode.attributes.modified(), inode.encode()));
    let _ = Page::decode(bytes, Default::default()).map(|page| page.encode());
    let _ = Page::decode_shared(bytes).map(|page| page.encode());
    let _ = BlockLimits::new(1024).map(|limits| blobs_in_pack(bytes, limits));
    let _ = decode::<Blob>(bytes).map(|(blob, map)| BlobContent::new(blob, Some(map)));
    let _ = decode::<Description>(bytes);
    let _ = Superblock::decode(Some(bytes)).map(|superblock| superblock.encode());
}
