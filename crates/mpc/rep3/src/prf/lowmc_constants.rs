//! LowMC's matrices and constants (Albrecht, Rechberger, Schneider, Tiessen and Zohner, 2015),
//! drawn from the Grain register as its designers specify, and laid out for fast products.

use std::array::from_fn;
use std::sync::LazyLock;

/// The designers' count for 42 S-boxes and up to 2^64 blocks under a key.
pub(super) const ROUNDS: usize = 13;

pub(super) static CONSTANTS: LazyLock<Constants> = LazyLock::new(Constants::draw);

pub(super) struct Constants {
    pub linear_layers: Vec<Matrix>,
    /// A constant for each round key. The first one is zero.
    pub round_constants: Vec<u128>,
    pub key_matrices: Vec<Matrix>,
}

pub(super) struct Matrix {
    /// Each row in groups of four bits.
    pub row_nibbles: [[u8; 32]; 128],
    /// The product with each value of each group of four input bits.
    products: [[u128; 16]; 32],
}

impl Matrix {
    fn new(rows: [u128; 128]) -> Self {
        let times = |input: u128| {
            (0..128).map(|at| u128::from((rows[at] & input).count_ones() & 1) << at).sum()
        };
        Self {
            row_nibbles: rows.map(|row| from_fn(|group| (row >> (4 * group)) as u8 & 15)),
            products: from_fn(|group| from_fn(|value| times((value as u128) << (4 * group)))),
        }
    }

    /// Multiplies by the matrix. The table lookups depend on the input, so give it shares, which
    /// are uniform, and never secrets.
    #[inline(always)]
    pub fn times(&self, input: u128) -> u128 {
        let bytes = self.products.as_chunks::<2>().0.iter().zip(input.to_le_bytes());
        bytes.fold(0, |sum, ([low, high], byte)| {
            sum ^ low[usize::from(byte & 15)] ^ high[usize::from(byte >> 4)]
        })
    }
}

impl Constants {
    fn draw() -> Self {
        let mut grain = Grain::new();
        let linear_layers = (0..ROUNDS).map(|_| grain.matrix()).collect();
        let round_constants =
            std::iter::once(0).chain((0..ROUNDS).map(|_| grain.block())).collect();
        let key_matrices = (0..=ROUNDS).map(|_| grain.matrix()).collect();
        Self { linear_layers, round_constants, key_matrices }
    }
}

/// An 80-bit shift register, used as a self-shrinking generator.
struct Grain(u128);

impl Grain {
    fn new() -> Self {
        let mut grain = Self((1 << 80) - 1);
        (0..80).for_each(|_| _ = grain.two_bits());
        grain
    }

    fn two_bits(&mut self) -> u128 {
        let bits = [0, 13, 23, 38, 51, 62].iter().fold(0, |sum, tap| sum ^ self.0 >> tap) & 3;
        self.0 = self.0 >> 2 | bits << 78;
        bits
    }

    /// Draws a block. Of each pair of the register's bits, the second is kept if the first is set.
    fn block(&mut self) -> u128 {
        let mut block = 0;
        let mut filled = 0;
        while filled < 128 {
            let pair = self.two_bits();
            block |= (pair >> 1 & pair) << filled;
            filled += pair as u32 & 1;
        }
        block
    }

    fn matrix(&mut self) -> Matrix {
        loop {
            let rows = from_fn(|_| self.block());
            if is_invertible(rows) {
                return Matrix::new(rows);
            }
        }
    }
}

fn is_invertible(mut rows: [u128; 128]) -> bool {
    (0..128).all(|at| {
        let row = rows[at];
        let pivot = row & row.wrapping_neg();
        rows[at + 1..]
            .iter_mut()
            .filter(|other| **other & pivot != 0)
            .for_each(|other| *other ^= row);
        row != 0
    })
}
