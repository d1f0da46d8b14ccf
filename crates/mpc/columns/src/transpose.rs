//! Turning planes into rows of whole words, and back.

use veilram_kernel::{Isa, transpose_square};

use crate::bits::words_for;

/// So many squares of 64 rows are turned side by side.
const LANES: usize = 8;

/// Returns the planes of so many rows. `word` takes a row, and the number of one of its words.
#[inline(always)]
pub(crate) fn to_planes(
    isa: Isa,
    rows: usize,
    width: usize,
    word: impl Fn(usize, usize) -> u64,
) -> Vec<Vec<u64>> {
    let length = words_for(rows);
    let mut planes: Vec<_> = (0..width).map(|_| Vec::with_capacity(length + LANES)).collect();
    isa.run(
        #[inline(always)]
        || {
            let mut squares = [[0; LANES]; 64];
            for first in (0..rows).step_by(64 * LANES) {
                for (number, planes) in planes.chunks_mut(64).enumerate() {
                    if rows - first < 64 * LANES {
                        squares = [[0; LANES]; 64];
                    }
                    for (lane, first) in (0..LANES).zip((first..rows).step_by(64)) {
                        for (lanes, row) in squares.iter_mut().zip(first..rows) {
                            lanes[lane] = word(row, number);
                        }
                    }
                    transpose_square(&mut squares);
                    planes
                        .iter_mut()
                        .zip(&squares)
                        .for_each(|(plane, words)| plane.extend_from_slice(words));
                }
            }
        },
    );
    planes.iter_mut().for_each(|plane| plane.truncate(length));
    planes
}

/// Returns the rows, each in as many words as the planes need.
pub(crate) fn to_rows(isa: Isa, rows: usize, planes: &[&[u64]]) -> Vec<u64> {
    let stride = words_for(planes.len());
    let mut words = vec![0; rows * stride];
    isa.run(
        #[inline(always)]
        || {
            for (band, words) in words.chunks_mut(64 * LANES * stride.max(1)).enumerate() {
                for (number, planes) in planes.chunks(64).enumerate() {
                    let mut squares = [[0; LANES]; 64];
                    for (lanes, plane) in squares.iter_mut().zip(planes) {
                        lanes
                            .iter_mut()
                            .zip(&plane[band * LANES..])
                            .for_each(|(to, from)| *to = *from);
                    }
                    transpose_square(&mut squares);
                    for (at, row) in words.chunks_exact_mut(stride).enumerate() {
                        row[number] = squares[at % 64][at / 64 % LANES];
                    }
                }
            }
        },
    );
    words
}
