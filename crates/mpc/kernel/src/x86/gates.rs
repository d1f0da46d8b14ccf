//! Half gates with VAES, without leaving the registers. `half_gates` has the portable version,
//! which is easier to read and which this one is tested against.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::{RoundKeys, rounds_wide};

type Keys = [__m128i; 11];

impl RoundKeys {
    /// Garbles the gates if the processor has VAES, and returns whether it did. The first gate
    /// takes `tweak`.
    #[inline]
    pub fn garble(
        &self,
        tweak: u64,
        delta: u128,
        left: &mut [u128],
        right: &[u128],
        tables: &mut Vec<u128>,
    ) -> bool {
        if self.features.wide {
            // SAFETY: `wide` says that VAES was detected.
            unsafe { garble(&self.keys, tweak, cast(delta), left, right, tables) }
        }
        self.features.wide
    }

    /// Evaluates the gates if the processor has VAES, and returns whether it did.
    #[inline]
    pub fn evaluate(&self, tweak: u64, left: &mut [u128], right: &[u128], tables: &[u128]) -> bool {
        if self.features.wide {
            // SAFETY: `wide` says that VAES was detected.
            unsafe { evaluate(&self.keys, tweak, left, right, tables.as_chunks().0) }
        }
        self.features.wide
    }
}

/// Hashes pairs of blocks. Each pair takes tweaks that are `step` higher than the last one's.
#[inline]
#[target_feature(enable = "avx2,aes,vaes")]
fn hash<const N: usize>(
    keys: &Keys,
    mut pairs: [__m256i; N],
    tweaks: &mut __m256i,
    step: u64,
) -> [[__m128i; 2]; N] {
    rounds_wide(keys, &mut pairs);
    let mut again = pairs;
    for pair in &mut again {
        *pair = _mm256_xor_si256(*pair, *tweaks);
        *tweaks = _mm256_add_epi64(*tweaks, cast([step, 0, step, 0]));
    }
    rounds_wide(keys, &mut again);
    let mut hashes = [[_mm_setzero_si128(); 2]; N];
    for at in 0..N {
        let hash = _mm256_xor_si256(pairs[at], again[at]);
        hashes[at] = [_mm256_castsi256_si128(hash), _mm256_extracti128_si256::<1>(hash)];
    }
    hashes
}

/// Returns `value` if the label's lowest bit is set, and else zero.
#[inline]
#[target_feature(enable = "avx2")]
fn if_odd(label: __m128i, value: __m128i) -> __m128i {
    _mm_and_si128(value, _mm_shuffle_epi32::<0>(_mm_srai_epi32::<31>(_mm_slli_epi32::<31>(label))))
}

#[inline]
#[target_feature(enable = "avx2")]
fn xor([a, b, c]: [__m128i; 3]) -> __m128i {
    _mm_xor_si128(_mm_xor_si128(a, b), c)
}

/// Garbles half as many gates as there are `PAIRS`.
#[inline]
#[target_feature(enable = "avx2,aes,vaes")]
fn garble_group<const PAIRS: usize>(
    keys: &Keys,
    tweaks: &mut __m256i,
    delta: __m128i,
    left: &mut [u128],
    right: &[u128],
    tables: &mut Vec<u128>,
) {
    let mut pairs = [_mm256_setzero_si256(); PAIRS];
    for (at, pair) in pairs.iter_mut().enumerate() {
        let zero = cast(if at % 2 == 0 { left[at / 2] } else { right[at / 2] });
        *pair = _mm256_set_m128i(_mm_xor_si128(zero, delta), zero);
    }
    let hashes = hash(keys, pairs, tweaks, 1);
    let mut rows = [delta; PAIRS];
    for gate in 0..PAIRS / 2 {
        let [a0, a1] = hashes[2 * gate];
        let [b0, b1] = hashes[2 * gate + 1];
        let a = cast(left[gate]);
        let b = cast(right[gate]);
        rows[2 * gate] = xor([a0, a1, if_odd(b, delta)]);
        rows[2 * gate + 1] = xor([b0, b1, a]);
        left[gate] = cast(xor([
            _mm_xor_si128(a0, b0),
            if_odd(a, rows[2 * gate]),
            if_odd(b, _mm_xor_si128(b0, b1)),
        ]));
    }
    tables.extend_from_slice(bytemuck::cast_slice(&rows));
}

#[target_feature(enable = "avx2,aes,vaes")]
fn garble(
    keys: &Keys,
    tweak: u64,
    delta: __m128i,
    left: &mut [u128],
    right: &[u128],
    tables: &mut Vec<u128>,
) {
    let mut tweaks = cast([tweak, 0, tweak, 0]);
    let (left, left_rest) = left.as_chunks_mut::<4>();
    let (right, right_rest) = right.as_chunks::<4>();
    for (left, right) in left.iter_mut().zip(right) {
        garble_group::<8>(keys, &mut tweaks, delta, left, right, tables);
    }
    for (left, right) in left_rest.chunks_mut(1).zip(right_rest.chunks(1)) {
        garble_group::<2>(keys, &mut tweaks, delta, left, right, tables);
    }
}

#[inline]
#[target_feature(enable = "avx2,aes,vaes")]
fn evaluate_group<const GATES: usize>(
    keys: &Keys,
    tweaks: &mut __m256i,
    left: &mut [u128],
    right: &[u128],
    tables: &[[u128; 2]],
) {
    let mut pairs = [_mm256_setzero_si256(); GATES];
    for (gate, pair) in pairs.iter_mut().enumerate() {
        *pair = _mm256_set_m128i(cast(right[gate]), cast(left[gate]));
    }
    for (gate, [of_a, of_b]) in hash(keys, pairs, tweaks, 2).into_iter().enumerate() {
        let a = cast(left[gate]);
        let b = cast(right[gate]);
        let [first, second] = cast::<_, [__m128i; 2]>(tables[gate]);
        left[gate] = cast(xor([
            _mm_xor_si128(of_a, of_b),
            if_odd(a, first),
            if_odd(b, _mm_xor_si128(second, a)),
        ]));
    }
}

#[target_feature(enable = "avx2,aes,vaes")]
fn evaluate(keys: &Keys, tweak: u64, left: &mut [u128], right: &[u128], tables: &[[u128; 2]]) {
    let mut tweaks = cast([tweak, 0, tweak + 1, 0]);
    let whole = left.len() / 4 * 4;
    for first in (0..whole).step_by(4) {
        evaluate_group::<4>(
            keys,
            &mut tweaks,
            &mut left[first..][..4],
            &right[first..][..4],
            &tables[first..][..4],
        );
    }
    for gate in whole..left.len() {
        evaluate_group::<1>(keys, &mut tweaks, &mut left[gate..], &right[gate..], &tables[gate..]);
    }
}
