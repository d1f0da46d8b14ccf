//! Lists of the nodes that a walk found. A packed one takes a third of the memory, for whole trees.

use std::borrow::{Borrow, Cow};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use crate::format::{NodeId, decode, encode};
use crate::model::{Attributes, Entry};

/// A node that a walk found, with its path below where the walk began.
#[derive(Clone)]
pub(crate) struct FoundNode {
    pub path: PathBuf,
    pub node: NodeId,
    pub attributes: Attributes,
}

impl FoundNode {
    pub fn of(path: PathBuf, entry: &Entry) -> Self {
        Self { path, node: entry.node, attributes: entry.attributes }
    }
}

pub(crate) trait NodeList {
    fn count(&self) -> usize;

    fn at(&self, index: usize) -> Cow<'_, FoundNode>;

    fn nodes(&self) -> impl Iterator<Item = Cow<'_, FoundNode>> {
        (0..self.count()).map(|index| self.at(index))
    }
}

/// A list that a walk can fill.
pub(crate) trait GrowingList: NodeList + Default + Extend<FoundNode> {}

impl<L: NodeList + Default + Extend<FoundNode>> GrowingList for L {}

impl<T: Borrow<FoundNode>> NodeList for [T] {
    fn count(&self) -> usize {
        self.len()
    }

    fn at(&self, index: usize) -> Cow<'_, FoundNode> {
        Cow::Borrowed(self[index].borrow())
    }
}

impl NodeList for Vec<FoundNode> {
    fn count(&self) -> usize {
        self.len()
    }

    fn at(&self, index: usize) -> Cow<'_, FoundNode> {
        Cow::Borrowed(&self[index])
    }
}

/// The nodes of a list that have these indexes, in their order.
pub(crate) struct Chosen<'a, L: ?Sized>(pub &'a L, pub &'a [usize]);

impl<L: NodeList + ?Sized> NodeList for Chosen<'_, L> {
    fn count(&self) -> usize {
        self.1.len()
    }

    fn at(&self, index: usize) -> Cow<'_, FoundNode> {
        self.0.at(self.1[index])
    }
}

/// Holds each node in its encoding.
#[derive(Default)]
pub(crate) struct PackedNodes {
    bytes: Vec<u8>,
    starts: Vec<usize>,
}

impl Extend<FoundNode> for PackedNodes {
    fn extend<I: IntoIterator<Item = FoundNode>>(&mut self, nodes: I) {
        for FoundNode { path, node, attributes } in nodes {
            let Attributes { posix, extra, .. } = attributes;
            let path = path.as_os_str().as_bytes();
            self.starts.push(self.bytes.len());
            self.bytes.extend(encode(&(path, node, attributes.to_stored(), posix, extra)));
        }
    }
}

impl NodeList for PackedNodes {
    fn count(&self) -> usize {
        self.starts.len()
    }

    fn at(&self, index: usize) -> Cow<'_, FoundNode> {
        let ((path, node, stored, posix, extra), _) =
            decode(&self.bytes[self.starts[index]..]).expect("this list has encoded it");
        let attributes = Attributes::from_stored(stored, posix, extra);
        Cow::Owned(FoundNode { path: OsStr::from_bytes(path).into(), node, attributes })
    }
}
