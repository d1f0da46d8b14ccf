//! Turning a password into a key with Argon2id.

use argon2::{Algorithm, Argon2, Block, Params, Version};
use veilram_error::{Error, Result};
use zeroize::Zeroizing;

use crate::Key;

/// How hard each guess at a password is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PasswordCost {
    /// The memory that Argon2id fills.
    pub memory_kib: u32,
    /// How often it goes through that memory.
    pub passes: u32,
    /// Argon2id's degree of parallelism, which RFC 9106 calls lanes.
    pub lanes: u32,
}

impl PasswordCost {
    /// The second recommended setting of RFC 9106.
    pub const STANDARD: Self = Self { memory_kib: 64 << 10, passes: 3, lanes: 4 };

    /// This cost gives no protection at all. It is for tests, and for passwords that are random
    /// keys.
    pub const MINIMAL: Self = Self { memory_kib: 8, passes: 1, lanes: 1 };

    /// Derives the key for `password`. The cost is read from untrusted storage, so an absurd one is
    /// refused.
    pub fn stretch(self, password: &[u8], salt: &[u8]) -> Result<Key> {
        let refuse = |cause: String| Error::tampered(format!("bad password settings: {cause}"));
        if self.memory_kib > 1 << 20 || self.passes > 16 || self.lanes > 64 {
            return Err(refuse("they ask for more than 1 GiB, 16 passes or 64 lanes".into()));
        }
        let mut key = Zeroizing::new([0; 32]);
        let params = Params::new(self.memory_kib, self.passes, self.lanes, Some(key.len()))
            .map_err(|cause| refuse(cause.to_string()))?;
        // The key follows from the last blocks, and the library would free its own memory unwiped.
        let mut memory = Zeroizing::new(Vec::new());
        memory.try_reserve_exact(params.block_count()).map_err(|_| {
            let size = self.memory_kib >> 10;
            Error::other(format!("checking the password takes {size} MiB, and memory is short"))
        })?;
        memory.resize(params.block_count(), Block::new());
        Argon2::new(Algorithm::Argon2id, Version::V0x13, params)
            .hash_password_into_with_memory(password, salt, key.as_mut(), &mut *memory)
            .map_err(|cause| refuse(cause.to_string()))?;
        Ok(Key::from_bytes(*key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the test suite of the Argon2 reference implementation.
    #[test]
    fn matches_the_reference_implementation() {
        let cost = PasswordCost { memory_kib: 256, passes: 2, lanes: 1 };
        assert_eq!(
            hex::encode(cost.stretch(b"password", b"somesalt").unwrap().expose()),
            "9dfeb910e80bad0311fee20f9c0e2b12c17987b4cac90c2ef54d5b3021c68bfe"
        );
    }

    #[test]
    fn an_absurd_cost_is_refused() {
        let cost = PasswordCost { memory_kib: u32::MAX, passes: 1, lanes: 1 };
        assert!(cost.stretch(b"password", b"somesalt").is_err());
    }
}
