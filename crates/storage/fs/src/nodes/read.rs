//! Reading the content of many files, in as few batches as can be.
//!
//! What a `put` wrote never changes under its ids, so a reader gets it whole or finds a block gone.
//! What a mount is writing may be read half written, as on any file system.

use std::io::{self, Read, Write};
use std::ops::Range;

use veilram_error::Error;
use veilram_vault::BlockId;

use super::list::{FoundNode, NodeList};
use super::walk::{Walker, content_accesses, stopped_for_scan};
use crate::attempt::{Attempt, Fault};
use crate::format::{Blob, NodeId};
use crate::model::{BlobContent, BlobPart, BlockLimits, Body, Inode};
use crate::padding::{NextReads, file_class, read_class};

pub(crate) enum Piece<'a> {
    Bytes(&'a [u8]),
    Zeros(u64),
    Gone,
}

impl Piece<'_> {
    /// Writes the piece, and returns its length.
    pub fn write_to(&self, output: &mut dyn Write) -> io::Result<u64> {
        match *self {
            Self::Bytes(bytes) => output.write_all(bytes).map(|()| bytes.len() as u64),
            Self::Zeros(length) => io::copy(&mut io::repeat(0).take(length), output),
            Self::Gone => Err(io::ErrorKind::NotFound.into()),
        }
    }
}

/// So many steps that need no block are handed over at the latest, since they take memory.
const MOST_STEPS: usize = 1 << 16;

/// Where the next bytes of a file come from.
enum Step {
    Block {
        id: BlockId,
        may_be_hole: bool,
    },
    Inline(BlockId),
    /// If it `is_repeat`, the last step of this sort has fetched the same block.
    Part {
        part: BlobPart,
        is_repeat: bool,
    },
    /// Reads the inode once more, to see that the missing blocks were holes and were not freed
    /// meanwhile.
    StillAlive(BlockId),
    Known(Option<Vec<u8>>),
}

