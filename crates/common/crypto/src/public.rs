//! Signing with an Ed25519 key, and encrypting to one by way of its X25519 form.

use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use zeroize::Zeroizing;

use crate::{Entropy, Forged, Key};

/// An Ed25519 public key.
pub type PublicBytes = [u8; 32];

/// Returns the key of a box from one key pair to another, given either's seed and the other's public key.
fn box_key(
    own: &Key,
    other: &PublicBytes,
    [sender, recipient]: [&PublicBytes; 2],
) -> Result<Key, Forged> {
    let other = VerifyingKey::from_bytes(other).ok().filter(|key| !key.is_weak()).ok_or(Forged)?;
    let scalar = Zeroizing::new(SigningKey::from_bytes(own.expose()).to_scalar_bytes());
    let shared = Key::from_bytes(other.to_montgomery().mul_clamped(*scalar).to_bytes());
    Ok(shared.derive("box for a public key", &[&sender[..], recipient].concat()))
}

/// These take the key as the seed of an Ed25519 key pair.
impl Key {
    /// Returns the pair's public key.
    pub fn public(&self) -> PublicBytes {
        SigningKey::from_bytes(self.expose()).verifying_key().to_bytes()
    }

    /// Signs a message, which has to begin with words that say what it is for.
    pub fn sign(&self, message: &[u8]) -> Vec<u8> {
        SigningKey::from_bytes(self.expose()).sign(message).to_bytes().to_vec()
    }

    /// Opens what [`wrap_for`] made for this pair.
    pub fn unwrap_key(&self, wrapped: &[u8]) -> Result<Key, Forged> {
        let (sender, sealed) = wrapped.split_first_chunk().ok_or(Forged)?;
        let mut sealed = Zeroizing::new(sealed.to_vec());
        let opened = box_key(self, sender, [sender, &self.public()])?.open_box(&[], &mut sealed)?;
        opened.try_into().map(Key::from_bytes).map_err(|_| Forged)
    }
}

/// Checks what [`Key::sign`] made.
pub fn verify(signer: &PublicBytes, message: &[u8], signature: &[u8]) -> Result<(), Forged> {
    let check = || {
        VerifyingKey::from_bytes(signer)?.verify_strict(message, &Signature::from_slice(signature)?)
    };
    check().map_err(|_| Forged)
}

/// Encrypts a key for the owner of a public key, whom the result does not name. It fails for bytes that are
/// no usable public key.
pub fn wrap_for(recipient: &PublicBytes, key: &Key, entropy: &Entropy) -> Result<Vec<u8>, Forged> {
    let own = Key::from_bytes(entropy.bytes());
    let sender = own.public();
    let sealed =
        box_key(&own, recipient, [&sender, recipient])?.seal_box(entropy, &[], key.expose());
    Ok([&sender[..], &sealed].concat())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Test 1 of RFC 8032, section 7.1.
    #[test]
    fn signs_the_published_vector() {
        let seed = hex::decode("9d61b19deffd5a60ba844af492ec2cc44449c5697b326919703bac031cae7f60");
        let seed = Key::from_bytes(seed.unwrap().try_into().unwrap());
        assert_eq!(hex::encode(&seed.public()[..8]), "d75a980182b10ab7");
        let signature = seed.sign(b"");
        assert_eq!(hex::encode(&signature[..8]), "e5564300c360ac72");
        assert_eq!(verify(&seed.public(), b"", &signature), Ok(()));
        assert_eq!(verify(&seed.public(), b"other", &signature), Err(Forged));
    }

    #[test]
    fn only_its_recipient_unwraps_a_key() {
        let [own, other, secret] = [1, 2, 3].map(|byte| Key::from_bytes([byte; 32]));
        let wrapped = wrap_for(&own.public(), &secret, &Entropy::seeded(1)).unwrap();
        assert_eq!(own.unwrap_key(&wrapped).unwrap().expose(), secret.expose());
        assert!(other.unwrap_key(&wrapped).is_err());
        // This point has a small order, so anybody would know the shared secret.
        assert!(wrap_for(&[0; 32], &secret, &Entropy::seeded(1)).is_err());
    }
}
