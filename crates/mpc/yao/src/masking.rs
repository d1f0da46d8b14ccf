//! Multiplying shared rows by secret bits, with two transfers a row. Nobody learns anything.
//!
//! Each party's share of the bit has to meet the other's share of the row. For the garbler's share
//! of the row, the bit's label is the transferred key already.

use std::collections::VecDeque;
use std::ops::Range;

use veilram_circuit::Wire;
use veilram_error::Result;
use veilram_kernel::half_gates::{Hash, colour};

use crate::{EVALUATOR, GARBLER, Yao};

/// The words that one message carries.
const CHUNK_WORDS: usize = 8 << 10;

/// Products that wait for the evaluator's message.
pub struct Masking {
    stride: usize,
    products: Vec<u64>,
    /// Only the garbler has this: its shares of the bits, and the keys that they chose.
    pending: Option<(Vec<Wire>, Vec<u128>)>,
}

/// Expands each transfer's two keys into two pads of whole blocks.
pub(crate) fn both_pads(
    hash: &mut Hash,
    keys: impl Iterator<Item = u128>,
    delta: u128,
    stride: usize,
) -> Vec<u128> {
    let keys: Vec<_> = keys.map(|key| [key, key ^ delta]).collect();
    hash.expand::<2>(keys.into_flattened(), stride.div_ceil(2))
}

/// Does the sender's half of a product. It adds its share to `products`, and returns its message.
fn send_rows(pads: &[u128], rows: &[u64], stride: usize, products: &mut [u64]) -> Vec<u64> {
    let padded = stride.next_multiple_of(2);
    let mut message = rows.to_vec();
    let pads = bytemuck::cast_slice::<_, u64>(pads).chunks_exact(2 * padded);
    for (pads, (row, product)) in
        pads.zip(message.chunks_exact_mut(stride).zip(products.chunks_exact_mut(stride)))
    {
        for (at, (word, product)) in row.iter_mut().zip(product).enumerate() {
            *word ^= pads[at] ^ pads[padded + at];
            *product ^= pads[at];
        }
    }
    message
}

/// Does the chooser's half of a product, and adds its share to `products`.
fn take_rows(
    pads: &[u128],
    choices: &[Wire],
    message: &[u64],
    stride: usize,
    products: &mut [u64],
) {
    let pads = bytemuck::cast_slice::<_, u64>(pads).chunks_exact(stride.next_multiple_of(2));
    for ((pad, &choice), (row, product)) in
        pads.zip(choices).zip(message.chunks_exact(stride).zip(products.chunks_exact_mut(stride)))
    {
        for ((product, word), pad) in product.iter_mut().zip(row).zip(pad) {
            *product ^= pad ^ word & colour(choice) as u64;
        }
    }
}

impl Yao {
    /// Starts to multiply each row by its bit. Several can be started, and then finished in the
    /// same order and before anything else, in one round trip.
    pub fn begin_masking(&mut self, bits: &[Wire], rows: &[u64], stride: usize) -> Result<Masking> {
        let delta = self.sender.delta;
        let mut products = rows.to_vec();
        for (row, &bit) in products.chunks_exact_mut(stride).zip(bits) {
            row.iter_mut().for_each(|word| *word &= colour(bit) as u64);
        }
        if self.me() == GARBLER {
            let keys = self.choose(bits.iter().map(|bit| bit & 1 == 1));
            let even_labels = bits.iter().map(|&label| label ^ delta & colour(label));
            let pads = both_pads(&mut self.gate_hash, even_labels, delta, stride);
            self.net().send(EVALUATOR, &send_rows(&pads, rows, stride, &mut products));
            self.net().try_flush();
            return Ok(Masking { stride, products, pending: Some((bits.to_vec(), keys)) });
        }
        let keys = self.offer(bits.len())?;
        let pads = both_pads(&mut self.transfer_hashes[EVALUATOR], keys.into_iter(), delta, stride);
        let theirs = self.net().receive_vec(GARBLER, rows.len())?;
        self.net().send(GARBLER, &send_rows(&pads, rows, stride, &mut products));
        self.net().try_flush();
        take_rows(
            &self.gate_hash.expand::<1>(bits.to_vec(), stride.div_ceil(2)),
            bits,
            &theirs,
            stride,
            &mut products,
        );
        Ok(Masking { stride, products, pending: None })
    }

    /// Returns this party's shares of the products.
    pub fn finish_masking(
        &mut self,
        Masking { stride, mut products, pending }: Masking,
    ) -> Result<Vec<u64>> {
        if let Some((bits, keys)) = pending {
            let pads = self.transfer_hashes[EVALUATOR].expand::<1>(keys, stride.div_ceil(2));
            take_rows(
                &pads,
                &bits,
                &self.net().receive_vec(EVALUATOR, products.len())?,
                stride,
                &mut products,
            );
        }
        Ok(products)
    }

    /// Returns how many messages may be under way, so that a long step keeps both parties and the
    /// link busy.
    pub(crate) fn window(&mut self) -> usize {
        (4 + self.net().link().rtt.as_micros() as usize / 100).min(512)
    }

    /// Multiplies many rows by their bits, a chunk at a time.
    fn mask_in_chunks(
        &mut self,
        bits: &[Wire],
        stride: usize,
        rows: impl Fn(Range<usize>) -> Vec<u64>,
        mut use_products: impl FnMut(usize, &[u64]),
    ) -> Result<()> {
        let step = (CHUNK_WORDS / (stride + 2)).max(1);
        let window = self.window();
        let mut begun = VecDeque::new();
        let mut firsts = (0..bits.len()).step_by(step);
        loop {
            for first in firsts.by_ref().take(window - begun.len()) {
                let chunk = first..bits.len().min(first + step);
                begun.push_back((
                    first,
                    self.begin_masking(&bits[chunk.clone()], &rows(chunk), stride)?,
                ));
            }
            let Some((first, masking)) = begun.pop_front() else { return Ok(()) };
            use_products(first, &self.finish_masking(masking)?);
        }
    }

    /// Returns a share of the XOR of the rows whose bits are set.
    pub fn select(&mut self, bits: &[Wire], rows: &[u64], stride: usize) -> Result<Vec<u64>> {
        let mut sum = vec![0; stride];
        let chunk = |range: Range<usize>| rows[range.start * stride..range.end * stride].to_vec();
        self.mask_in_chunks(bits, stride, chunk, |_, products| add_rows(products, &mut sum))?;
        Ok(sum)
    }

    /// Returns what `select` does, for a masking that was begun.
    pub fn finish_select(&mut self, masking: Masking) -> Result<Vec<u64>> {
        let mut sum = vec![0; masking.stride];
        add_rows(&self.finish_masking(masking)?, &mut sum);
        Ok(sum)
    }

    /// XORs `change` into the rows whose bits are set.
    pub fn scatter(&mut self, bits: &[Wire], change: &[u64], rows: &mut [u64]) -> Result<()> {
        self.mask_in_chunks(
            bits,
            change.len(),
            |range| change.repeat(range.len()),
            |first, products| {
                rows[first * change.len()..]
                    .iter_mut()
                    .zip(products)
                    .for_each(|(word, flip)| *word ^= flip);
            },
        )
    }
}

fn add_rows(rows: &[u64], sum: &mut [u64]) {
    for row in rows.chunks_exact(sum.len()) {
        sum.iter_mut().zip(row).for_each(|(sum, word)| *sum ^= word);
    }
}
