//! Putting small blobs side by side into packs.

use std::collections::VecDeque;

use veilram_error::Result;
use veilram_vault::BlockId;

use super::limits::BlockLimits;
use crate::format::{Blob, NodeId, StoredPack, StoredPiece, decode, encode};

/// The most bytes that a pack takes before its first piece.
const HEADER: u64 = 24;

/// Returns the bytes that postcard takes for a number.
fn width(number: u64) -> u64 {
    u64::from(number.max(1).ilog2() / 7 + 1)
}

/// Returns the id that these bytes have if they are a pack.
pub(crate) fn pack_id(bytes: &[u8]) -> Option<BlockId> {
    decode::<StoredPack<'_>>(bytes).ok().map(|(pack, _)| pack.stream.block_id(pack.number))
}

/// Returns the blobs that begin in a pack.
pub(crate) fn blobs_in_pack(bytes: &[u8], limits: BlockLimits) -> Result<Vec<Blob>> {
    let (StoredPack { stream, number, pieces }, _) = decode(bytes)?;
    let first = number.saturating_mul(limits.pack_capacity());
    let blob = |piece: &StoredPiece<'_>| Blob {
        stream,
        offset: first.saturating_add(piece.start),
        length: piece.blob_length,
        is_shared: false,
    };
    Ok(pieces.iter().map(blob).filter(|blob| blob.length > 0).collect())
}

/// Decides where blobs go in a stream of packs. That follows from their lengths alone.
pub(crate) struct PackPlacer {
    limits: BlockLimits,
    /// The first offset that is free.
    pub end: u64,
    /// What the pack at that offset takes beside the bytes of its pieces.
    overhead: u64,
}

impl PackPlacer {
    pub fn new(limits: BlockLimits) -> Self {
        Self { limits, end: 0, overhead: HEADER }
    }

    /// Returns the offset of the next blob.
    pub fn place(&mut self, length: u64) -> u64 {
        if length == 0 {
            return self.end;
        }
        let capacity = self.limits.pack_capacity();
        let overhead_at = |start: u64| width(start) + width(length) + width(length.min(capacity));
        let start = self.end % capacity;
        let size = (start + length).min(capacity) + self.overhead + overhead_at(start);
        // Padding allows a file one access more than its class has blocks.
        let allowed = length.div_ceil(self.limits.block_size).next_power_of_two() + 1;
        if size > self.limits.block_size || (start + length).div_ceil(capacity) > allowed {
            self.end = self.end.next_multiple_of(capacity);
            self.overhead = HEADER;
        }
        let offset = self.end;
        self.end += length;
        self.overhead = match self.end % capacity {
            0 => HEADER,
            rest if rest < length => HEADER + 2 + width(rest),
            _ => self.overhead + overhead_at(offset % capacity),
        };
        offset
    }

    pub fn blocks(&self) -> u64 {
        self.end.div_ceil(self.limits.pack_capacity())
    }
}

/// Makes the packs of one stream from its blobs, which come in the order of their places.
pub(crate) struct PackWriter {
    limits: BlockLimits,
    /// The stream and the number of the pack that is being filled.
    current: (NodeId, u64),
    /// The start, the blob's length and the bytes of each piece in that pack.
    pieces: Vec<(u64, u64, Vec<u8>)>,
    pub finished: VecDeque<(BlockId, Vec<u8>)>,
}

impl PackWriter {
    pub fn new(limits: BlockLimits) -> Self {
        Self { limits, current: Default::default(), pieces: Vec::new(), finished: VecDeque::new() }
    }

    pub fn write(&mut self, blob: Blob, mut bytes: &[u8]) {
        let mut blob_length = blob.length;
        for (number, part) in blob.blocks(self.limits).zip(blob.parts(self.limits)) {
            if self.current != (blob.stream, number) {
                self.finish();
                self.current = (blob.stream, number);
            }
            let piece;
            (piece, bytes) = bytes.split_at(part.length() as usize);
            self.pieces.push((part.within.start, std::mem::take(&mut blob_length), piece.to_vec()));
        }
    }

    /// Closes the pack that is being filled, if there is one.
    pub fn finish(&mut self) {
        let (stream, number) = self.current;
        let pieces = std::mem::take(&mut self.pieces);
        let pieces: Vec<_> = (pieces.iter())
            .map(|&(start, blob_length, ref bytes)| StoredPiece { start, blob_length, bytes })
            .collect();
        if !pieces.is_empty() {
            let pack = encode(&StoredPack { stream, number, pieces });
            self.finished.push_back((stream.block_id(number), pack));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::convert::Infallible;

    use veilram_crypto::Stream;

    use super::super::blob::{Wanted, gather};
    use super::*;

    #[test]
    fn blobs_fit_their_packs_and_their_class_and_are_freed_one_by_one() {
        let mut random = Stream::seeded(1);
        for (block_size, longest) in [(1024, 16 << 10), (4096, 40), (4096, 9000), (65536, 70000)] {
            let limits = BlockLimits::new(block_size).unwrap();
            let (mut placer, mut writer) = (PackPlacer::new(limits), PackWriter::new(limits));
            let mut blobs = Vec::new();
            for _ in 0..400 {
                let mut bytes = vec![0; random.below(longest + 1) as usize];
                random.fill(&mut bytes);
                let length = bytes.len() as u64;
                let blob = Blob { offset: placer.place(length), length, ..Blob::default() };
                assert!(
                    blob.block_count(limits) <= length.div_ceil(block_size).next_power_of_two() + 1
                );
                writer.write(blob, &bytes);
                blobs.push((blob, bytes));
            }
            writer.finish();
            let mut packs: HashMap<_, _> = writer.finished.into_iter().collect();
            assert_eq!(packs.len() as u64, placer.blocks());
            assert!(packs.values().all(|pack| pack.len() as u64 <= block_size));
            let bytes: u64 = blobs.iter().map(|(blob, _)| blob.length + 4).sum();
            assert!(placer.blocks() <= 1 + bytes * 11 / 10 / block_size);
            while !blobs.is_empty() {
                let (blob, bytes) = blobs.swap_remove(random.below(blobs.len() as u32) as usize);
                let read = |packs: &HashMap<BlockId, Vec<u8>>| {
                    gather([Wanted::Blob(blob)].into_iter(), limits, |ids| {
                        Ok::<_, Infallible>(ids.iter().map(|id| packs.get(id).cloned()).collect())
                    })
                };
                assert_eq!(read(&packs), Ok(vec![Some(bytes)]));
                for part in blob.parts(limits) {
                    let rest = part.release(packs.remove(&part.id).as_deref()).unwrap();
                    packs.extend(rest.map(|rest| (part.id, rest)));
                }
                assert!(blob.length == 0 || read(&packs) == Ok(vec![None]));
            }
            assert!(packs.is_empty());
        }
    }
}
