//! Randomness: fresh from the operating system, or replayable from a key.

use parking_lot::Mutex;
use rand_chacha::ChaCha20Rng;
use rand_chacha::rand_core::{Rng, SeedableRng};
use veilram_error::{Error, Result};
use zeroize::Zeroizing;

use crate::Key;

/// A source of fresh secrets, shared between threads.
pub struct Entropy {
    stream: Mutex<Stream>,
    is_seeded: bool,
}

impl Entropy {
    /// Makes a source that is seeded by the operating system. The product uses no other kind.
    pub fn from_os() -> Result<Self> {
        let mut seed = Zeroizing::new([0; 32]);
        getrandom::fill(&mut *seed)
            .map_err(|cause| Error::other(format!("the system gives no random bytes: {cause}")))?;
        Ok(Self { stream: Mutex::new(Stream::new(&Key::from_bytes(*seed), 0)), is_seeded: false })
    }

    /// Makes a predictable source, which is only for tests and the audit.
    pub fn seeded(seed: u64) -> Self {
        Self { stream: Mutex::new(Stream::seeded(seed)), is_seeded: true }
    }

    /// Draws fresh random bytes.
    pub fn bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        let mut fresh = [0; N];
        self.stream.lock().fill(&mut bytes);
        // The stream alone would repeat in a virtual machine that is resumed twice.
        if !self.is_seeded && getrandom::fill(&mut fresh).is_ok() {
            bytes.iter_mut().zip(fresh).for_each(|(byte, fresh)| *byte ^= fresh);
        }
        bytes
    }
}

/// The ChaCha20 key stream as numbers. Stored formats depend on its exact output.
#[derive(Clone)]
pub struct Stream(ChaCha20Rng);

/// The generator holds its key, and has no way of its own to wipe it.
impl Drop for Stream {
    fn drop(&mut self) {
        self.0 = ChaCha20Rng::from_seed([0; 32]);
        zeroize::optimization_barrier(&self.0);
    }
}

impl Stream {
    /// Starts one of the 2^64 independent streams of `key`.
    pub fn new(key: &Key, stream: u64) -> Self {
        let mut generator = ChaCha20Rng::from_seed(*key.expose());
        generator.set_stream(stream);
        Self(generator)
    }

    /// Starts a predictable stream, for workloads and tests.
    pub fn seeded(seed: u64) -> Self {
        Self::new(&Key::from_bytes([0; 32]), seed)
    }

    /// Returns the next 32 bits.
    #[inline]
    pub fn word(&mut self) -> u32 {
        self.0.next_u32()
    }

    /// Draws an exactly uniform number below `bound`, by Lemire's method of multiplying and
    /// rejecting.
    #[inline]
    pub fn below(&mut self, bound: u32) -> u32 {
        loop {
            let product = u64::from(self.word()) * u64::from(bound);
            let low = product as u32;
            // Rejecting the 2^32 mod `bound` smallest low halves leaves each result equally many
            // words. The first comparison only saves the division.
            if low >= bound || low >= bound.wrapping_neg() % bound {
                return (product >> 32) as u32;
            }
        }
    }

    /// Fills `bytes` from the stream.
    pub fn fill(&mut self, bytes: &mut [u8]) {
        self.0.fill_bytes(bytes);
    }

    /// Returns the first `count` elements of a uniform permutation of `0..size` (Fisher-Yates).
    /// From the same stream, a smaller `count` gives a prefix of what a larger one gives.
    pub fn permutation(&mut self, size: u32, count: u32) -> Vec<u32> {
        let mut order: Vec<u32> = (0..size).collect();
        for at in 0..count.min(size) {
            order.swap(at as usize, (at + self.below(size - at)) as usize);
        }
        order.truncate(count as usize);
        order
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::fs::File;
    use std::os::unix::fs::FileExt;

    use super::*;

    /// RFC 8439, appendix A.1, first vector.
    #[test]
    fn is_the_chacha20_key_stream() {
        let mut bytes = [0; 16];
        Stream::new(&Key::from_bytes([0; 32]), 0).fill(&mut bytes);
        assert_eq!(hex::encode(bytes), "76b8e0ada0f13d90405d6ae55386bd28");
    }

    /// `clear` drops the stream in place, and the kernel shows what that leaves in its memory.
    #[test]
    fn a_dropped_stream_leaves_no_key_behind() {
        let key = std::array::from_fn(|at| 100 + at as u8);
        let mut streams = vec![Stream::new(&Key::from_bytes(key), 0)];
        let address = streams.as_ptr().expose_provenance() as u64;
        let holds_key = || {
            let memory = File::open("/proc/self/mem");
            let mut bytes = [0; size_of::<Stream>()];
            memory.unwrap().read_exact_at(&mut bytes, address).unwrap();
            bytes.windows(16).any(|window| *window == key[..16])
        };
        assert!(holds_key());
        streams.clear();
        assert!(!holds_key());
    }

    #[test]
    fn permutations_are_uniform() {
        let mut stream = Stream::seeded(3);
        let mut counts: HashMap<Vec<u32>, f64> = HashMap::new();
        for _ in 0..24_000 {
            *counts.entry(stream.permutation(4, 4)).or_default() += 1.0;
        }
        assert_eq!(counts.len(), 24);
        let chi_square: f64 = counts.values().map(|n| (n - 1000.0).powi(2) / 1000.0).sum();
        assert!(chi_square < 49.7, "{chi_square}"); // The 99.9th percentile at 23 degrees.
    }

    #[test]
    fn a_prefix_does_not_depend_on_its_length() {
        let whole = Stream::seeded(5).permutation(100, 100);
        assert_eq!(Stream::seeded(5).permutation(100, 17), whole[..17]);
    }
}
