//! Where the content of a file or a link lies.

use veilram_error::Result;

use super::extents::Extents;
use super::inode::Inode;
use super::limits::BlockLimits;

/// Any bytes that are missing up to the file's size are zeros.
pub(crate) enum Body {
    Inline(Vec<u8>),
    /// No block exists outside these extents. Any that lie past the size are left over from a
    /// truncation, and have to be freed before the file grows.
    Blocks(Extents),
}

impl Body {
    pub fn of(inode: &Inode) -> Result<Self> {
        Ok(match inode.attributes.posix {
            Some(posix) if posix.stored > 0 => Self::Blocks(Extents::decode(&inode.inline)?),
            None if inode.blocks > 0 => Self::Blocks(Extents::first(inode.blocks)),
            _ => Self::Inline(inode.inline.clone()),
        })
    }

    pub fn into_extents(self) -> Extents {
        match self {
            Self::Inline(_) => Extents::default(),
            Self::Blocks(extents) => extents,
        }
    }

    /// Writes the body into an inode of version 2. An inode of version 1 stays as it is.
    pub fn put_into(self, inode: &mut Inode, limits: BlockLimits) {
        let room = limits.inline_room(&inode.attributes);
        let Some(posix) = &mut inode.attributes.posix else { return };
        let (inline, stored) = match self {
            Self::Inline(bytes) => (bytes, 0),
            Self::Blocks(extents) if extents.count() == 0 => (Vec::new(), 0),
            Self::Blocks(mut extents) => {
                inode.extension.is_coarse |= extents.coarsen(room);
                (extents.encode(), extents.count() as u32)
            }
        };
        inode.inline = inline;
        posix.stored = stored;
        inode.extension.is_coarse &= stored > 0;
    }
}
