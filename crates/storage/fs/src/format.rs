//! How files lie in blocks: the superblock, inodes, and the pages of directories.
//!
//! Every node has an inode, and numbered blocks: a file's content, or a directory's pages.
//! Content that fits, and a directory's top page, lie in the inode itself.

use postcard::fixint::le;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilram_crypto::checksum;
use veilram_error::{Error, Result};
use veilram_vault::BlockId;

use crate::attributes::{Attributes, Posix};

/// The first byte of the superblock and of every inode. A node without [`Posix`] attributes is
/// still written as version 1.
const VERSION: u8 = 2;
/// What an inode takes before its inline bytes at most, by its version.
const INODE_SIZES: [u64; 2] = [64, 128];
const SUPERBLOCK_SIZE: u64 = 32;
const ORPHAN_SIZE: u64 = 28;
/// What is announced and not renewed for so many minutes is a dead process's.
const LEASE_MINUTES: u32 = 24 * 60;

/// What the nodes of one `put` share.
pub(crate) type Stem = [u8; 12];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Node {
    pub stem: Stem,
    #[serde(with = "le")]
    pub number: u32,
}

impl Node {
    pub const ROOT: Self = Self { stem: [0; 12], number: 0 };

    fn id(self, role: &[u8], index: u64) -> BlockId {
        checksum(&[role, &self.stem, &self.number.to_le_bytes(), &index.to_le_bytes()].concat())
    }

    pub fn inode_id(self) -> BlockId {
        self.id(b"veilram inode", 0)
    }

    pub fn block_id(self, index: u64) -> BlockId {
        self.id(b"veilram block", index)
    }
}

pub(crate) fn superblock_id() -> BlockId {
    Node::ROOT.id(b"veilram super", 0)
}

/// A block that never exists, for an access that only pads.
pub(crate) fn filler_id(index: u64) -> BlockId {
    Node::ROOT.id(b"veilram filler", index)
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Inode {
    pub node: Node,
    pub attributes: Attributes,
    /// No block has a number from this on.
    #[serde(with = "le")]
    pub blocks: u64,
    /// Counts the changes to a directory, so that a reader of its pages can tell.
    #[serde(with = "le")]
    pub changes: u64,
    #[serde(skip)]
    pub whereabouts: Whereabouts,
    #[serde(skip)]
    pub inline: Vec<u8>,
}

/// The rest of an inode of version 2.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Whereabouts {
    /// The folder that names it, unless it is linked.
    pub parent: Node,
    /// Its blocks are being freed, so a missing one is no hole.
    pub is_dead: bool,
    /// Its extents were too many to list, and now take in some holes.
    pub is_coarse: bool,
}

impl Inode {
    pub fn new(node: Node, attributes: Attributes, blocks: u64, inline: Vec<u8>) -> Self {
        Self { node, attributes, blocks, changes: 0, whereabouts: Whereabouts::default(), inline }
    }

    pub fn empty_folder(node: Node, attributes: Attributes) -> Self {
        Self::new(node, attributes, 0, Page::Leaf(Vec::new()).encode())
    }

    pub fn encode(&self) -> Vec<u8> {
        let front = match self.attributes.posix {
            None => encode(&(1u8, self)),
            Some(posix) => encode(&(VERSION, self, posix, self.whereabouts)),
        };
        [&front[..], &self.inline].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (version, rest) = versioned(bytes)?;
        let (mut inode, mut inline): (Self, _) = decode(rest)?;
        if version > 1 {
            let posix;
            ((posix, inode.whereabouts), inline) = decode(inline)?;
            inode.attributes.posix = Some(posix);
        }
        Ok(Self { inline: inline.to_vec(), ..inode })
    }

    /// Whether a sweep has begun on its content.
    pub fn is_dying(&self, layout: Layout) -> bool {
        let is_short = self.blocks < layout.content_blocks(self.attributes.size);
        self.whereabouts.is_dead || (self.attributes.posix.is_none() && is_short)
    }

