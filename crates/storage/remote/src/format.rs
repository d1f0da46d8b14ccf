//! The messages between an instance and `vault serve`, as version 1 of the protocol has them.
//!
//! A connection starts with a [`Hello`], and then carries one [`Request`] at a time. The server
//! answers each with a [`Reply`].
//!
//! These types are frozen. Postcard writes fields and variants by their order, so moving one
//! changes the protocol. The types that they take from the vault are frozen in its own `format`.

use serde::{Deserialize, Serialize};
use veilram_error::{Error, ErrorKind};
use veilram_tls::PublicKey;
use veilram_vault::server::{Checksum, Cursor, Group, Object, SessionId};

pub(crate) const MAGIC: [u8; 14] = *b"veilram serve\n";
pub(crate) const VERSION: u16 = 1;
pub(crate) const MAX_HEAD: usize = 4 << 20;
pub(crate) const MAX_BODY: usize = 128 << 20;
/// The most ranges or slots in one request.
pub(crate) const MAX_READS: usize = 64 << 10;
/// A server that refuses revoked members has this byte in the body of its answer to a hello.
pub(crate) const DEMANDS_PROOF: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub magic: [u8; 14],
    pub version: u16,
    pub session: SessionId,
}

/// Every request is safe to repeat. The methods of `VaultServer` say what they mean.
#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    Root,
    CheckVacant,
    /// The body is the new root.
    Commit {
        expected: Option<Vec<u8>>,
    },
    /// The body is the entries.
    Append(Cursor),
    Follow {
        at: Cursor,
        wait_ms: u32,
    },
    Cut {
        at: Cursor,
        torn: Checksum,
    },
    Probe(Vec<ObjectRange>),
    Sums {
        slots: Vec<(Object, u64)>,
        slot_size: u32,
        queries: u32,
    },
    /// The body is the object.
    Write(Object),
    Size(Object),
    Groups,
    Remove(Group),
    IsAlone,
    HasEnded(SessionId),
    /// The client is done with this connection, and waits for no reply.
    Goodbye,
    /// Sums for queries that have so many slots each.
    UnevenSums {
        slots: Vec<(Object, u64)>,
        slot_size: u32,
        counts: Vec<u8>,
    },
    /// Shows that the client has a master key. The signature is of [`proof_message`].
    Prove {
        access_key: [u8; 32],
        signature: Vec<u8>,
    },
}

/// Only this server and this client know the session, so nobody else can use the signature.
pub(crate) fn proof_message(server: PublicKey, session: SessionId) -> Vec<u8> {
    [&b"veilram access"[..], &server.0, &session.0.to_le_bytes()].concat()
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ObjectRange {
    pub object: Object,
    pub offset: u64,
    pub length: u32,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    Failed {
        code: ErrorCode,
        message: String,
    },
    /// The body is what was asked for, if anything.
    Done,
    Flag(bool),
    Size(u64),
    Groups(Vec<Group>),
    /// The body is the entries.
    Log {
        is_appended: bool,
        has_entries: bool,
        root: Option<Vec<u8>>,
    },
}

impl Reply {
    pub fn failed(error: &Error) -> Self {
        Self::Failed { code: error.kind().into(), message: error.to_string() }
    }
}

/// Why a request failed. It is a number, so that a client can read a code that it does not know.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct ErrorCode(pub u8);

impl ErrorCode {
    pub const OTHER: Self = Self(1);
    /// The request is bad, or what it would create exists.
    pub const REFUSED: Self = Self(2);
    pub const NOT_FOUND: Self = Self(3);
    pub const UNAUTHORIZED: Self = Self(4);
    pub const TAMPERED: Self = Self(5);
    /// The server is busy, or cannot reach its store.
    pub const UNAVAILABLE: Self = Self(6);
    pub const FULL: Self = Self(7);
    pub const INCOMPLETE: Self = Self(8);
    /// The vault has members, and the connection has not proved its present access key.
    pub const UNPROVED: Self = Self(9);
}

impl From<ErrorKind> for ErrorCode {
    fn from(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::InvalidInput | ErrorKind::AlreadyExists => Self::REFUSED,
            ErrorKind::NotFound => Self::NOT_FOUND,
            ErrorKind::Unauthorized => Self::UNAUTHORIZED,
            ErrorKind::Tampered => Self::TAMPERED,
            ErrorKind::Unreachable => Self::UNAVAILABLE,
            ErrorKind::Full => Self::FULL,
            ErrorKind::Incomplete => Self::INCOMPLETE,
            _ => Self::OTHER,
        }
    }
}

