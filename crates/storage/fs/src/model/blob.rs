//! Finding the bytes of a blob in its stream's blocks.

use std::ops::Range;

use veilram_error::Result;
use veilram_vault::BlockId;

use super::attributes::Attributes;
use super::extents::Extents;
use super::limits::BlockLimits;
use crate::format::{Blob, StoredPack, StoredSpans, decode, encode, malformed};

/// The bytes of a blob that lie in one block.
#[derive(Clone)]
pub(crate) struct BlobPart {
    pub id: BlockId,
    /// Counts from the first offset that the block stands for.
    pub within: Range<u64>,
    is_shared: bool,
}

impl Blob {
    /// Returns how many bytes of the stream each of its blocks stands for.
    fn stride(self, limits: BlockLimits) -> u64 {
        if self.is_shared { limits.block_size } else { limits.pack_capacity() }
    }

    pub fn end(self) -> u64 {
        self.offset.saturating_add(self.length)
    }

    /// Returns the part that lies in `range`, which counts from the blob's start.
    pub fn slice(self, range: Range<u64>) -> Self {
        let start = range.start.min(self.length);
        let length = range.end.clamp(start, self.length) - start;
        Self { offset: self.offset.saturating_add(start), length, ..self }
    }

    /// Returns the numbers of its blocks in the stream.
    pub fn blocks(self, limits: BlockLimits) -> Range<u64> {
        let stride = self.stride(limits);
        let first = self.offset / stride;
        first..if self.length == 0 { first } else { self.end().div_ceil(stride) }
    }

    pub fn block_count(self, limits: BlockLimits) -> u64 {
        let blocks = self.blocks(limits);
        blocks.end - blocks.start
    }

    pub fn parts(self, limits: BlockLimits) -> impl DoubleEndedIterator<Item = BlobPart> {
        let stride = self.stride(limits);
        self.blocks(limits).map(move |number| {
            let first = number * stride;
            let within = self.offset.saturating_sub(first)..stride.min(self.end() - first);
            BlobPart { id: self.stream.block_id(number), within, is_shared: self.is_shared }
        })
    }
}

impl BlobPart {
    pub fn length(&self) -> u64 {
        self.within.end - self.within.start
    }

    /// Returns these bytes of the block, unless they were freed.
    pub fn cut<'b>(&self, block: Option<&'b [u8]>) -> Option<&'b [u8]> {
        let from = |start: u64, bytes: &'b [u8]| {
            let first = self.within.start.checked_sub(start)?;
            bytes.get(first as usize..(first + self.length()) as usize)
        };
        if self.is_shared {
            return from(0, block?);
        }
        let (pack, _) = decode::<StoredPack<'b>>(block?).ok()?;
        pack.pieces.iter().find_map(|piece| from(piece.start, piece.bytes))
    }

    /// Returns the pack without the pieces that begin in this part, or `None` if it has no others.
    pub fn release(&self, block: Option<&[u8]>) -> Result<Option<Vec<u8>>> {
        let Some(block) = block else { return Ok(None) };
        let (mut pack, _) = decode::<StoredPack<'_>>(block)?;
        pack.pieces.retain(|piece| !self.within.contains(&piece.start));
        Ok((!pack.pieces.is_empty()).then(|| encode(&pack)))
    }
}

/// The content of a file that lies in a blob.
pub(crate) struct BlobContent {
    /// Each range of the file that is no hole, in order, with the blob of its bytes.
    spans: Vec<(Range<u64>, Blob)>,
}

impl Attributes {
    /// Returns the blob that lists where a file with holes has data.
    pub(crate) fn map_blob(&self) -> Option<Blob> {
        let blob = self.extra.content.filter(|_| self.extra.map_length > 0)?;
        Some(blob.slice(blob.length.saturating_sub(self.extra.map_length.into())..blob.length))
    }

    /// Returns the blobs that go when this node does.
    pub(crate) fn own_blobs(&self) -> impl Iterator<Item = Blob> + use<> {
        self.blobs().filter(|blob| !blob.is_shared)
    }