    pub fn entry(&self, name: &[u8]) -> Entry {
        Entry { name: name.to_vec(), node: self.node, attributes: self.attributes }
    }
}

/// It repeats the node's attributes, so that a listing reads no inodes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub name: Vec<u8>,
    pub node: Node,
    pub attributes: Attributes,
}

/// A page of a directory's B-tree, sorted by name.
#[derive(Clone)]
pub(crate) enum Page {
    Leaf(Vec<Entry>),
    /// Each child's number, with a name that all of its own reach. The first takes any smaller too.
    Branch(Vec<(Vec<u8>, u64)>),
}

#[derive(Deserialize)]
enum StoredPage {
    Leaf(Vec<Entry>),
    Branch(Vec<(Vec<u8>, u64)>),
    /// A leaf in which some entries have more attributes.
    WideLeaf(Vec<(Entry, Option<Posix>)>),
}

/// The stored size of each of a leaf's entries.
pub(crate) fn entry_sizes(entries: &[Entry]) -> Vec<usize> {
    let is_wide = is_wide(entries);
    let size =
        |entry: &Entry| encode(&(entry, entry.attributes.posix)).len() - usize::from(!is_wide);
    entries.iter().map(size).collect()
}

fn is_wide(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| entry.attributes.posix.is_some())
}

impl Page {
    /// As a [`StoredPage`].
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Leaf(entries) if is_wide(entries) => {
                let wide: Vec<_> =
                    entries.iter().map(|entry| (entry, entry.attributes.posix)).collect();
                encode(&(2u8, wide))
            }
            Self::Leaf(entries) => encode(&(0u8, entries)),
            Self::Branch(children) => encode(&(1u8, children)),
        }
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let widen = |(entry, posix): (Entry, _)| Entry {
            attributes: Attributes { posix, ..entry.attributes },
            ..entry
        };
        let page = match decode(bytes)?.0 {
            StoredPage::Leaf(entries) => Self::Leaf(entries),
            StoredPage::Branch(children) => Self::Branch(children),
            StoredPage::WideLeaf(entries) => Self::Leaf(entries.into_iter().map(widen).collect()),
        };
        match &page {
            Self::Leaf(entries)
                if entries.iter().all(|entry| crate::path::is_name(&entry.name)) =>
            {
                Ok(page)
            }
            Self::Branch(children) if !children.is_empty() => Ok(page),
            _ => Err(malformed("a bad directory page")),
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Superblock {
    /// Counts its own versions, and the transactions that go by paths.
    #[serde(with = "le")]
    pub changes: u64,
    /// Counts the renames that could hide a node from a walk.
    #[serde(with = "le")]
    pub renames: u64,
    pub orphans: Vec<Orphan>,
    /// Counts the folders that were moved, or unlinked with something in them.
    #[serde(skip)]
    pub detachments: u64,
}

/// Nodes that take room and are not in the tree.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Orphan {
    /// Unlinked, with all below it.
    Tree(Node),
    /// Being written by a `put`, which stops as soon as this entry changes to `Abandoned`.
    Staged(Numbers),
    Abandoned(Numbers),
    /// A mount's folder of the files that it has open and that have no name left.
    Limbo(Numbers),
}

impl Orphan {
    /// The nodes that a living process has announced.
    pub fn lease(&mut self) -> Option<&mut Numbers> {
        match self {
            Self::Staged(numbers) | Self::Limbo(numbers) => Some(numbers),
            Self::Tree(_) | Self::Abandoned(_) => None,
        }
    }
}

/// The nodes of a stem from `from` up to `to`.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Numbers {
    pub stem: Stem,
    pub from: u32,
    pub to: u32,
    /// When their owner last showed life, in minutes since 1970.
    #[serde(skip)]
    renewed: u32,
}

fn minutes_now() -> u32 {
    (std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs() / 60) as u32
}

impl Numbers {
    pub fn new(stem: Stem, count: u32) -> Self {
        Self { stem, from: 0, to: count, renewed: minutes_now() }
    }

