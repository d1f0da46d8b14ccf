//! Turning the stored types into bytes and back.

use serde::{Deserialize, Serialize};
use veilram_error::{Error, Result};

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("plain data always serialises")
}

/// Decodes a value from the front of `bytes`, and returns it with the bytes that follow it.
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<(T, &'a [u8])> {
    postcard::take_from_bytes(bytes).map_err(|cause| malformed(&cause).with_source(cause))
}

/// Splits a block into its version byte, which has to be one of `known`, and the rest.
pub(crate) fn split_version(
    bytes: &[u8],
    known: std::ops::RangeInclusive<u8>,
) -> Result<(u8, &[u8])> {
    match bytes.split_first() {
        Some((version, rest)) if known.contains(version) => Ok((*version, rest)),
        Some((version, _)) if version > known.end() => Err(Error::other(format!(
            "these files have format version {version}, and this release reads up to {}; \
             upgrade Veilram",
            known.end()
        ))),
        Some((version, _)) => Err(malformed(format_args!("no release wrote version {version}"))),
        None => Err(malformed("an empty block")),
    }
}

pub(crate) fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::other(format!("the vault's files are malformed: {cause}"))
}
