//! Text files as editors save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{DecoderResult, Encoding, UTF_8};
use unicode_normalization::UnicodeNormalization;
use veilram_error::{Error, Result};
use zeroize::Zeroizing;

/// Reads a text file of at most `limit` bytes. The result has no byte-order mark, and its lines end
/// in `\n`.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    let mut fits = |file: File| {
        let is_small = file.metadata()?.len() <= limit;
        Ok(is_small && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit)
    };
    if !File::open(path).and_then(&mut fits).map_err(crate::files::cannot("read", path))? {
        return Err(Error::invalid(format!("{} has more than {limit} bytes", path.display())));
    }
    decode(&bytes).map_err(|why| Error::invalid(format!("{} {why}", path.display())))
}

/// Whether two names look the same, with their accents composed or not.
pub fn is_same_name(one: &[u8], other: &[u8]) -> bool {
    match (str::from_utf8(one), str::from_utf8(other)) {
        (Ok(one), Ok(other)) => one.nfc().eq(other.nfc()),
        _ => one == other,
    }
}

/// Decodes UTF-8, unless a byte-order mark names another encoding.
fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    match UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => Err("is not text in UTF-8; save it as that"),
    }
}

/// Removes a secret's byte-order mark, and turns UTF-16 into UTF-8. A secret without a mark, or
/// with a mark and bad UTF-16, is returned as it is.
///
/// Keys are derived from the result, so it must never change for any input.
pub fn decode_secret(bytes: Zeroizing<Vec<u8>>) -> Zeroizing<Vec<u8>> {
    let Some((encoding, mark_length)) = Encoding::for_bom(&bytes) else { return bytes };
    let rest = &bytes[mark_length..];
    if encoding == UTF_8 {
        return Zeroizing::new(rest.to_vec());
    }
    // The buffer has room for everything, since one that grows would leave copies behind.
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let room = decoder.max_utf8_buffer_length_without_replacement(rest.len());
    let mut text = Zeroizing::new(vec![0; room.expect("a secret is far smaller than memory")]);
    let (outcome, _, length) = decoder.decode_to_utf8_without_replacement(rest, &mut text, true);
    text.truncate(length);
    if outcome == DecoderResult::InputEmpty { text } else { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_utf8_or_has_a_mark() {
        let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        let marked = "\u{feff}Zoë €\r\nb\r";
        for bytes in ["Zoë €\nb\n".into(), marked.into(), utf16(marked)] {
            assert_eq!(decode(&bytes).unwrap(), "Zoë €\nb\n");
        }
        assert!(decode(b"Zo\xeb").is_err() && decode(&utf16("Zoe")).is_err());
    }

    /// The released command decoded with the standard library.
    #[test]
    fn a_secret_keeps_the_bytes_that_it_had_in_the_first_release() {
        let decoded = |bytes: &[u8]| decode_secret(bytes.to_vec().into()).to_vec();
        assert_eq!(decoded(b"\xe4\0"), b"\xe4\0");
        assert_eq!(decoded(b"\xef\xbb\xbf\xef\xbb\xbf\xe4"), b"\xef\xbb\xbf\xe4");

        let units: [u16; 8] = [0, 0x61, 0xe4, 0x20ac, 0xd83e, 0xdd80, 0xfeff, 0xfffe];
        for length in 0..=4 {
            for choice in 0..units.len().pow(length) {
                let text: Vec<_> = (0..length).map(|at| units[choice >> (3 * at) & 7]).collect();
                for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                    let mut bytes: Vec<_> =
                        [0xfeff].iter().chain(&text).copied().flat_map(to_bytes).collect();
                    let expected =
                        String::from_utf16(&text).map_or(bytes.clone(), String::into_bytes);
                    assert_eq!(decoded(&bytes), expected);
                    bytes.push(b'\n');
                    assert_eq!(decoded(&bytes), bytes);
                }
            }
        }
    }
}