type Take<'a> = &'a mut dyn FnMut(usize, Piece<'_>) -> Attempt<()>;

/// Collects the steps of many files, and fetches their blocks a batch at a time.
struct Queue<'a, 'w> {
    walker: &'a mut Walker<'w>,
    take: Take<'a>,
    /// The bytes of each file that are wanted.
    window: Range<u64>,
    /// Each step with the index of its file, and the bytes of that file that it stands for.
    steps: Vec<(usize, Step, Range<u64>)>,
    /// How many of the steps need a block.
    fetches: usize,
    /// The block of the last part that was queued, and that of the last which was handed over.
    last_part: Option<BlockId>,
    last_block: Option<Vec<u8>>,
}

/// Returns whether a reader needs the inode to find the content.
fn needs_inode(file: &FoundNode) -> bool {
    file.attributes.posix.is_some() && file.attributes.extra.content.is_none()
}

/// In the order of these places, the files that share a block come together.
pub(crate) fn reading_place(file: &FoundNode) -> Option<(NodeId, u64)> {
    file.attributes.extra.content.map(|blob| (blob.stream, blob.offset))
}

pub(crate) fn sort_for_reading(files: &mut [&FoundNode]) {
    files.sort_by_key(|file| reading_place(file));
}

/// Returns the accesses that reading all of these files takes, in this order.
pub(crate) fn reading_accesses(files: &(impl NodeList + ?Sized), limits: BlockLimits) -> u64 {
    let mut last = None;
    let mut of_file = |file: &FoundNode| match file.attributes.extra.content {
        Some(blob) if blob.length == 0 => 0,
        Some(blob) => {
            let blocks = blob.blocks(limits);
            let before = last.replace((blob.stream, blocks.end - 1));
            blob.block_count(limits) - u64::from(before == Some((blob.stream, blocks.start)))
        }
        None => content_accesses(&file.attributes, limits) + u64::from(needs_inode(file)),
    };
    files.nodes().map(|file| of_file(&file)).sum()
}

/// Returns the accesses that reading `window` of these files takes after the first `inodes`.
fn next_reads(
    files: &(impl NodeList + ?Sized),
    inodes: &[Option<Inode>],
    window: &Range<u64>,
    limits: BlockLimits,
) -> NextReads {
    let (blocks, class) = match (files.count(), inodes) {
        (1, [Some(inode)]) => {
            let blocks = content_accesses(&inode.attributes, limits);
            (blocks + u64::from(inode.extension.is_coarse), read_class(blocks))
        }
        (1, []) => (
            reading_accesses(files, limits),
            read_class(content_accesses(&files.at(0).attributes, limits)),
        ),
        _ => {
            let blocks = reading_accesses(files, limits) - inodes.len() as u64;
            (blocks, read_class(blocks))
        }
    };
    // One more block is for a window that starts within a block, and one for a last look at the
    // inode.
    let spanned = (window.end - window.start).div_ceil(limits.block_size);
    let padded = class.min(file_class(spanned) + 2);
    NextReads::Content { blocks: blocks.min(spanned + 2), padded }
}

impl Walker<'_> {
    /// Returns the bytes of a file that lie in `range`.
    pub fn bytes_of(&mut self, file: &FoundNode, range: Range<u64>) -> Attempt<Vec<u8>> {
        let range = range.start..range.end.max(range.start);
        let length = range.end.min(file.attributes.size).saturating_sub(range.start);
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(length as usize).map_err(|_| {
            Error::other(format!("{length} bytes of this file do not fit in memory"))
        })?;
        self.contents_within(&[file][..], range, |_, piece| {
            piece.write_to(&mut bytes).map(drop).map_err(|_| Fault::Changed)
        })?;
        Ok(bytes)
    }

    /// Hands over the content of these files and links, piece by piece and in order. Each has at
    /// least one piece.
    pub fn contents(
        &mut self,
        files: &[&FoundNode],
        take: impl FnMut(usize, Piece<'_>) -> Attempt<()>,
    ) -> Attempt<()> {
        self.contents_within(files, 0..u64::MAX, take)
    }

    /// Like [`Self::contents`], but for the bytes in `window` alone.
    pub fn contents_within(
        &mut self,
        files: &(impl NodeList + ?Sized),
        window: Range<u64>,
        mut take: impl FnMut(usize, Piece<'_>) -> Attempt<()>,
    ) -> Attempt<()> {
        let limits = self.limits;
        let (steps, last_part, last_block) = Default::default();
        let take = &mut take;
        let mut queue =
            Queue { walker: self, take, window, steps, fetches: 0, last_part, last_block };
        let mut rest = files.nodes();
        for first in (0..files.count()).step_by(limits.batch()) {
            let chunk: Vec<_> = rest.by_ref().take(limits.batch()).collect();
            let mounted = chunk.iter().filter(|file| needs_inode(file));
            let nodes: Vec<_> = mounted.map(|file| file.node).collect();
            let inodes = queue.walker.inodes(&nodes)?;
            let maps: Vec<_> = chunk.iter().filter_map(|file| file.attributes.map_blob()).collect();
            let mut maps = queue.walker.blobs(&maps)?.into_iter();
            if first == 0 {
                let next = next_reads(files, &inodes, &queue.window, limits);
                if let NextReads::Content { blocks, .. } = next
                    && queue.walker.blocks.stops_for_scan(blocks)
                {
                    return Err(stopped_for_scan());
                }
                queue.walker.blocks.prepare_for(next)?;
            }
            let mut inodes = inodes.into_iter();
            for (at, file) in (first..).zip(&chunk) {
                let size = file.attributes.size;
                match (file.attributes.posix, limits.content_blocks(size)) {
                    _ if let Some(blob) = file.attributes.extra.content => {
                        match file.attributes.map_blob().and_then(|_| maps.next()) {
                            Some(None) => queue.push(at, Step::Known(None), 0..0)?,
                            map => queue.push_blob(at, size, blob, map.flatten())?,
                        }
                    }
                    (Some(_), _) => queue.push_mounted(at, size, inodes.next().flatten())?,
                    (None, 0) => queue.push(at, Step::Inline(file.node.inode_id()), 0..size)?,
                    (None, blocks) => queue.push_blocks(at, file.node, 0..blocks, size, false)?,
                }
            }
        }
        queue.flush()
    }
}

impl Queue<'_, '_> {
    fn push(&mut self, at: usize, step: Step, bytes: Range<u64>) -> Attempt<()> {
        self.fetches +=
            usize::from(!matches!(step, Step::Known(_) | Step::Part { is_repeat: true, .. }));
        self.steps.push((at, step, bytes));
        let batch = self.walker.limits.batch();
        let is_full = self.fetches >= self.walker.blocks.batch_room().unwrap_or(batch);
        if is_full || self.steps.len() >= MOST_STEPS { self.flush() } else { Ok(()) }
    }

    fn push_blocks(
        &mut self,
        at: usize,
        node: NodeId,
        blocks: Range<u64>,
        size: u64,
        may_be_hole: bool,
    ) -> Attempt<()> {
        let block_size = self.walker.limits.block_size;
        let first = blocks.start.max(self.window.start / block_size);
        (first..blocks.end.min(self.window.end.div_ceil(block_size))).try_for_each(|block| {
            let step = Step::Block { id: node.block_id(block), may_be_hole };
            self.push(at, step, block * block_size..size.min((block + 1) * block_size))
        })
    }

    fn push_blob(&mut self, at: usize, size: u64, blob: Blob, map: Option<Vec<u8>>) -> Attempt<()> {
        let hole = || Step::Known(Some(Vec::new()));
        let mut done = 0;
        for (start, blob) in BlobContent::new(blob, map.as_deref())?.within(self.window.clone()) {
            if start > done {
                self.push(at, hole(), done..start)?;
            }
            done = start;
            for part in blob.parts(self.walker.limits) {
                let is_repeat = self.last_part.replace(part.id) == Some(part.id);
                let span = done..done + part.length();
                done = span.end;
                self.push(at, Step::Part { part, is_repeat }, span)?;
            }
        }
        if done < size || size == 0 { self.push(at, hole(), done..size) } else { Ok(()) }
    }

    /// Queues a file that a mount has changed. Its inode says where the content lies, and it may
    /// have holes.
    fn push_mounted(&mut self, at: usize, size: u64, inode: Option<Inode>) -> Attempt<()> {
        let is_whole = |inode: &Inode| !inode.extension.is_dead && inode.attributes.size >= size;
        let Some(inode) = inode.filter(is_whole) else {
            return self.push(at, Step::Known(None), 0..0);
        };
        if let Some(blob) = inode.attributes.extra.content {
            let map = inode.attributes.map_blob().map(|map| self.walker.blob(map)).transpose()?;
            return self.push_blob(at, size, blob, map);
        }
        let mut extents = match Body::of(&inode)? {
            Body::Inline(bytes) => return self.push(at, Step::Known(Some(bytes)), 0..size),
            Body::Blocks(extents) => extents,
        };
        let block_size = self.walker.limits.block_size;
        let is_coarse = inode.extension.is_coarse;
        let mut done = 0;
        let hole = || Step::Known(Some(Vec::new()));
        extents.cut(size.div_ceil(block_size));
        for range in extents.ranges() {
            if range.start * block_size > done.max(self.window.start) && done < self.window.end {
                self.push(at, hole(), done..range.start * block_size)?;
            }
            self.push_blocks(at, inode.node, range.clone(), size, is_coarse)?;
            done = size.min(range.end * block_size);
        }
        if done < size || size == 0 {
            self.push(at, hole(), done..size)?;
        }
        if is_coarse {
            self.push(at, Step::StillAlive(inode.node.inode_id()), 0..0)
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Attempt<()> {
        let id = |(_, step, _): &(_, Step, _)| match *step {
            Step::Block { id, .. } | Step::Inline(id) | Step::StillAlive(id) => Some(id),
            Step::Part { ref part, is_repeat } => (!is_repeat).then_some(part.id),
            Step::Known(_) => None,
        };
        let ids: Vec<_> = self.steps.iter().filter_map(id).collect();
        let mut values = self.walker.blocks.fetch(&ids)?.into_iter();
        self.fetches = 0;
        for (at, step, span) in self.steps.drain(..) {
            let mut inode =
                || values.next().flatten().map(|bytes| Inode::decode(&bytes)).transpose();
            let bytes = match step {
                Step::Inline(_) => match inode()?.filter(|inode| inode.attributes.size >= span.end)
                {
                    Some(inode) if let Body::Inline(bytes) = Body::of(&inode)? => Some(bytes),
                    _ => None,
                },
                Step::StillAlive(_) if inode()?.is_some_and(|inode| !inode.extension.is_dead) => {
                    continue;
                }
                Step::StillAlive(_) => None,
                Step::Block { may_be_hole, .. } => {
                    values.next().flatten().or(may_be_hole.then(Vec::new))
                }
                Step::Part { part, is_repeat } => {
                    if !is_repeat {
                        self.last_block = values.next().flatten();
                    }
                    part.cut(self.last_block.as_deref()).map(<[u8]>::to_vec)
                }
                Step::Known(bytes) => bytes,
            };
            let Some(bytes) = bytes else {
                (self.take)(at, Piece::Gone)?;
                continue;
            };
            // This gives the wanted part of the span, counted from its start.
            let within = |offset: u64| offset.clamp(span.start, span.end) - span.start;
            let start = within(self.window.start);
            let end = within(self.window.end);
            let stored = |offset: u64| offset.min(bytes.len() as u64) as usize;
            let bytes = &bytes[stored(start)..stored(end)];
            (self.take)(at, Piece::Bytes(bytes))?;
            if (bytes.len() as u64) < end - start {
                (self.take)(at, Piece::Zeros(end - start - bytes.len() as u64))?;
            }
        }
        Ok(())
    }
}
