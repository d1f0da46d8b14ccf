//! All that the channels themselves send, in version 1 of the protocol, and the form of
//! `peers.toml`. These layouts are frozen: a change takes a new version in the hello.
//!
//! Within TLS, each end first sends the hello, and then frames. A frame is a header of two
//! little-endian 32-bit numbers, and a body. A message's header gives its length and its sender's
//! round. The few highest lengths stand for notices, which have an argument in place of the round.

use serde::{Deserialize, Serialize};
use veilram_error::{Error, ErrorKind, Remedy};

pub(crate) const HEADER_BYTES: usize = 8;
/// A longer message is sent in several frames.
pub(crate) const MAX_MESSAGE: usize = 1 << 30;
/// The body of an abort is its reason, cut or padded with zeros to this length.
pub(crate) const REASON_BYTES: usize = 400;
/// The message with which a party says that it has come to the end of a job.
pub(crate) const END: &[u8] = b"end";

/// What each end of a connection sends first.
#[derive(Clone, Copy)]
pub(crate) struct Hello {
    pub version: u8,
}

impl Hello {
    pub const BYTES: usize = 8;
    pub const CURRENT: Self = Self { version: 1 };
    const MAGIC: [u8; 7] = *b"veilram";

    pub fn encode(self) -> [u8; Self::BYTES] {
        let mut bytes = [self.version; Self::BYTES];
        bytes[..Self::MAGIC.len()].copy_from_slice(&Self::MAGIC);
        bytes
    }

    /// Returns `None` if the other end speaks another protocol.
    pub fn decode([magic @ .., version]: [u8; Self::BYTES]) -> Option<Self> {
        (magic == Self::MAGIC).then_some(Self { version })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Header {
    /// So many bytes of a message follow.
    Message { length: u32, round: u32 },
    /// The sender is computing or talking to another party, and will answer.
    Busy,
    /// The sender is waiting for a third party, which has said that it is busy.
    BusyElsewhere,
    /// The sender has long been waiting for the party with this number.
    WaitingFor(u32),
    /// The sender has taken so many of the receiver's messages, and can do nothing until the next.
    Starved(u32),
    /// The sender gives up. Its reason follows.
    Abort(AbortCode),
}

impl Header {
    pub fn encode(self) -> [u32; 2] {
        match self {
            Self::Message { length, round } => [length, round],
            Self::Busy => [!0, 0],
            Self::BusyElsewhere => [!1, 0],
            Self::WaitingFor(party) => [!2, party],
            Self::Abort(AbortCode(code)) => [!3, code],
            Self::Starved(taken) => [!4, taken],
        }
    }

    /// A malformed notice comes out as a message that is too long, which the receiver refuses.
    pub fn decode([first, second]: [u32; 2]) -> Self {
        match (!first, second) {
            (0, 0) => Self::Busy,
            (1, 0) => Self::BusyElsewhere,
            (2, 0..3) => Self::WaitingFor(second),
            (3, _) => Self::Abort(AbortCode(second)),
            (4, _) => Self::Starved(second),
            _ => Self::Message { length: first, round: second },
        }
    }
}

/// The class of the failure for which a party gives up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct AbortCode(u32);

impl AbortCode {
    const OTHER: Self = Self(1);
    const INVALID_INPUT: Self = Self(2);
    const NOT_FOUND: Self = Self(3);
    const UNAUTHORIZED: Self = Self(4);
    const TAMPERED: Self = Self(5);
    const UNREACHABLE: Self = Self(6);
    const FULL: Self = Self(7);
    const INCOMPLETE: Self = Self(8);

    pub fn of(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::InvalidInput | ErrorKind::AlreadyExists => Self::INVALID_INPUT,
            ErrorKind::NotFound => Self::NOT_FOUND,
            ErrorKind::Unauthorized => Self::UNAUTHORIZED,
            ErrorKind::Tampered => Self::TAMPERED,
            ErrorKind::Unreachable => Self::UNREACHABLE,
            ErrorKind::Full => Self::FULL,
            ErrorKind::Incomplete => Self::INCOMPLETE,
            _ => Self::OTHER,
        }
    }

    /// Returns the kind of error with which the receiver fails. Only the kinds that concern the
    /// whole run carry over: the sender's missing file is not missing at the receiver.
    fn kind_at_receiver(self) -> ErrorKind {
        match self {
            Self::INVALID_INPUT => ErrorKind::InvalidInput,
            Self::TAMPERED => ErrorKind::Tampered,
            Self::UNREACHABLE => ErrorKind::Unreachable,
            Self::FULL => ErrorKind::Full,
            _ => ErrorKind::Other,
        }
    }
}

/// A reason that ends in this text stands for an error with the remedy `RaiseTimeout`.
const RAISE_TIMEOUT: &str = ", or raise --timeout";

/// Returns the body of the abort with which a party reports `error`.
pub(crate) fn encode_reason(error: &Error) -> Vec<u8> {
    let advice = if error.remedy() == Some(Remedy::RaiseTimeout) { RAISE_TIMEOUT } else { "" };
    let mut bytes = format!("{error}{advice}").into_bytes();
    bytes.resize(REASON_BYTES, 0);
    bytes
}

/// Returns the error with which the receiver of party `from`'s abort fails.
pub(crate) fn decode_abort(from: usize, code: AbortCode, reason: &[u8]) -> Error {
    let text = decode_text(reason);
    let reported =
        |text| Error::new(code.kind_at_receiver(), format!("{text} (reported by party {from})"));
    match text.strip_suffix(RAISE_TIMEOUT) {
        Some(cause) => reported(cause).with_remedy(Remedy::RaiseTimeout),
        None => reported(&text),
    }
}

/// Returns a peer's text without its padding, and without anything that could steer a terminal.
fn decode_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).chars().filter(|c| !c.is_control()).collect()
}

