//! Text that is decoded piece by piece.

use std::io::{self, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8, WINDOWS_1252};

use super::{NOT_TEXT, guess_utf16};

const PIECE_BYTES: u64 = 64 << 10;
/// The most bytes of one character in UTF-8.
const CHARACTER_BYTES: u64 = 4;

/// Decodes UTF-8, UTF-16 or Windows-1252 in constant memory, and leaves line ends as they are.
///
/// Without a byte-order mark, the first character beyond ASCII decides between UTF-8 and
/// Windows-1252.
pub struct Stream<R> {
    reader: R,
    piece: Vec<u8>,
    bytes_read: u64,
    /// `None` while all is ASCII.
    decoder: Option<Decoder>,
}

impl<R: Read> Stream<R> {
    /// A stream of which nothing is read yet.
    pub fn new(reader: R) -> Self {
        Self { reader, piece: Vec::new(), bytes_read: 0, decoder: None }
    }

    /// The bytes taken from the reader so far.
    pub fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    /// Whether the text turned out not to be Unicode, so that its letters are a guess.
    pub fn is_windows_1252(&self) -> bool {
        self.decoder.as_ref().is_some_and(|decoder| decoder.encoding() == WINDOWS_1252)
    }

    /// Appends the next piece to `text`, and says whether more may follow. After `false` or an
    /// error, it must not be called again.
    ///
    /// Bytes that are not text give [`io::ErrorKind::InvalidData`], with all before them appended
    /// and a message that continues a sentence such as "the file ...".
    pub fn append_to(&mut self, text: &mut String) -> io::Result<bool> {
        let is_first = self.bytes_read == 0;
        self.piece.clear();
        let is_last = self.take(PIECE_BYTES)? < PIECE_BYTES;
        if is_first {
            self.inspect_start()?;
        }
        if self.decoder.is_none() && !self.piece.is_ascii() {
            if !is_last {
                self.take(CHARACTER_BYTES)?;
            }
            self.decoder =
                Some(guess_by_first_letter(&self.piece).new_decoder_without_bom_handling());
        }
        let start = text.len();
        let decoded = self.decode(text, is_last);
        if let Some(nul) = text[start..].find('\0') {
            text.truncate(start + nul);
            return Err(invalid(NOT_TEXT));
        }
        decoded.map(|()| !is_last)
    }

    fn take(&mut self, bytes: u64) -> io::Result<u64> {
        let taken = self.reader.by_ref().take(bytes).read_to_end(&mut self.piece)? as u64;
        self.bytes_read += taken;
        Ok(taken)
    }

    fn inspect_start(&mut self) -> io::Result<()> {
        let encoding = match self.piece[..] {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => {
                return Err(invalid("is a workbook or an archive, not text; save it as CSV"));
            }
            [0x1f, 0x8b, ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                return Err(invalid("is compressed; unpack it first"));
            }
            _ => Encoding::for_bom(&self.piece).map(|(marked, _)| marked),
        };
        let encoding = encoding.or_else(|| guess_utf16(&self.piece));
        self.decoder = encoding.map(Encoding::new_decoder_with_bom_removal);
        Ok(())
    }

    fn decode(&mut self, text: &mut String, is_last: bool) -> io::Result<()> {
        let mut ascii = UTF_8.new_decoder_without_bom_handling();
        let decoder = self.decoder.as_mut().unwrap_or(&mut ascii);
        let mut rest = &self.piece[..];
        loop {
            text.reserve(rest.len() + CHARACTER_BYTES as usize);
            match decoder.decode_to_string_without_replacement(rest, text, is_last) {
                (DecoderResult::InputEmpty, _) => return Ok(()),
                (DecoderResult::OutputFull, used) => rest = &rest[used..],
                (DecoderResult::Malformed(..), _) => {
                    let name = decoder.encoding().name();
                    return Err(invalid(&format!(
                        "starts as {name} but does not go on so; save all of it as UTF-8"
                    )));
                }
            }
        }
    }
}

fn guess_by_first_letter(bytes: &[u8]) -> &'static Encoding {
    match Encoding::utf8_valid_up_to(bytes) > Encoding::ascii_valid_up_to(bytes) {
        true => UTF_8,
        false => WINDOWS_1252,
    }
}

fn invalid(why: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, why)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> (String, io::Result<bool>) {
        let (mut stream, mut text) = (Stream::new(bytes), String::new());
        loop {
            match stream.append_to(&mut text) {
                Ok(true) => {}
                end => return (text, end.map(|_| stream.is_windows_1252())),
            }
        }
    }

    #[test]
    fn a_character_may_lie_across_pieces() {
        for before in PIECE_BYTES as usize - 5..=PIECE_BYTES as usize + 1 {
            let ascii = "a".repeat(before);
            let text = format!("{ascii}😀\r\né");
            let utf16 = |order: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(order).collect();
            for bytes in
                [text.clone().into_bytes(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
            {
                let (decoded, is_guess) = decode(&bytes);
                assert!(decoded == text && !is_guess.unwrap(), "{before}");
            }
            let (decoded, is_guess) = decode(&[ascii.as_bytes(), b"\xeb \x80"].concat());
            assert!(decoded == ascii + "ë €" && is_guess.unwrap(), "{before}");
        }
    }

    #[test]
    fn the_text_ends_where_the_bytes_go_wrong() {
        for (bytes, good, cause) in [
            (&b"Zo\xc3\xab\nZo\xeb\n"[..], "Zoë\nZo", "starts as UTF-8"),
            (b"\xef\xbb\xbfa\xc3", "a", "starts as UTF-8"),
            (b"\xff\xfea\0b", "a", "starts as UTF-16LE"),
            (b"a longer line with a \0 in it", "a longer line with a ", "NUL"),
            (b"PK\x03\x04", "", "workbook"),
            (b"\x1f\x8b\x08", "", "compressed"),
        ] {
            let (text, end) = decode(bytes);
            assert_eq!(text, good);
            assert!(end.unwrap_err().to_string().contains(cause), "{cause}");
        }
    }
}
