//! Reading the content of many files, in as few batches as can be.
//!
//! What a `put` wrote never changes under its ids, so a reader gets it whole or finds a block gone.
//! What a mount is writing may be read half written, as on any file system.

use std::io::{self, Read, Write};

use veilram_vault::BlockId;

use crate::Attempt;
use crate::attributes::{Attributes, Kind};
use crate::body::Body;
use crate::format::{Inode, Layout};
use crate::walk::{Found, Walker};

pub(crate) enum Piece<'a> {
    Bytes(&'a [u8]),
    Zeros(u64),
    Gone,
}

impl Piece<'_> {
    /// Returns its length.
    pub fn write_to(&self, output: &mut dyn Write) -> io::Result<u64> {
        match *self {
            Self::Bytes(bytes) => output.write_all(bytes).map(|()| bytes.len() as u64),
            Self::Zeros(length) => io::copy(&mut io::repeat(0).take(length), output),
            Self::Gone => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// The accesses that reading this content takes.
pub(crate) fn pieces(attributes: &Attributes, layout: Layout) -> u64 {
    match attributes.posix {
        _ if attributes.kind == Kind::Folder || attributes.kind.is_special() => 0,
        Some(posix) => 1 + u64::from(posix.stored),
        None => layout.content_blocks(attributes.size).max(1),
    }
}

/// How to come by the next bytes of a file.
enum Step {
    Block {
        id: BlockId,
        may_be_hole: bool,
    },
    Inline(BlockId),
    /// Looks whether the holes before were holes.
    StillAlive(BlockId),
    Known(Option<Vec<u8>>),
}

type Take<'a> = &'a mut dyn FnMut(usize, Piece<'_>) -> Attempt<()>;

struct Queue<'a, 'w> {
    walker: &'a mut Walker<'w>,
    take: Take<'a>,
    /// Each with its file's place, and the length that it stands for.
    steps: Vec<(usize, Step, u64)>,
}

impl Walker<'_> {
    /// Hands over the content of these files and links, piece by piece and in order. Each has at
    /// least one piece.
    pub fn contents(
        &mut self,
        files: &[&Found],
        mut take: impl FnMut(usize, Piece<'_>) -> Attempt<()>,
    ) -> Attempt<()> {
        let layout = self.layout;
        let mut queue = Queue { walker: self, take: &mut take, steps: Vec::new() };
        for (first, files) in (0..).step_by(layout.batch()).zip(files.chunks(layout.batch())) {
            let mounted = files.iter().filter(|file| file.attributes.posix.is_some());
            let nodes: Vec<_> = mounted.map(|file| file.node).collect();
            let mut inodes = queue.walker.inodes(&nodes)?.into_iter();
            for (at, file) in (first..).zip(files) {
                let size = file.attributes.size;
                match (file.attributes.posix, layout.content_blocks(size)) {
                    (Some(_), _) => queue.push_mounted(at, size, inodes.next().flatten())?,
                    (None, 0) => queue.push(at, Step::Inline(file.node.inode_id()), size)?,
                    (None, blocks) => queue.push_blocks(at, file.node, 0..blocks, size, false)?,
                }
            }
        }
        queue.flush()
    }
}

impl Queue<'_, '_> {
    fn push(&mut self, at: usize, step: Step, length: u64) -> Attempt<()> {
        self.steps.push((at, step, length));
        if self.steps.len() >= self.walker.layout.batch() { self.flush() } else { Ok(()) }
    }

    fn push_blocks(
        &mut self,
        at: usize,
        node: crate::format::Node,
        mut blocks: std::ops::Range<u64>,
        size: u64,
        may_be_hole: bool,
    ) -> Attempt<()> {
        let block_size = self.walker.layout.block_size;
        blocks.try_for_each(|block| {
            let step = Step::Block { id: node.block_id(block), may_be_hole };
            self.push(at, step, block_size.min(size - block * block_size))
        })
    }

    fn push_mounted(&mut self, at: usize, size: u64, inode: Option<Inode>) -> Attempt<()> {
        let is_whole = |inode: &Inode| !inode.whereabouts.is_dead && inode.attributes.size >= size;
        let Some(inode) = inode.filter(is_whole) else {
            return self.push(at, Step::Known(None), 0);
        };
        let mut extents = match Body::of(&inode)? {
            Body::Inline(bytes) => return self.push(at, Step::Known(Some(bytes)), size),
            Body::Blocks(extents) => extents,
        };
        let (block_size, is_coarse) = (self.walker.layout.block_size, inode.whereabouts.is_coarse);
        let (mut done, hole) = (0, || Step::Known(Some(Vec::new())));
        extents.cut(size.div_ceil(block_size));
        for range in extents.ranges() {
            if range.start * block_size > done {
                self.push(at, hole(), range.start * block_size - done)?;
            }
            self.push_blocks(at, inode.node, range.clone(), size, is_coarse)?;
            done = size.min(range.end * block_size);
        }
        if done < size || size == 0 {
            self.push(at, hole(), size - done)?;
        }
        if is_coarse { self.push(at, Step::StillAlive(inode.node.inode_id()), 0) } else { Ok(()) }
    }

    fn flush(&mut self) -> Attempt<()> {
        let id = |(_, step, _): &(_, Step, _)| match *step {
            Step::Block { id, .. } | Step::Inline(id) | Step::StillAlive(id) => Some(id),
            Step::Known(_) => None,
        };
        let ids: Vec<_> = self.steps.iter().filter_map(id).collect();
        let mut values = self.walker.blocks.fetch(&ids)?.into_iter();
        for (at, step, length) in self.steps.drain(..) {
            let mut inode =
                || values.next().flatten().map(|bytes| Inode::decode(&bytes)).transpose();
            let bytes = match step {
                Step::Inline(_) => match inode()?.filter(|inode| inode.attributes.size >= length) {
                    Some(inode) if let Body::Inline(bytes) = Body::of(&inode)? => Some(bytes),
                    _ => None,
                },
                Step::StillAlive(_) if inode()?.is_some_and(|inode| !inode.whereabouts.is_dead) => {
                    continue;
                }
                Step::StillAlive(_) => None,
                Step::Block { may_be_hole, .. } => {
                    values.next().flatten().or(may_be_hole.then(Vec::new))
                }
                Step::Known(bytes) => bytes,
            };
            let Some(bytes) = bytes else {
                (self.take)(at, Piece::Gone)?;
                continue;
            };
            let bytes = &bytes[..length.min(bytes.len() as u64) as usize];
            (self.take)(at, Piece::Bytes(bytes))?;
            if (bytes.len() as u64) < length {
                (self.take)(at, Piece::Zeros(length - bytes.len() as u64))?;
            }
        }
        Ok(())
    }
}
