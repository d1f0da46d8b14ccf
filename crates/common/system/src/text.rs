//! Text files as editors save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use encoding_rs::UTF_8;
use unicode_normalization::UnicodeNormalization;

use veilram_error::{Error, Result};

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

/// UTF-8, unless a byte-order mark says otherwise.
fn decode(bytes: &[u8]) -> Result<String, &'static str> {
    match UTF_8.decode(bytes) {
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => Err("is not text in UTF-8; save it as that"),
    }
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
}
