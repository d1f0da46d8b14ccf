//! Correlated oblivious transfers, at 16 bytes each (Ishai, Kilian, Nissim and Petrank, 2003).
//!
//! The sender gets a key, and the chooser gets that key XOR its bit times the sender's `delta`. The
//! sender does not learn the bit, and the chooser does not learn `delta`. The transfers are made in
//! batches for random bits, which the chooser corrects as it uses them.

use veilram_channels::Channels;
use veilram_error::Result;
use veilram_kernel::half_gates::colour;
use veilram_kernel::{Isa, Prg, transpose_square};

pub(crate) const BATCH: usize = 4096;
const WORDS: usize = BATCH / 64;

/// The keys of a batch, transposed: element `i` holds bit `i` of every key.
type Matrix = Vec<[u64; WORDS]>;

/// Transposes the matrix into the batch's keys.
fn rows(isa: Isa, matrix: &Matrix, keys: &mut Vec<u128>) {
    keys.resize(BATCH, 0);
    isa.run(
        #[inline(always)]
        || {
            for (tile, keys) in keys.as_chunks_mut::<256>().0.iter_mut().enumerate() {
                let mut squares = [[[0; 4]; 64]; 2];
                for (line, column) in squares.as_flattened_mut().iter_mut().zip(matrix) {
                    *line = column.as_chunks().0[tile];
                }
                for square in &mut squares {
                    transpose_square(square);
                }
                for (at, key) in keys.iter_mut().enumerate() {
                    *key = u128::from(squares[0][at % 64][at / 64])
                        | u128::from(squares[1][at % 64][at / 64]) << 64;
                }
            }
        },
    );
}

pub(crate) struct Chooser {
    isa: Isa,
    columns: Vec<[Prg; 2]>,
    private: Prg,
    /// The unused keys. They are taken from the end.
    keys: Vec<u128>,
    /// The random bit for which each key was made.
    bits: Vec<u64>,
}

impl Chooser {
    pub fn new(isa: Isa, seeds: &[[u128; 2]], private: Prg) -> Self {
        let columns = seeds.iter().map(|pair| pair.map(|seed| Prg::new(isa, seed))).collect();
        Self { isa, columns, private, keys: Vec::new(), bits: Vec::new() }
    }

    fn refill(&mut self, channels: &mut Channels) {
        self.bits = self.private.words(WORDS);
        let mut own = vec![[0; WORDS]; 128];
        let mut message = vec![[0; WORDS]; 128];
        for ([zero, one], (own, message)) in
            self.columns.iter_mut().zip(own.iter_mut().zip(&mut message))
        {
            zero.mask(own);
            message
                .iter_mut()
                .zip(own.iter().zip(&self.bits))
                .for_each(|(word, (own, bits))| *word = own ^ bits);
            one.mask(message);
        }
        channels.send(1 - channels.me(), &message);
        channels.try_flush();
        rows(self.isa, &own, &mut self.keys);
    }

    /// Returns a key for each choice. This sends, and waits for nothing.
    pub fn take(
        &mut self,
        channels: &mut Channels,
        choices: impl ExactSizeIterator<Item = bool>,
    ) -> Vec<u128> {
        let mut keys = Vec::with_capacity(choices.len());
        let mut corrections = vec![0u64; choices.len().div_ceil(64)];
        for (at, choice) in choices.enumerate() {
            if self.keys.is_empty() {
                self.refill(channels);
            }
            keys.extend(self.keys.pop());
            let random = self.bits[self.keys.len() / 64] >> (self.keys.len() % 64) & 1;
            corrections[at / 64] |= (random ^ u64::from(choice)) << (at % 64);
        }
        channels.send(1 - channels.me(), &corrections);
        keys
    }
}

pub(crate) struct Sender {
    isa: Isa,
    pub delta: u128,
    columns: Vec<Prg>,
    keys: Vec<u128>,
}

impl Sender {
    /// Takes the seeds that the bits of `delta` have picked in the base transfers.
    pub fn new(isa: Isa, delta: u128, seeds: &[u128]) -> Self {
        Self {
            isa,
            delta,
            columns: seeds.iter().map(|&seed| Prg::new(isa, seed)).collect(),
            keys: Vec::new(),
        }
    }

    fn refill(&mut self, channels: &mut Channels) -> Result<()> {
        let mut matrix: Matrix = channels.receive_vec(1 - channels.me(), 128)?;
        for (bit, (column, generator)) in matrix.iter_mut().zip(&mut self.columns).enumerate() {
            let mask = colour(self.delta >> bit) as u64;
            column.iter_mut().for_each(|word| *word &= mask);
            generator.mask(column);
        }
        rows(self.isa, &matrix, &mut self.keys);
        Ok(())
    }

    /// Returns the key that each transfer gives for the choice zero.
    pub fn take(&mut self, channels: &mut Channels, count: usize) -> Result<Vec<u128>> {
        let mut keys = Vec::with_capacity(count);
        while keys.len() < count {
            if self.keys.is_empty() {
                self.refill(channels)?;
            }
            let kept = self.keys.len().saturating_sub(count - keys.len());
            keys.extend(self.keys.drain(kept..).rev());
        }
        let corrections: Vec<u64> = channels.receive_vec(1 - channels.me(), count.div_ceil(64))?;
        for (keys, word) in keys.chunks_mut(64).zip(corrections) {
            keys.iter_mut()
                .enumerate()
                .for_each(|(at, key)| *key ^= self.delta & colour((word >> at).into()));
        }
        Ok(keys)
    }
}