/// The message in which a party describes its job: the hash of the description, and then as much
/// of the text as fits. The hash is compared, and the text serves only to word the error.
pub(crate) struct JobMessage(pub Vec<u8>);

impl JobMessage {
    const BYTES: usize = 256;
    const HASH_BYTES: usize = 32;

    pub fn new(job: &str) -> Self {
        let mut bytes = [&veilram_crypto::checksum(job.as_bytes())[..], job.as_bytes()].concat();
        bytes.resize(Self::BYTES, 0);
        Self(bytes)
    }

    pub fn hash(&self) -> &[u8] {
        &self.0[..Self::HASH_BYTES]
    }

    pub fn text(&self) -> String {
        decode_text(&self.0[Self::HASH_BYTES..])
    }
}

/// The content of `peers.toml`.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PeersFile {
    pub version: Option<u32>,
    #[serde(default)]
    pub party: Vec<PeerEntry>,
}

/// One `[[party]]` of `peers.toml`.
#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct PeerEntry {
    pub address: String,
    pub public_key: String,
    pub client_address: Option<String>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hello_and_the_headers_are_those_of_the_first_release() {
        assert_eq!(&Hello::CURRENT.encode(), b"veilram\x01");
        assert_eq!(Hello::decode(*b"veilram\x02").map(|hello| hello.version), Some(2));
        assert!(Hello::decode(*b"GET / HT").is_none());
        for (header, words) in [
            (Header::Message { length: 5, round: 9 }, [5, 9]),
            (Header::Busy, [0xffff_ffff, 0]),
            (Header::BusyElsewhere, [0xffff_fffe, 0]),
            (Header::WaitingFor(2), [0xffff_fffd, 2]),
            (Header::Abort(AbortCode::TAMPERED), [0xffff_fffc, 5]),
            (Header::Starved(7), [0xffff_fffb, 7]),
        ] {
            assert_eq!(header.encode(), words);
            assert_eq!(Header::decode(words), header);
        }
    }

    #[test]
    fn the_advice_to_wait_longer_reaches_the_other_parties() {
        let reason = encode_reason(&Error::other("silent").with_remedy(Remedy::RaiseTimeout));
        assert!(reason.starts_with(b"silent, or raise --timeout\0"));
        let error = decode_abort(1, AbortCode::UNREACHABLE, &reason);
        assert_eq!(error.to_string(), "silent (reported by party 1)");
        assert_eq!(error.remedy(), Some(Remedy::RaiseTimeout));
    }

    #[test]
    fn the_codes_of_an_abort_are_those_of_the_first_release() {
        use ErrorKind::*;
        for (kind, code, at_receiver) in [
            (Other, 1, Other),
            (InvalidInput, 2, InvalidInput),
            (AlreadyExists, 2, InvalidInput),
            (NotFound, 3, Other),
            (Unauthorized, 4, Other),
            (Tampered, 5, Tampered),
            (Unreachable, 6, Unreachable),
            (Full, 7, Full),
            (Incomplete, 8, Other),
        ] {
            assert_eq!(AbortCode::of(kind), AbortCode(code));
            assert_eq!(AbortCode(code).kind_at_receiver(), at_receiver);
        }
    }
}
