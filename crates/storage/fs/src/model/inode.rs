//! The inode of a node.

use veilram_error::Result;

use super::attributes::Attributes;
use super::limits::BlockLimits;
use super::page::{Entry, Page};
use crate::format::{
    EXTENDED_INODE_VERSION, Extra, InodeExtension, Kind, NodeId, PLAIN_INODE_VERSION,
    POSIX_INODE_VERSION, StoredInode, Time, decode, encode, split_version,
};

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Inode {
    pub node: NodeId,
    pub attributes: Attributes,
    /// All of the node's blocks have numbers below this, unless extents list them.
    pub blocks: u64,
    /// Counts the changes, so that whoever reads the node's blocks can tell that they belong
    /// together.
    pub changes: u64,
    /// This is stored only if the attributes have their POSIX part.
    pub extension: InodeExtension,
    /// The content if it fits, the extents, or a folder's top page.
    pub inline: Vec<u8>,
}

impl Inode {
    pub fn new(node: NodeId, attributes: Attributes, blocks: u64, inline: Vec<u8>) -> Self {
        Self { node, attributes, blocks, changes: 0, extension: InodeExtension::default(), inline }
    }

    pub fn empty_folder(node: NodeId, attributes: Attributes) -> Self {
        Self::new(node, attributes, 0, Page::Leaf(Vec::new()).encode())
    }

    /// Returns what stands in for the inode of a node that has none. A folder needs its `top` page.
    pub fn in_place_of(node: NodeId, attributes: Attributes, top: Option<Vec<u8>>) -> Self {
        Self::new(node, attributes, 0, top.unwrap_or_default())
    }

    /// Returns the root as it is before anything was ever written.
    pub fn empty_root() -> Self {
        Self::empty_folder(NodeId::ROOT, Attributes::new(Kind::Folder, 0).modified_at(Time(0, 0)))
    }

    pub fn encode(&self) -> Vec<u8> {
        let Self { node, attributes, blocks, changes, .. } = *self;
        let stored = StoredInode { node, attributes: attributes.to_stored(), blocks, changes };
        let header = match attributes.posix {
            posix if attributes.has_extra() => {
                let posix = posix.map(|posix| (posix, self.extension));
                encode(&(EXTENDED_INODE_VERSION, stored, posix, attributes.extra))
            }
            None => encode(&(PLAIN_INODE_VERSION, stored)),
            Some(posix) => encode(&(POSIX_INODE_VERSION, stored, posix, self.extension)),
        };
        [&header[..], &self.inline].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (version, rest) = split_version(bytes, PLAIN_INODE_VERSION..=EXTENDED_INODE_VERSION)?;
        let (StoredInode { node, attributes, blocks, changes }, rest) = decode(rest)?;
        let ((mounted, extra), inline) = match version {
            PLAIN_INODE_VERSION => ((None, Extra::default()), rest),
            POSIX_INODE_VERSION => {
                decode(rest).map(|(pair, inline)| ((Some(pair), Extra::default()), inline))?
            }
            _ => decode(rest)?,
        };
        let (posix, extension) = mounted.unzip();
        let attributes = Attributes::from_stored(attributes, posix, extra);
        let extension = extension.unwrap_or_default();
        Ok(Self { node, attributes, blocks, changes, extension, inline: inline.to_vec() })
    }

    /// Returns whether a sweep has begun to free the content. It marks an inode of version 2 as
    /// dead, and shortens one of version 1.
    pub fn is_dying(&self, limits: BlockLimits) -> bool {
        let is_short = self.attributes.extra.content.is_none()
            && self.blocks < limits.content_blocks(self.attributes.size);
        self.extension.is_dead || (self.attributes.posix.is_none() && is_short)
    }

    pub fn entry(&self, name: &[u8]) -> Entry {
        Entry::new(name, self.node, self.attributes)
    }
}
