//! Where the content of a file or a link lies.

use veilram_error::Result;

use crate::extents::Extents;
use crate::format::{Inode, Layout};

/// What is missing up to the size is zeros.
pub(crate) enum Body {
    Inline(Vec<u8>),
    /// No block exists outside these. Any that lie past the size are left of a truncation, and
    /// have to go before the file grows.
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

    /// Only an inode of version 2 takes it.
    pub fn put_into(self, inode: &mut Inode, layout: Layout) {
        let room = layout.inline_room(&inode.attributes);
        let Some(posix) = &mut inode.attributes.posix else { return };
        (inode.inline, posix.stored) = match self {
            Self::Inline(bytes) => (bytes, 0),
            Self::Blocks(extents) if extents.count() == 0 => (Vec::new(), 0),
            Self::Blocks(mut extents) => {
                inode.whereabouts.is_coarse |= extents.coarsen(room);
                (extents.encode(), extents.count() as u32)
            }
        };
        inode.whereabouts.is_coarse &= posix.stored > 0;
    }
}
