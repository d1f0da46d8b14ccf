//! The numbers of a file's blocks, as ranges.

use std::ops::Range;

use veilram_error::Result;

use crate::format::{StoredExtents, decode, encode, malformed};

/// The ranges are sorted, and no two of them touch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extents(Vec<Range<u64>>);

impl Extents {
    /// Returns the blocks below `count`.
    pub fn first(count: u64) -> Self {
        Self(Vec::from_iter((count > 0).then_some(0..count)))
    }

    /// Returns the blocks that these ranges of bytes touch. The ranges come in order.
    pub fn covering(spans: impl Iterator<Item = Range<u64>>, block_size: u64) -> Self {
        let mut ranges: Vec<Range<u64>> = Vec::new();
        for span in spans.filter(|span| !span.is_empty()) {
            let blocks = span.start / block_size..span.end.div_ceil(block_size);
            match ranges.last_mut() {
                Some(last) if blocks.start <= last.end => last.end = blocks.end,
                _ => ranges.push(blocks),
            }
        }
        Self(ranges)
    }

    pub fn ranges(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn count(&self) -> u64 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    pub fn end(&self) -> u64 {
        self.0.last().map_or(0, |range| range.end)
    }

    /// Returns the range that holds `block`, or else the next.
    pub fn from(&self, block: u64) -> Option<&Range<u64>> {
        self.0.get(self.0.partition_point(|range| range.end <= block))
    }

    /// Returns the blocks from `first` on, in order.
    pub fn blocks_from(&self, first: u64) -> impl Iterator<Item = u64> {
        let ranges = &self.0[self.0.partition_point(|range| range.end <= first)..];
        ranges.iter().flat_map(move |range| range.start.max(first)..range.end)
    }

    pub fn into_blocks(self) -> impl Iterator<Item = u64> {
        self.0.into_iter().flatten()
    }

    pub fn contains(&self, block: u64) -> bool {
        self.from(block).is_some_and(|range| range.start <= block)
    }

    pub fn insert(&mut self, block: u64) {
        let from = self.0.partition_point(|range| range.end < block);
        let to = self.0.partition_point(|range| range.start <= block + 1);
        let join =
            |all: Range<u64>, one: &Range<u64>| all.start.min(one.start)..all.end.max(one.end);
        let joined = self.0[from..to].iter().fold(block..block + 1, join);
        self.0.splice(from..to, [joined]);
    }

    /// Drops all blocks from `end` on.
    pub fn cut(&mut self, end: u64) {
        self.0.retain(|range| range.start < end);
        self.0.last_mut().into_iter().for_each(|last| last.end = last.end.min(end));
    }

    /// Removes up to `count` blocks from the back, and none below `floor`.
    pub fn take_last(&mut self, count: u64, floor: u64) -> impl Iterator<Item = u64> + use<> {
        let backwards = self.0.iter().cloned().flatten().rev();
        let taken: Vec<u64> =
            backwards.take_while(|&block| block >= floor).take(count as usize).collect();
        taken.last().into_iter().for_each(|&lowest| self.cut(lowest));
        taken.into_iter()
    }

    /// Merges the ranges around the smallest holes until the list fits in `room` bytes. Returns
    /// whether it had to.
    pub fn coarsen(&mut self, room: usize) -> bool {
        let count = self.0.len();
        // A range takes two bytes or more, so a long list first loses its smallest holes all at once.
        if count > room {
            let mut holes: Vec<_> =
                self.0.windows(2).map(|pair| pair[1].start - pair[0].end).collect();
            let largest = *holes.select_nth_unstable(count - room).1;
            let mut left = count - room;
            self.0.dedup_by(|next, kept| {
                let joins = left > 0 && next.start - kept.end <= largest;
                if joins {
                    (kept.end, left) = (next.end, left - 1);
                }
                joins
            });
        }
        while self.encode().len() > room {
            let hole = |at: &usize| self.0[*at].start - self.0[at - 1].end;
            let Some(at) = (1..self.0.len()).min_by_key(hole) else { break };
            self.0[at - 1].end = self.0.remove(at).end;
        }
        self.0.len() < count
    }

    /// Encodes the ranges as [`StoredExtents`].
    pub fn encode(&self) -> Vec<u8> {
        let ends = [0].into_iter().chain(self.0.iter().map(|range| range.end));
        let lengths = self
            .0
            .iter()
            .zip(ends)
            .map(|(range, end)| ((range.start - end) as u32, (range.end - range.start) as u32));
        encode(&lengths.collect::<StoredExtents>())
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (lengths, _): (StoredExtents, _) = decode(bytes)?;
        let mut extents = Self::default();
        for (hole, length) in lengths {
            let start = extents.end() + u64::from(hole);
            extents.0.push(start..start + u64::from(length));
        }
        match u32::try_from(extents.end()) {
            Ok(_) => Ok(extents),
            Err(_) => Err(malformed("a file with too many blocks")),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use veilram_crypto::Stream;

    use super::*;

    #[test]
    fn agrees_with_a_set_and_coarsens_to_a_superset() {
        let mut random = Stream::seeded(1);
        let mut extents = Extents::default();
        let mut set = BTreeSet::new();
        for _ in 0..5000 {
            let block = u64::from(random.below(300));
            if random.below(20) > 0 {
                extents.insert(block);
                set.insert(block);
            } else {
                let expected: Vec<u64> = set.range(block..).rev().take(9).copied().collect();
                set.retain(|other| !expected.contains(other));
                assert_eq!(extents.take_last(9, block).collect::<Vec<_>>(), expected);
            }
            assert!(extents.0.iter().cloned().flatten().eq(set.iter().copied()));
            assert!(extents.0.windows(2).all(|pair| pair[0].end < pair[1].start));
            assert_eq!(Extents::decode(&extents.encode()).unwrap(), extents);
            let mut coarse = extents.clone();
            assert_eq!(coarse.coarsen(20), coarse != extents);
            assert!(coarse.encode().len() <= 20 && set.iter().all(|&block| coarse.contains(block)));
        }
    }
}