    /// Says whether that was due.
    pub fn renew(&mut self) -> bool {
        let is_due = minutes_now().abs_diff(self.renewed) > LEASE_MINUTES / 24;
        self.renewed = if is_due { minutes_now() } else { self.renewed };
        is_due
    }

    pub fn abandoned(self) -> Orphan {
        Orphan::Abandoned(Self { renewed: 0, ..self })
    }

    pub fn has_expired(&self) -> bool {
        minutes_now().saturating_sub(self.renewed) > LEASE_MINUTES
    }
}

impl Superblock {
    pub fn encode(&self) -> Vec<u8> {
        let leases =
            self.orphans.clone().into_iter().filter_map(|mut orphan| orphan.lease().copied());
        let times: Vec<_> = leases.map(|lease| lease.renewed.to_le_bytes()).collect();
        encode(&(VERSION, self, self.detachments.to_le_bytes(), times))
    }

    pub fn decode(bytes: Option<&[u8]>) -> Result<Self> {
        let Some((version, rest)) = bytes.map(versioned).transpose()? else {
            return Ok(Self::default());
        };
        let (mut superblock, rest): (Self, _) = decode(rest)?;
        if version > 1 {
            let ((detachments, times), _): ((_, Vec<_>), _) = decode(rest)?;
            superblock.detachments = u64::from_le_bytes(detachments);
            for (lease, time) in superblock.orphans.iter_mut().filter_map(Orphan::lease).zip(times)
            {
                lease.renewed = u32::from_le_bytes(time);
            }
        }
        Ok(superblock)
    }

    pub fn lease(&mut self, stem: Stem) -> Option<&mut Numbers> {
        self.orphans.iter_mut().filter_map(Orphan::lease).find(|lease| lease.stem == stem)
    }

    pub fn staged(&mut self, stem: Stem) -> Result<&mut Numbers> {
        self.lease(stem)
            .ok_or_else(|| Error::other("another command took this put for dead; try again"))
    }
}

/// What follows from the block size.
#[derive(Clone, Copy)]
pub(crate) struct Layout {
    pub block_size: u64,
}

impl Layout {
    pub fn new(block_size: u64) -> Result<Self> {
        if block_size < crate::MIN_BLOCK_SIZE {
            return Err(Error::invalid(format!(
                "files need blocks of 1 KiB or more, not {block_size} bytes"
            )));
        }
        Ok(Self { block_size })
    }

    /// The most bytes inside an inode of version 1, and so in any directory page.
    pub fn inline_size(self) -> usize {
        (self.block_size - INODE_SIZES[0]) as usize
    }

    /// The most bytes inside the inode of a node with these attributes.
    pub fn inline_room(self, attributes: &Attributes) -> usize {
        (self.block_size - INODE_SIZES[usize::from(attributes.posix.is_some())]) as usize
    }

    /// The blocks that content of this size takes beside its inode.
    pub fn content_blocks(self, size: u64) -> u64 {
        if size <= self.inline_size() as u64 { 0 } else { size.div_ceil(self.block_size) }
    }

    pub fn max_orphans(self) -> usize {
        ((self.block_size - SUPERBLOCK_SIZE) / ORPHAN_SIZE) as usize
    }

    /// The blocks to ask for at once: enough to hide the cost of two syncs.
    pub fn batch(self) -> usize {
        1 << ((4 << 20) / self.block_size).clamp(16, 1024).ilog2()
    }
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always serialises")
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, &[u8])> {
    postcard::take_from_bytes(bytes).map_err(malformed)
}

fn versioned(bytes: &[u8]) -> Result<(u8, &[u8])> {
    match bytes.split_first() {
        Some((&version @ 1..=VERSION, rest)) => Ok((version, rest)),
        Some((other, _)) => Err(Error::other(format!(
            "these files have format version {other}, and this release reads up to {VERSION}; \
             upgrade Veilram"
        ))),
        None => Err(malformed("an empty block")),
    }
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::other(format!("the vault's files are malformed: {cause}"))
}