    pub(crate) fn blobs(&self) -> impl Iterator<Item = Blob> + use<> {
        [self.extra.content, self.extra.xattrs].into_iter().flatten().filter(|blob| blob.length > 0)
    }
}

impl BlobContent {
    /// `map` has the bytes of [`Attributes::map_blob`], if there is one.
    pub fn new(blob: Blob, map: Option<&[u8]>) -> Result<Self> {
        let Some(map) = map else { return Ok(Self { spans: vec![(0..blob.length, blob)] }) };
        let (mut taken, mut end) = (0u64, 0);
        let mut spans = Vec::new();
        for (start, length) in decode::<StoredSpans>(map)?.0 {
            let data = blob.slice(taken..taken.saturating_add(length));
            let next = start.checked_add(length).filter(|_| start >= end && data.length == length);
            end = next.ok_or_else(|| malformed("a bad list of holes"))?;
            taken += length;
            spans.push((start..end, data));
        }
        Ok(Self { spans })
    }

    pub fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        self.spans.iter().map(|(span, _)| span.clone())
    }

    /// Returns the file's blocks that are not all hole.
    pub fn extents(&self, limits: BlockLimits) -> Extents {
        Extents::covering(self.spans(), limits.block_size)
    }

    /// Returns the data within a range of the file, each blob with its offset in the file.
    pub fn within(&self, range: Range<u64>) -> impl Iterator<Item = (u64, Blob)> {
        let first = self.spans.partition_point(|(span, _)| span.end <= range.start);
        let spans = self.spans[first..].iter().take_while(move |(span, _)| span.start < range.end);
        spans.map(move |(span, blob)| {
            let start = range.start.max(span.start);
            (start, blob.slice(start - span.start..range.end - span.start))
        })
    }

    /// Returns the bytes of these ranges of the file, up to the last that is no hole, or `None` if a blob
    /// is gone. `read` fetches blobs.
    pub fn read<E>(
        &self,
        ranges: impl Iterator<Item = Range<u64>> + Clone,
        read: impl FnOnce(&[Blob]) -> Result<Vec<Option<Vec<u8>>>, E>,
    ) -> Result<Option<Vec<Vec<u8>>>, E> {
        let blobs = ranges.clone().flat_map(|range| self.within(range)).map(|(_, blob)| blob);
        let mut found = read(&blobs.collect::<Vec<_>>())?.into_iter();
        let assemble = |range: Range<u64>| {
            let mut bytes = Vec::new();
            for (offset, _) in self.within(range.clone()) {
                bytes.resize((offset - range.start) as usize, 0);
                bytes.extend(found.next()??);
            }
            Some(bytes)
        };
        Ok(ranges.map(assemble).collect())
    }
}

/// What a reader asks for.
#[derive(Clone, Copy)]
pub(crate) enum Wanted {
    Block(BlockId),
    Blob(Blob),
}

/// Returns all that is `wanted` from one call of `fetch`. A block that blobs share is fetched once.
pub(crate) fn gather<E>(
    wanted: impl Iterator<Item = Wanted> + Clone,
    limits: BlockLimits,
    fetch: impl FnOnce(&[BlockId]) -> Result<Vec<Option<Vec<u8>>>, E>,
) -> Result<Vec<Option<Vec<u8>>>, E> {
    let mut ids = Vec::new();
    let mut shared = std::collections::HashMap::new();
    let mut own = Vec::new();
    for one in wanted.clone() {
        match one {
            Wanted::Block(id) => {
                own.push(ids.len());
                ids.push(id);
            }
            Wanted::Blob(blob) => blob.parts(limits).for_each(|part| {
                shared.entry(part.id).or_insert_with(|| {
                    ids.push(part.id);
                    ids.len() - 1
                });
            }),
        }
    }
    let mut blocks = fetch(&ids)?;
    let mut own = own.into_iter();
    let take = |one| match one {
        Wanted::Block(_) => blocks[own.next()?].take(),
        Wanted::Blob(blob) => blob.parts(limits).try_fold(Vec::new(), |mut bytes, part| {
            bytes.extend(part.cut(blocks[shared[&part.id]].as_deref())?);
            Some(bytes)
        }),
    };
    Ok(wanted.map(take).collect())
}
