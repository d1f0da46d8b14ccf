//! The bytes of the root, as far as they can be read without a key.
//!
//! Its content is stored twice, back to back, each copy with a checksum. The checksum tells damage
//! from a wrong password, and the second copy lets a salvage start despite damage.

use veilram_crypto::{PublicBytes, checksum};
use veilram_error::{Error, Result};

use super::root::{MAGIC, Root, VERSION_2, VERSION_3, VERSION_4, decode, decode_front};

/// Returns the key that a server has to demand a signature by, if the vault with this root has one.
pub(crate) fn access_key_of(bytes: &[u8]) -> Result<Option<PublicBytes>> {
    Ok(parse_either(bytes)?.lock.map(|lock| lock.access_key))
}

/// Parses a root of which one copy may be damaged.
pub(crate) fn parse_either(bytes: &[u8]) -> Result<Root> {
    let (first, second) = bytes.split_at(bytes.len() / 2);
    parse_copy(first).or_else(|error| parse_copy(second).map_err(|_| error))
}

pub(crate) fn parse_copy(copy: &[u8]) -> Result<Root> {
    let (body, sum) = copy.split_last_chunk().ok_or_else(|| damaged(""))?;
    let rest = body.strip_prefix(MAGIC).ok_or_else(|| damaged(", or is not a vault's"))?;
    let (version, rest) = rest.split_first_chunk().ok_or_else(|| damaged(""))?;
    match (u16::from_le_bytes(*version), checksum(body) == *sum) {
        (version @ (VERSION_2 | VERSION_3), true) => Ok(Root { version, ..decode(rest)? }),
        (version @ VERSION_4, true) => {
            let (root, rest) = decode_front(rest)?;
            Ok(Root { version, lock: decode(rest)?, ..root })
        }
        (VERSION_2..=VERSION_4, false) => Err(damaged("")),
        (other, false) => Err(damaged(&format!(", or has the unknown format version {other}"))),
        (other @ ..VERSION_2, true) => Err(Error::other(format!(
            "this vault has format version {other}, which no release has written"
        ))),
        (other, true) => Err(Error::other(format!(
            "this vault has format version {other}, and this release reads up to version \
             {VERSION_4}; upgrade Veilram"
        ))),
    }
}

pub(crate) fn damaged(or: &str) -> Error {
    Error::tampered(format!("the vault's storage was altered: root fails its check{or}"))
}

#[cfg(test)]
mod tests {
    use veilram_error::ErrorKind;

    use super::*;

    #[test]
    fn a_later_version_is_refused_by_name() {
        let mut copy = [&MAGIC[..], &7u16.to_le_bytes(), b"anything"].concat();
        copy.extend(checksum(&copy));
        let error = parse_either(&copy.repeat(2)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::Other);
        assert!(error.to_string().contains("format version 7"));
    }
}
