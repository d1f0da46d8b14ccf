//! The names of nodes, and the ids of the blocks that follow from them.

use postcard::fixint::le;
use serde::{Deserialize, Serialize};
use veilram_crypto::checksum;
use veilram_vault::BlockId;

use super::encoding::encode;

/// The random part of a node's id. All nodes of one `put` share it, so that one entry of the orphan
/// list can stand for all of them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct NodePrefix(pub [u8; 12]);

/// The identity of a file, a folder or a link, whatever its names are.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct NodeId {
    pub prefix: NodePrefix,
    #[serde(with = "le")]
    pub number: u32,
}

/// The number by which the kernel knows a node. It is the same on every machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct InodeNumber(#[serde(with = "le")] pub u64);

/// The inode number of the top folder.
pub const ROOT: InodeNumber = InodeNumber(1);

impl NodeId {
    pub const ROOT: Self = Self::first_of(NodePrefix([0; 12]));

    pub const fn first_of(prefix: NodePrefix) -> Self {
        Self { prefix, number: 0 }
    }

    /// Returns an id that follows from this one and from `detail`.
    pub fn derive(self, detail: &[u8]) -> Self {
        let hash = checksum(&[&self.id(b"veilram child", 0), detail].concat());
        Self::first_of(NodePrefix(hash.as_chunks().0[0]))
    }

    fn id(self, role: &[u8], index: u64) -> BlockId {
        checksum(&[role, &self.prefix.0, &self.number.to_le_bytes(), &index.to_le_bytes()].concat())
    }

    pub fn inode_id(self) -> BlockId {
        self.id(b"veilram inode", 0)
    }

    /// Returns the id of one block of a file's content, or of one page of a folder.
    pub fn block_id(self, index: u64) -> BlockId {
        self.id(b"veilram block", index)
    }

    pub fn inode_number(self) -> InodeNumber {
        if self == Self::ROOT {
            return ROOT;
        }
        // Two bits are dropped so that the sum stays positive as a signed number.
        let random = u64::from_le_bytes(self.prefix.0.as_chunks().0[0]) >> 2;
        InodeNumber(ROOT.0 + 1 + random + u64::from(self.number))
    }

    /// Returns the name that the node has in a private folder, once it has lost its own.
    pub fn unlinked_name(self) -> Vec<u8> {
        hex::encode(encode(&self)).into_bytes()
    }
}

pub(crate) fn superblock_id() -> BlockId {
    NodeId::ROOT.id(b"veilram super", 0)
}

/// Returns the id of a block that never exists, for an access that only pads.
pub(crate) fn filler_id(index: u64) -> BlockId {
    NodeId::ROOT.id(b"veilram filler", index)
}
