//! The recovery file: the master key as text, for when the password is lost.

use veilram_crypto::{Key, checksum};
use veilram_error::{Error, Result};
use zeroize::Zeroizing;

use crate::names::VaultId;

const MAGIC: &str = "veilram-recovery-";
const VERSION: &str = "1";
const ADVICE: &str = "# Whoever has this file can open the vault. Keep it apart from the vault.\n\
    # To set a new password: veilram vault passwd VAULT --recovery-file THIS_FILE\n";

/// A comment that begins so names the vault, by which a later file may take this one's place.
const VAULT_COMMENT: &str = "# Vault: ";

/// Opens one vault without its password, until that gets a new master key.
pub struct RecoveryKey {
    pub(crate) master: Key,
    pub(crate) vault: Option<VaultId>,
}

impl RecoveryKey {
    /// The content of a recovery file.
    pub fn to_text(&self) -> Zeroizing<String> {
        let mut digits = Zeroizing::new([0; 64]);
        hex::encode_to_slice(self.master.expose(), &mut *digits)
            .expect("two digits stand for a byte");
        let check = hex::encode(&checksum(self.master.expose())[..4]);
        // With room for all of it, since a string that grows leaves copies behind.
        let mut text = Zeroizing::new(String::with_capacity(512));
        let vault = self.vault.map(|id| format!("{VAULT_COMMENT}{id}\n")).unwrap_or_default();
        text.extend([ADVICE, &vault, MAGIC, VERSION, "-"]);
        text.extend(digits.iter().copied().map(char::from));
        text.extend([&check, "\n"]);
        text
    }

    /// Reads a recovery file, also one that was typed in again with other spacing or case.
    pub fn from_text(text: &str) -> Result<Self> {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
        let letters = lines.flat_map(str::chars).filter(|letter| !letter.is_whitespace());
        let mut code = Zeroizing::new(String::with_capacity(text.len()));
        code.extend(letters.map(|letter| letter.to_ascii_lowercase()));
        let (version, digits) = (code.strip_prefix(MAGIC).and_then(|rest| rest.split_once('-')))
            .ok_or_else(|| Error::invalid("that is not a Veilram recovery file"))?;
        if version != VERSION {
            return Err(Error::invalid(format!("unknown recovery file version {version}")));
        }
        let mut bytes = Zeroizing::new([0; 36]);
        let decoded = hex::decode_to_slice(digits, &mut *bytes);
        match decoded.ok().and(bytes.split_first_chunk()) {
            Some((key, check)) if *check == checksum(key)[..4] => {
                let named = text.lines().find_map(|line| line.trim().strip_prefix(VAULT_COMMENT));
                let vault = named.and_then(|id| hex::decode(id).ok()?.try_into().ok()).map(VaultId);
                Ok(Self { master: Key::from_bytes(*key), vault })
            }
            _ => Err(Error::invalid("the recovery file has a wrong or missing digit")),
        }
    }
}
