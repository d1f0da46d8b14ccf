//! Turning rows of bits into columns, which is how values become bit-sliced and back.

use crate::Isa;

/// Transposes `N` matrices of 64 by 64 bits side by side: bit `j` of `rows[i][n]` becomes bit `i`
/// of `rows[j][n]`.
#[inline(always)]
pub fn transpose_square<const N: usize>(rows: &mut [[u64; N]; 64]) {
    #[inline(always)]
    fn swap_corners<const N: usize, const SIZE: usize>(rows: &mut [[u64; N]; 64]) {
        let low = u64::MAX / ((1 << SIZE) + 1);
        for block in rows.chunks_exact_mut(2 * SIZE) {
            let (upper, lower) = block.split_at_mut(SIZE);
            for (upper, lower) in upper.as_flattened_mut().iter_mut().zip(lower.as_flattened_mut())
            {
                let moved = (*upper >> SIZE ^ *lower) & low;
                *lower ^= moved;
                *upper ^= moved << SIZE;
            }
        }
    }
    swap_corners::<N, 32>(rows);
    swap_corners::<N, 16>(rows);
    swap_corners::<N, 8>(rows);
    swap_corners::<N, 4>(rows);
    swap_corners::<N, 2>(rows);
    swap_corners::<N, 1>(rows);
}

/// Returns the first `columns` columns of `rows` equally long rows. Each column is padded with
/// zeros to whole words.
pub fn transpose(isa: Isa, words: &[u64], rows: usize, columns: usize) -> Vec<u64> {
    let from_stride = words.len() / rows.max(1);
    let to_stride = rows.div_ceil(64);
    if rows == 1 {
        return (0..columns).map(|column| words[column / 64] >> (column % 64) & 1).collect();
    }
    let mut turned = vec![0; columns * to_stride];
    isa.run(
        #[inline(always)]
        || {
            for (band, words) in words.chunks(64 * from_stride.max(1)).enumerate() {
                for (word, turned) in turned.chunks_mut(64 * to_stride).enumerate() {
                    let mut square = [[0]; 64];
                    square
                        .iter_mut()
                        .zip(words.chunks_exact(from_stride))
                        .for_each(|(to, row)| to[0] = row[word]);
                    transpose_square(&mut square);
                    turned
                        .chunks_exact_mut(to_stride)
                        .zip(square)
                        .for_each(|(row, from)| row[band] = from[0]);
                }
            }
        },
    );
    turned
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Prg;

    #[test]
    fn moves_every_bit() {
        for isa in Isa::available() {
            for (rows, columns) in [(1, 70), (64, 64), (3, 1), (130, 200), (65, 3), (0, 5)] {
                let stride = columns / 64 + 1;
                let turned_stride = usize::div_ceil(rows, 64);
                let words = Prg::new(isa, 1).words(rows * stride);
                let mut expected = vec![0; columns * turned_stride];
                for (row, column) in (0..rows).flat_map(|row| (0..columns).map(move |c| (row, c))) {
                    let bit = words[row * stride + column / 64] >> (column % 64) & 1;
                    expected[column * turned_stride + row / 64] |= bit << (row % 64);
                }
                assert_eq!(transpose(isa, &words, rows, columns), expected);
            }
        }
    }
}
