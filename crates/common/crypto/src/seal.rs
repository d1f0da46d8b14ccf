//! Authenticated encryption: AEGIS-256X2 with 128-bit tags.
//!
//! The library picks VAES, AES-NI, the Arm instructions or portable code when first used.
//! All of them write the same bytes.

use aegis::aegis256x2::Aegis256X2;

use crate::{Entropy, Key};

/// Sealing adds a tag of this many bytes.
pub const TAG_SIZE: usize = 16;

/// A nonce must never be used for two plaintexts under one key. It is wide enough to be drawn at
/// random.
pub type Nonce = [u8; 32];

/// The ciphertext was not sealed with this key, nonce and context.
#[derive(Debug, PartialEq, Eq)]
pub struct Forged;

/// Builds the nonce for a position, such as (kind, bucket, slot).
pub fn nonce<const N: usize>(position: [u64; N]) -> Nonce {
    const { assert!(N <= 4) };
    let mut nonce = [0; 32];
    for (bytes, word) in nonce.chunks_exact_mut(8).zip(position) {
        bytes.copy_from_slice(&word.to_le_bytes());
    }
    nonce
}

impl Key {
    /// Encrypts `buffer` in place, but for its last [`TAG_SIZE`] bytes, which take the tag.
    pub fn seal(&self, nonce: &Nonce, context: &[u8], buffer: &mut [u8]) {
        let (text, tag) = buffer.split_last_chunk_mut().expect("the caller left room for the tag");
        *tag = Aegis256X2::<TAG_SIZE>::new(self.expose(), nonce).encrypt_in_place(text, context);
    }

    /// Undoes [`Key::seal`] in place.
    pub fn open<'a>(
        &self,
        nonce: &Nonce,
        context: &[u8],
        buffer: &'a mut [u8],
    ) -> Result<&'a [u8], Forged> {
        let (text, tag) = buffer.split_last_chunk_mut().ok_or(Forged)?;
        Aegis256X2::<TAG_SIZE>::new(self.expose(), nonce)
            .decrypt_in_place(text, tag, context)
            .map_err(|_| Forged)?;
        Ok(text)
    }

    /// Seals `text` under a random nonce. The result is the nonce, the ciphertext and the tag.
    pub fn seal_box(&self, entropy: &Entropy, context: &[u8], text: &[u8]) -> Vec<u8> {
        let nonce: Nonce = entropy.bytes();
        let mut sealed = [&nonce, text, &[0; TAG_SIZE]].concat();
        self.seal(&nonce, context, &mut sealed[nonce.len()..]);
        sealed
    }

    /// Undoes [`Key::seal_box`] in place.
    pub fn open_box<'a>(&self, context: &[u8], sealed: &'a mut [u8]) -> Result<&'a [u8], Forged> {
        let (nonce, rest) = sealed.split_first_chunk_mut().ok_or(Forged)?;
        self.open(nonce, context, rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The second AEGIS-256X2 vector of the CFRG specification.
    #[test]
    fn matches_the_published_vector() {
        let key = Key::from_bytes(std::array::from_fn(|i| i as u8));
        let nonce = std::array::from_fn(|i| 0x10 + i as u8);
        let mut buffer = [4, 5, 6, 7].repeat(30);
        buffer.extend([0; TAG_SIZE]);
        key.seal(&nonce, &[1, 2, 3, 4].repeat(2), &mut buffer);
        assert_eq!(hex::encode(&buffer[120..]), "635d391828520bf1512763f0c8f5cdbd");
    }

    #[test]
    fn a_box_refuses_every_change() {
        let key = Key::from_bytes([1; 32]);
        let sealed = key.seal_box(&Entropy::seeded(1), b"here", b"text");
        assert_eq!(key.open_box(b"here", &mut sealed.clone()), Ok(&b"text"[..]));
        assert_eq!(key.open_box(b"there", &mut sealed.clone()), Err(Forged));
        for at in 0..sealed.len() {
            let mut flipped = sealed.clone();
            flipped[at] ^= 1;
            assert_eq!(key.open_box(b"here", &mut flipped), Err(Forged));
            assert_eq!(key.open_box(b"here", &mut sealed.clone()[..at]), Err(Forged));
        }
    }
}
