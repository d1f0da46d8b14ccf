//! Pseudorandom arrays that need no memory.

use std::ops::Range;

use veilram_kernel::{Aes, Isa, Prg};

/// The blocks that are encrypted at a time.
const BLOCKS: usize = 512;

pub(super) fn xor(to: &mut [u8], from: &[u8]) {
    match (to.first_chunk_mut::<4>().filter(|_| from.len() == 4), from.first_chunk::<4>()) {
        (Some(to), Some(from)) => {
            *to = (u32::from_ne_bytes(*to) ^ u32::from_ne_bytes(*from)).to_ne_bytes()
        }
        _ => to.iter_mut().zip(from).for_each(|(to, from)| *to ^= from),
    }
}

pub(super) fn bit(bits: &[u8], at: usize) -> bool {
    bits[at / 8] >> (at % 8) & 1 == 1
}

/// An array whose entries are read in any order. Each takes whole blocks of the cipher.
#[derive(Clone)]
pub(super) struct Pads {
    aes: Aes,
    entry_bytes: usize,
}

impl Pads {
    pub fn new(seed: u128, entry_bytes: usize) -> Self {
        Self { aes: Aes::new(Isa::best(), seed), entry_bytes }
    }

    /// XORs the entries at `places` into those of `entries`.
    pub fn mask(&self, places: &[u32], entries: &mut [u8]) {
        let size = self.entry_bytes;
        let each = self.entry_bytes.div_ceil(16);
        let step = BLOCKS.div_ceil(each);
        let mut blocks = vec![0; each * step.min(places.len())];
        for (places, entries) in places.chunks(step).zip(entries.chunks_mut(step * size)) {
            let blocks = &mut blocks[..places.len() * each];
            for (blocks, &place) in blocks.chunks_exact_mut(each).zip(places) {
                (0..).zip(blocks).for_each(|(at, block)| *block = u128::from(place) | at << 64);
            }
            self.aes.encrypt(blocks);
            for (entry, blocks) in entries.chunks_exact_mut(size).zip(blocks.chunks_exact(each)) {
                xor(entry, &bytemuck::cast_slice(blocks)[..size]);
            }
        }
    }
}

/// A pseudorandom string of bytes, of which any range can be read.
pub(super) struct ByteStream(Prg);

impl ByteStream {
    pub fn new(seed: u128) -> Self {
        Self(Prg::new(Isa::best(), seed))
    }

    /// XORs the bytes from `first` on into `bytes`.
    pub fn mask(&self, first: usize, bytes: &mut [u8]) {
        let mut words = vec![0u64; (first % 16 + bytes.len()).div_ceil(8)];
        self.0.mask_at((first / 16) as u64, &mut words);
        xor(bytes, &bytemuck::cast_slice(&words)[first % 16..][..bytes.len()]);
    }

    pub fn read(&self, range: Range<usize>) -> Vec<u8> {
        let mut bytes = vec![0; range.len()];
        self.mask(range.start, &mut bytes);
        bytes
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn no_block_of_a_pad_comes_twice_and_a_stream_reads_alike_in_any_range() {
        let places: Vec<_> = (0..700).collect();
        let mut entries = vec![0; 700 * 48];
        Pads::new(1, 48).mask(&places, &mut entries);
        assert_eq!(entries.chunks(16).collect::<HashSet<_>>().len(), 2100);
        assert_eq!(ByteStream::new(2).read(0..100)[37..61], ByteStream::new(2).read(37..61));
    }
}
