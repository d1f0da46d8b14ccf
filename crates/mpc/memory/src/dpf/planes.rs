//! The passes over bit-sliced entries, which is where the time goes. None branches on a share.

use veilram_kernel::{Isa, transpose};
use veilram_rep3::{Replicated, bit_mask};

/// A tile has so many words of each plane. Its part of a point's vectors stays in the fastest cache.
const TILE_WORDS: usize = 128;
/// A pass over fewer words is not worth more threads.
const WORDS_FOR_A_THREAD: usize = 1 << 19;

/// This party's part of a secret unit vector: a vector for each of its two shares. Those of all three
/// parties that stand for one share add up to the unit vector.
pub(super) type Selection = [Vec<u64>; 2];

/// Where the bits lie. A tile has the same rows of each plane, one plane after the other.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// The words in a whole plane.
    pub plane: usize,
    pub width: usize,
}

impl Tiling {
    pub fn words(self) -> usize {
        self.plane * self.width
    }

    /// Lays out rows of whole words.
    pub fn arrange(self, isa: Isa, rows: &[u64]) -> Vec<u64> {
        let stride = self.width.div_ceil(64);
        let mut tiles = Vec::with_capacity(self.words());
        for rows in rows.chunks(64 * TILE_WORDS * stride) {
            tiles.extend(transpose(isa, rows, rows.len() / stride, self.width));
        }
        tiles
    }

    /// Returns one entry of one share, in whole words.
    pub fn entry(self, tiles: &[u64], index: usize) -> Vec<u64> {
        let first = index / 64 / TILE_WORDS * TILE_WORDS;
        let (tile, length) = (&tiles[first * self.width..], TILE_WORDS.min(self.plane - first));
        let mut entry = vec![0; self.width.div_ceil(64)];
        for bit in 0..self.width {
            entry[bit / 64] |=
                (bit_mask(&tile[bit * length..], index - 64 * first) & 1) << (bit % 64);
        }
        entry
    }

    /// Returns the words of each plane that fall to one thread.
    fn part(self, threads: usize) -> usize {
        let threads = threads.min(self.words() / WORDS_FOR_A_THREAD).max(1);
        self.plane.div_ceil(threads).next_multiple_of(TILE_WORDS)
    }

    /// Returns an additive share of each selected entry, in whole words. All selections share one pass.
    pub fn select(
        self,
        isa: Isa,
        threads: usize,
        tiles: &Replicated,
        selections: &[&Selection],
    ) -> Vec<u64> {
        let part = self.part(threads);
        let sum_from = |start: usize| {
            let mut sums = vec![0; selections.len() * self.width];
            for first in (start..self.plane.min(start + part)).step_by(TILE_WORDS) {
                let words = first..self.plane.min(first + TILE_WORDS);
                let tile = [&tiles.own, &tiles.next]
                    .map(|share| &share[first * self.width..words.end * self.width]);
                for (selection, sums) in selections.iter().zip(sums.chunks_exact_mut(self.width)) {
                    add_selected(
                        isa,
                        tile,
                        selection.each_ref().map(|vector| &vector[words.clone()]),
                        sums,
                    );
                }
            }
            sums
        };
        let sums = std::thread::scope(|scope| {
            let others: Vec<_> = (part..self.plane)
                .step_by(part)
                .map(|start| scope.spawn(move || sum_from(start)))
                .collect();
            others.into_iter().fold(sum_from(0), |mut sums, thread| {
                veilram_rep3::xor_into(
                    &mut sums,
                    &thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
                sums
            })
        });
        sums.chunks(self.width).flat_map(parities).collect()
    }

    /// Adds an additive share of each difference at its selected entry. All share one pass.
    pub fn scatter(
        self,
        isa: Isa,
        threads: usize,
        tiles: &mut [u64],
        writes: &[(Selection, Replicated)],
    ) {
        let part = self.part(threads);
        let add_from = |start: usize, tiles: &mut [u64]| {
            for (first, tile) in
                (start..).step_by(TILE_WORDS).zip(tiles.chunks_mut(TILE_WORDS * self.width))
            {
                let words = first..self.plane.min(first + TILE_WORDS);
                for (selection, difference) in writes {
                    add_outer(
                        isa,
                        tile,
                        selection.each_ref().map(|vector| &vector[words.clone()]),
                        difference,
                    );
                }
            }
        };
        std::thread::scope(|scope| {
            let mut parts = (0..).step_by(part).zip(tiles.chunks_mut(part * self.width));
            let own = parts.next();
            parts.for_each(|(start, tiles)| drop(scope.spawn(move || add_from(start, tiles))));
            own.into_iter().for_each(|(start, tiles)| add_from(start, tiles));
        });
    }
}

/// Adds to each plane's word one whose parity is that of the plane's selected bits.
pub(super) fn add_selected(
    isa: Isa,
    planes: [&[u64]; 2],
    [own, next]: [&[u64]; 2],
    sums: &mut [u64],
) {
    let [own_planes, next_planes] = planes.map(|planes| planes.chunks_exact(own.len()));
    isa.run(
        #[inline(always)]
        || {
            for (sum, (own_plane, next_plane)) in sums.iter_mut().zip(own_planes.zip(next_planes)) {
                let terms = own_plane.iter().zip(own).zip(next_plane.iter().zip(next));
                *sum ^= terms.fold(0, |sum, ((a, b), (c, d))| sum ^ a & b ^ c & d);
            }
        },
    );
}

/// Adds the selection to the planes in which `bits` has a one.
pub(super) fn add_outer(isa: Isa, planes: &mut [u64], [own, next]: [&[u64]; 2], bits: &Replicated) {
    isa.run(
        #[inline(always)]
        || {
            for (at, plane) in planes.chunks_exact_mut(own.len()).enumerate() {
                let (own_mask, next_mask) = (bit_mask(&bits.own, at), bit_mask(&bits.next, at));
                for (word, (own, next)) in plane.iter_mut().zip(own.iter().zip(next)) {
                    *word ^= own & own_mask ^ next & next_mask;
                }
            }
        },
    );
}

/// Packs the parity of each word.
pub(super) fn parities(sums: &[u64]) -> impl Iterator<Item = u64> {
    sums.chunks(64)
        .map(|sums| sums.iter().rfold(0, |word, sum| word << 1 | u64::from(sum.count_ones() & 1)))
}
