//! AES's field of 256 elements, bit-sliced. Squaring is linear there, so it needs no message.

use veilram_kernel::Bits256;

/// 256 bytes, of which element `i` holds every bit `i`.
pub(super) type Bytes = [Bits256; 8];

/// Takes a polynomial modulo x^8 + x^4 + x^3 + x + 1.
#[inline(always)]
fn reduce(mut terms: [Bits256; 15]) -> Bytes {
    for degree in (8..15).rev() {
        let top = terms[degree];
        terms[degree - 4] ^= top;
        terms[degree - 5] ^= top;
        terms[degree - 7] ^= top;
        terms[degree - 8] ^= top;
    }
    let [a, b, c, d, e, f, g, h, ..] = terms;
    [a, b, c, d, e, f, g, h]
}

#[inline(always)]
fn square(bytes: Bytes) -> Bytes {
    let [a, b, c, d, e, f, g, h] = bytes;
    let o = Bits256::ZERO;
    reduce([a, o, b, o, c, o, d, o, e, o, f, o, g, o, h])
}

/// Squares both shares so many times.
#[inline(always)]
pub(super) fn squared([mut own, mut next]: [Bytes; 2], times: usize) -> [Bytes; 2] {
    for _ in 0..times {
        own = square(own);
        next = square(next);
    }
    [own, next]
}

/// Returns an additive share of the product of two replicated values.
#[inline(always)]
pub(super) fn multiply([a_own, a_next]: &[Bytes; 2], [b_own, b_next]: &[Bytes; 2]) -> Bytes {
    let mut terms = [Bits256::ZERO; 15];
    for j in 0..8 {
        let both = b_own[j] ^ b_next[j];
        for i in 0..8 {
            terms[i + j] ^= a_own[i] & both ^ a_next[i] & b_own[j];
        }
    }
    reduce(terms)
}

/// Multiplies by x.
#[inline(always)]
pub(super) fn double([a, b, c, d, e, f, g, h]: Bytes) -> Bytes {
    [h, a ^ h, b, c ^ h, d ^ h, e, f, g]
}

/// Applies the linear part of the S-box's affine map.
#[inline(always)]
pub(super) fn scramble(bytes: Bytes) -> Bytes {
    let mut output = bytes;
    for (bit, output) in output.iter_mut().enumerate() {
        *output ^= bytes[(bit + 4) % 8]
            ^ bytes[(bit + 5) % 8]
            ^ bytes[(bit + 6) % 8]
            ^ bytes[(bit + 7) % 8];
    }
    output
}

/// Transposes 8 by 8 bits.
#[inline(always)]
fn flip(mut word: u64) -> u64 {
    for (shift, mask) in
        [(7, 0x00aa_00aa_00aa_00aa), (14, 0x0000_cccc_0000_cccc), (28, 0xf0f0_f0f0)]
    {
        let moved = (word ^ word >> shift) & mask;
        word ^= moved ^ moved << shift;
    }
    word
}

pub(super) fn slice(words: &[u64; 32]) -> Bytes {
    let mut planes = [[0u8; 32]; 8];
    for (at, &word) in words.iter().enumerate() {
        planes.iter_mut().zip(flip(word).to_le_bytes()).for_each(|(plane, byte)| plane[at] = byte);
    }
    bytemuck::cast(planes)
}

pub(super) fn unslice(bytes: &Bytes) -> [u64; 32] {
    let planes: &[[u8; 32]; 8] = bytemuck::cast_ref(bytes);
    std::array::from_fn(|at| flip(u64::from_le_bytes(std::array::from_fn(|bit| planes[bit][at]))))
}
