//! Text files as editors save them.

mod stream;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1252};
use unicode_normalization::UnicodeNormalization;

pub use self::stream::Stream;
use crate::{Error, Result};

const NOT_TEXT: &str = "has a NUL byte, so it is not text";

/// The text of a file of at most `limit` bytes, without a byte-order mark and with `\n` line ends.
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

/// UTF-8, UTF-16 or else Windows-1252.
fn decode(bytes: &[u8]) -> Result<String, String> {
    let (encoding, mark) = Encoding::for_bom(bytes).unwrap_or_else(|| (guess(bytes), 0));
    let text = (encoding.decode_without_bom_handling_and_without_replacement(&bytes[mark..]))
        .ok_or_else(|| format!("is not valid {}", encoding.name()))?;
    if text.contains('\0') {
        return Err(NOT_TEXT.into());
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn guess(bytes: &[u8]) -> &'static Encoding {
    guess_utf16(bytes).unwrap_or_else(|| str::from_utf8(bytes).map_or(WINDOWS_1252, |_| UTF_8))
}

fn guess_utf16(bytes: &[u8]) -> Option<&'static Encoding> {
    let zeros = |first| bytes.iter().skip(first).step_by(2).filter(|&&byte| byte == 0).count();
    match (zeros(0), zeros(1)) {
        // A stray zero does not make it UTF-16.
        (even, odd) if even + odd <= bytes.len() / 16 => None,
        (even, odd) if even < odd => Some(UTF_16LE),
        _ => Some(UTF_16BE),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_encoding_gives_the_same_text() {
        let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| -> Vec<u8> {
            text.encode_utf16().flat_map(order).collect()
        };
        for bytes in [
            "Zoë €\nb\n".into(),
            "\u{feff}Zoë €\r\nb\r\n".into(),
            b"Zo\xeb \x80\rb\r".to_vec(),
            utf16("\u{feff}Zoë €\r\nb\r\n", u16::to_le_bytes),
            utf16("Zoë €\nb\n", u16::to_le_bytes),
            utf16("Zoë €\nb\n", u16::to_be_bytes),
        ] {
            assert_eq!(decode(&bytes).unwrap(), "Zoë €\nb\n");
        }
        assert!(decode(b"\xef\xbb\xbf\xff").is_err());
        assert!(decode(b"a longer line with a \0 in it").unwrap_err().contains("NUL"));
    }
}