#[cfg(test)]
mod tests {
    use veilram_vault::server::{EpochName, PageName, Period, RunName, ShuffleName};

    use super::*;

    /// `expected` is in hex digits. `N` stands for the 16 bytes of a name, and `S` for a checksum.
    #[track_caller]
    fn assert_encoding(message: impl Serialize, expected: &str) {
        let expected = expected.replace('S', "NN").replace('N', &"ab".repeat(16)).replace(' ', "");
        assert_eq!(hex::encode(postcard::to_stdvec(&message).unwrap()), expected);
    }

    const NAME: [u8; 16] = [0xab; 16];
    const SUM: Checksum = [0xab; 32];

    #[test]
    fn requests_have_the_bytes_of_version_1() {
        let hello = Hello { magic: MAGIC, version: VERSION, session: SessionId(300) };
        assert_encoding(hello, "7665696c72616d 20 7365727665 0a 01 ac02");

        let log = Object::Log { epoch: EpochName(NAME), period: Period(2) };
        let at = Cursor { log, offset: 300, root: None };
        let segment = Object::Segment { run: RunName(NAME), bucket: 3, segment: 4 };
        let filter = Object::Filter { run: RunName(NAME), column: 3, part: 4 };
        let cells = Object::Cells { shuffle: ShuffleName(NAME), step: 3, part: 4 };
        for (request, expected) in [
            (Request::Root, "00"),
            (Request::CheckVacant, "01"),
            (Request::Commit { expected: Some(vec![9]) }, "02 01 01 09"),
            (Request::Append(Cursor { root: Some(SUM), ..at }), "03 04 N 02 ac02 01 S"),
            (Request::Follow { at, wait_ms: 5 }, "04 04 N 02 ac02 00 05"),
            (Request::Cut { at, torn: SUM }, "05 04 N 02 ac02 00 S"),
            (
                Request::Probe(vec![ObjectRange { object: segment, offset: 5, length: 6 }]),
                "06 01 01 N 03 04 05 06",
            ),
            (
                Request::Sums { slots: vec![(filter, 5)], slot_size: 6, queries: 7 },
                "07 01 02 N 03 04 05 06 07",
            ),
            (Request::Write(cells), "08 03 N 03 04"),
            (Request::Size(Object::History(PageName(NAME))), "09 05 N"),
            (Request::Groups, "0a"),
            (Request::Remove(Group::Log(EpochName(NAME), Period(2))), "0b 02 N 02"),
            (Request::IsAlone, "0c"),
            (Request::HasEnded(SessionId(7)), "0d 07"),
            (Request::Goodbye, "0e"),
        ] {
            assert_encoding(request, expected);
        }
    }

    #[test]
    fn replies_have_the_bytes_of_version_1() {
        let groups = vec![Group::Run(RunName(NAME)), Group::Cells(ShuffleName(NAME))];
        let log = Reply::Log { is_appended: true, has_entries: false, root: Some(vec![9]) };
        assert_encoding(Reply::Done, "01");
        assert_encoding(Reply::Flag(true), "02 01");
        assert_encoding(Reply::Size(300), "03 ac02");
        assert_encoding(Reply::Groups(groups), "04 02 00 N 01 N");
        assert_encoding(log, "05 01 00 01 01 09");
        for (kind, code) in [
            (ErrorKind::Other, 1),
            (ErrorKind::InvalidInput, 2),
            (ErrorKind::AlreadyExists, 2),
            (ErrorKind::NotFound, 3),
            (ErrorKind::Unauthorized, 4),
            (ErrorKind::Tampered, 5),
            (ErrorKind::Unreachable, 6),
            (ErrorKind::Full, 7),
        ] {
            assert_encoding(Reply::failed(&Error::new(kind, "x")), &format!("00 0{code} 01 78"));
        }
    }
}
