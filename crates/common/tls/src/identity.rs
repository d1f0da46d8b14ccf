//! A party's long-term Ed25519 key, its file, and the public key that others pin.

use std::fmt;
use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::sign::CertifiedKey;
use veilram_crypto::{Entropy, Key};
use veilram_error::{Error, Result};
use veilram_system::owner::{self, OFlags};
use veilram_system::text;
use zeroize::Zeroizing;

const SECRET_PREFIX: &str = "veilram-identity-";
const PUBLIC_PREFIX: &str = "veilram1";
const FILE_LIMIT: u64 = 4096;
/// These bytes stand before an Ed25519 key in PKCS #8, and in a SubjectPublicKeyInfo (RFC 8410).
const PKCS8: [u8; 16] = [0x30, 46, 2, 1, 0, 0x30, 5, 6, 3, 43, 101, 112, 4, 34, 4, 32];
const SPKI: [u8; 12] = [0x30, 42, 0x30, 5, 6, 3, 43, 101, 112, 3, 33, 0];

/// A public key, written `veilram1` and 64 hex digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    /// Returns the key in a SubjectPublicKeyInfo, if it is an Ed25519 key.
    pub fn from_spki(der: &[u8]) -> Option<Self> {
        der.strip_prefix(&SPKI)?.try_into().ok().map(Self)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PUBLIC_PREFIX}{}", hex::encode(self.0))
    }
}

impl FromStr for PublicKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim().to_ascii_lowercase();
        let mut key = [0; 32];
        if text.contains(SECRET_PREFIX) {
            return Err(Error::invalid("that is a private key; give the line that keygen printed"));
        }
        match text.strip_prefix(PUBLIC_PREFIX).map(|digits| hex::decode_to_slice(digits, &mut key))
        {
            Some(Ok(())) => Ok(Self(key)),
            _ => Err(Error::invalid(format!(
                "a public key is {PUBLIC_PREFIX} and 64 hex digits, as keygen prints it"
            ))),
        }
    }
}

/// A private key.
#[derive(Clone)]
pub struct Identity {
    seed: Key,
    public_key: PublicKey,
    pub(crate) signer: Arc<CertifiedKey>,
}

fn pkcs8(seed: &Key) -> Zeroizing<Vec<u8>> {
    Zeroizing::new([&PKCS8[..], seed.expose()].concat())
}

impl Identity {
    /// Makes a fresh key.
    pub fn generate(entropy: &Entropy) -> Result<Self> {
        Self::from_seed(Key::from_bytes(entropy.bytes()))
    }

    /// Makes the key that follows from these secret bytes.
    pub fn from_seed(seed: Key) -> Result<Self> {
        let der = pkcs8(&seed);
        let refused = || Error::other("the TLS library refuses an Ed25519 key");
        let key =
            rustls::crypto::aws_lc_rs::sign::any_eddsa_type(&PrivatePkcs8KeyDer::from(&der[..]))
                .map_err(|_| refused())?;
        let spki = key.public_key().ok_or_else(refused)?.to_vec();
        let public_key = PublicKey::from_spki(&spki).ok_or_else(refused)?;
        Ok(Self { seed, public_key, signer: Arc::new(CertifiedKey::new(vec![spki.into()], key)) })
    }

    /// Returns the key that the other parties list for this one.
    pub fn public_key(&self) -> PublicKey {
        self.public_key
    }

    /// Returns the secret bytes from which the key follows.
    pub fn seed(&self) -> &Key {
        &self.seed
    }

    /// Returns the private key in PKCS #8, for making a certificate.
    pub fn pkcs8(&self) -> Zeroizing<Vec<u8>> {
        pkcs8(&self.seed)
    }

    /// Derives a secret for `purpose`, which tells nothing of the private key.
    pub fn derive(&self, purpose: &'static str) -> Key {
        self.seed.derive(purpose, &[])
    }

    /// Writes the key to a new file that only its owner can read. It never replaces a file.
    pub fn save(&self, path: &Path) -> Result<()> {
        self.write(path, OpenOptions::new().write(true).create_new(true).mode(0o600).open(path))
    }

    /// Saves as [`Self::save`] does, but gives the file to the folder's owner even if root writes
    /// it. A server's folder needs that.
    pub fn save_for_folders_owner(&self, path: &Path) -> Result<()> {
        self.write(path, owner::create_file(path, OFlags::WRONLY | OFlags::EXCL, 0o600))
    }

    fn write(&self, path: &Path, file: std::io::Result<std::fs::File>) -> Result<()> {
        let digits = Zeroizing::new(hex::encode(self.seed.expose()));
        // The text is allocated at its full length, since a string that grows would leave copies of
        // the key behind.
        let front = format!("# public key: {}\n{SECRET_PREFIX}1 ", self.public_key);
        let text = Zeroizing::new([front.as_str(), &digits, "\n"].concat());
        let failed = |cause| Error::io(format!("cannot create {}", path.display()), cause);
        let mut file = file.map_err(failed)?;
        if let Err(cause) = file.write_all(text.as_bytes()).and_then(|()| file.sync_all()) {
            let _ = std::fs::remove_file(path);
            return Err(failed(cause));
        }
        veilram_system::files::sync_parent(path).map_err(failed)
    }

    /// Reads what `save` wrote.
    pub fn load(path: &Path) -> Result<Self> {
        let text = Zeroizing::new(text::read(path, FILE_LIMIT)?);
        let bad = |why: &str| Error::invalid(format!("{} {why}", path.display()));
        let line = text.lines().find_map(|line| line.trim().strip_prefix(SECRET_PREFIX));
        let (version, digits) = line
            .and_then(|line| line.split_once(char::is_whitespace))
            .ok_or_else(|| bad("is no identity; make one with `veilram keygen`"))?;
        if version != "1" {
            return Err(bad(&format!("has format version {version}, which needs a newer Veilram")));
        }
        let mut seed = Zeroizing::new([0; 32]);
        hex::decode_to_slice(digits.trim(), &mut *seed)
            .map_err(|_| bad("is a damaged identity"))?;
        Self::from_seed(Key::from_bytes(*seed))
    }
}
