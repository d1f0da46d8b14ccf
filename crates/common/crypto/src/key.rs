//! Secret keys, and the pseudorandom function (keyed BLAKE3) that derives everything from them.

use zeroize::Zeroizing;

/// A 256-bit secret, wiped when dropped. Use each key for one purpose, and derive others from it.
#[derive(Clone)]
pub struct Key(Zeroizing<[u8; 32]>);

impl Key {
    /// Takes bytes that are uniformly random already.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Zeroizing::new(bytes))
    }

    /// Returns the secret bytes.
    pub fn expose(&self) -> &[u8; 32] {
        &self.0
    }

    /// Derives a key that is independent for each pair of `purpose` and `context`.
    pub fn derive(&self, purpose: &'static str, context: &[u8]) -> Key {
        let mut hasher = blake3::Hasher::new_keyed(&self.0);
        // The zero byte keeps the end of the purpose from passing for the start of the context.
        hasher.update(purpose.as_bytes()).update(&[0]).update(context);
        Self::from_bytes(hasher.finalize().into())
    }

    /// Returns `N` pseudorandom bytes for `input`. `N` is at most 32.
    pub fn hash<const N: usize>(&self, input: &[u8]) -> [u8; N] {
        const { assert!(N <= 32) };
        let full = blake3::keyed_hash(&self.0, input);
        std::array::from_fn(|i| full.as_bytes()[i])
    }

    /// Returns a pseudorandom number for `input`.
    pub fn number(&self, input: &[u8]) -> u64 {
        u64::from_le_bytes(self.hash(input))
    }
}

/// An unkeyed hash: it shows accidents, and proves nothing about who wrote the bytes.
pub fn checksum(bytes: &[u8]) -> [u8; 32] {
    blake3::hash(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn purpose_and_context_do_not_run_together() {
        let key = Key::from_bytes([7; 32]);
        assert_ne!(key.derive("ab", b"c").expose(), key.derive("a", b"bc").expose());
    }
}
