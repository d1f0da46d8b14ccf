//! AES with the x86 instructions AVX2, AES-NI and VAES.
//!
//! The `aes` crate costs some 40 ns a call, more than the short runs of blocks that garbling and
//! masking ask for. Hence these loops.
#![allow(unsafe_code, reason = "calling code for instructions that were detected at run time")]

mod gates;

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

/// Proof that the processor has AVX2 and AES-NI, and VAES if `wide`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Features {
    wide: bool,
}

impl Features {
    pub fn available() -> impl Iterator<Item = Self> {
        let basic = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("aes")
            && is_x86_feature_detected!("popcnt");
        let narrow = basic.then_some(Self { wide: false });
        narrow
            .into_iter()
            .chain((basic && is_x86_feature_detected!("vaes")).then_some(Self { wide: true }))
    }

    #[inline(always)]
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        #[target_feature(enable = "avx2,popcnt")]
        fn with_features<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        // SAFETY: `self` exists, so the features were detected.
        unsafe { with_features(work) }
    }
}

#[derive(Clone)]
pub(crate) struct RoundKeys {
    features: Features,
    keys: [__m128i; 11],
}

impl RoundKeys {
    pub fn new(features: Features, key: u128) -> Self {
        // SAFETY: `features` exists, so AES-NI was detected.
        Self { features, keys: unsafe { expand(key) } }
    }

    #[inline]
    pub fn encrypt(&self, blocks: &mut [u128]) {
        // SAFETY: `features` says what was detected.
        match self.features.wide {
            true => unsafe { encrypt_wide(&self.keys, blocks) },
            false => unsafe { encrypt_narrow(&self.keys, blocks) },
        }
    }

    /// XORs the encryptions of `counter`, `counter + 1`, ... into as many of the words as this
    /// kernel is good for, and returns their number, which is even.
    #[inline]
    pub fn xor_counters(&self, counter: u64, words: &mut [u64]) -> usize {
        // SAFETY: `wide` says that VAES was detected.
        if self.features.wide {
            unsafe { xor_counters_wide(&self.keys, counter, words) }
        } else {
            0
        }
    }
}

#[target_feature(enable = "aes")]
fn expand(key: u128) -> [__m128i; 11] {
    let mut keys = [cast(key); 11];
    let mut constant = 1u8;
    for round in 1..11 {
        let previous: u128 = cast(keys[round - 1]);
        let assisted: [u32; 4] = cast(_mm_aeskeygenassist_si128::<0>(keys[round - 1]));
        let first = previous ^ u128::from(assisted[3] ^ u32::from(constant));
        let running = first ^ first << 32;
        keys[round] = cast(running ^ running << 64);
        constant = constant << 1 ^ ((constant >> 7) * 0x1b);
    }
    keys
}

#[target_feature(enable = "avx2,aes")]
fn encrypt_narrow(keys: &[__m128i; 11], blocks: &mut [u128]) {
    // The blocks go one after the other, since the processor overlaps them by itself.
    for block in blocks {
        let start = _mm_xor_si128(cast(*block), keys[0]);
        let state = keys[1..10].iter().fold(start, |state, &key| _mm_aesenc_si128(state, key));
        *block = cast(_mm_aesenclast_si128(state, keys[10]));
    }
}

#[inline]
#[target_feature(enable = "avx2,aes,vaes")]
fn rounds_wide<const N: usize>(keys: &[__m128i; 11], states: &mut [__m256i; N]) {
    let key = |round: usize| _mm256_broadcastsi128_si256(keys[round]);
    states.iter_mut().for_each(|state| *state = _mm256_xor_si256(*state, key(0)));
    for round in 1..10 {
        states.iter_mut().for_each(|state| *state = _mm256_aesenc_epi128(*state, key(round)));
    }
    states.iter_mut().for_each(|state| *state = _mm256_aesenclast_epi128(*state, key(10)));
}

#[target_feature(enable = "avx2,aes,vaes")]
fn encrypt_wide(keys: &[__m128i; 11], blocks: &mut [u128]) {
    let (groups, rest) = blocks.as_chunks_mut::<16>();
    for group in groups {
        let mut states: [__m256i; 8] = pod_read_unaligned(bytemuck::cast_slice(group));
        rounds_wide(keys, &mut states);
        group.copy_from_slice(bytemuck::cast_slice(&states));
    }
    encrypt_narrow(keys, rest);
}

#[target_feature(enable = "avx2,aes,vaes")]
fn xor_counters_wide(keys: &[__m128i; 11], counter: u64, words: &mut [u64]) -> usize {
    let mut pair: __m256i = cast([counter, 0, counter + 1, 0]);
    let groups = words.as_chunks_mut::<32>().0;
    for group in groups.iter_mut() {
        let mut states = [pair; 8];
        for state in &mut states {
            *state = pair;
            pair = _mm256_add_epi64(pair, cast([2u64, 0, 2, 0]));
        }
        rounds_wide(keys, &mut states);
        for (four, state) in group.as_chunks_mut::<4>().0.iter_mut().zip(states) {
            *four = cast(_mm256_xor_si256(cast(*four), state));
        }
    }
    groups.len() * 32
}
