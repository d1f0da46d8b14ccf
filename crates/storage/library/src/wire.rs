//! Sending and receiving messages. Every request has one size, whatever it names.

use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilram_error::{Error, Result};
use zeroize::Zeroizing;

use crate::format::{ErrorCode, Listed, PROTOCOL_VERSION, Provision, Reply, Request};
use crate::limits::{MAX_FILES, MAX_NAME, MAX_NAME_BYTES};

const REQUEST_BYTES: usize = MAX_NAME + 8;
const MAX_MESSAGE: u64 = (MAX_NAME_BYTES + 32 * MAX_FILES) as u64;
const MAX_PROVISION: u64 = 16 << 20;
const KEEP_ALIVE: Duration = Duration::from_millis(500);

pub(crate) fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Request {
    pub fn send(&self, stream: &mut impl Write) -> io::Result<()> {
        let mut bytes = [0; REQUEST_BYTES];
        postcard::to_slice(&(PROTOCOL_VERSION, self), &mut bytes).map_err(io::Error::other)?;
        stream.write_all(&bytes).and_then(|()| stream.flush())
    }

    /// Reads a request. The outer error is the connection's, and the inner one is to be sent to the
    /// reader.
    pub fn receive(stream: &mut impl Read) -> io::Result<Result<Self>> {
        let mut bytes = [0; REQUEST_BYTES];
        stream.read_exact(&mut bytes)?;
        Ok(match postcard::from_bytes(&bytes) {
            Ok((PROTOCOL_VERSION, request)) => Ok(request),
            _ => Err(Error::other(format!(
                "the gateway speaks version {PROTOCOL_VERSION} of the protocol; upgrade the older Veilram"
            ))),
        })
    }
}

/// Returns a message as it is sent, behind its 32-bit length.
pub(crate) fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = postcard::to_extend(message, vec![0; 4]).expect("a vector has room");
    let length = bytes.len() as u32 - 4;
    bytes[..4].copy_from_slice(&length.to_le_bytes());
    bytes
}

/// Reads the bytes of what [`encode`] made, which may be at most so many.
fn receive_bytes(stream: &mut impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    let mut bytes = Vec::new();
    stream.read_exact(&mut length)?;
    let length = u64::from(u32::from_le_bytes(length));
    if length > most {
        return Err(malformed("a message that is too long"));
    }
    match (stream.take(length).read_to_end(&mut bytes)? as u64) < length {
        true => Err(io::ErrorKind::UnexpectedEof.into()),
        false => Ok(bytes),
    }
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> io::Result<T> {
    postcard::from_bytes(bytes).map_err(|_| malformed("a message that cannot be read"))
}

pub(crate) fn receive_provision(stream: &mut impl Read) -> io::Result<Provision> {
    decode(&Zeroizing::new(receive_bytes(stream, MAX_PROVISION)?))
}

/// Reads the list of an upload's files, each of whose names is to be `prefix` bytes longer.
pub(crate) fn receive_files(stream: &mut impl Read, prefix: usize) -> io::Result<Vec<Listed>> {
    let bytes = receive_bytes(stream, MAX_MESSAGE)?;
    // A list starts with its length.
    match decode::<usize>(&bytes)? {
        count if count <= MAX_FILES && count * prefix <= MAX_NAME_BYTES => decode(&bytes),
        _ => Err(malformed("more files or longer names than a library takes")),
    }
}

impl Reply {
    pub fn of_error(error: &Error) -> Self {
        Self::Failed { code: ErrorCode::of(error.kind()), message: error.to_string() }
    }

    /// Turns a failure back into an error.
    pub fn unless_failed(self) -> Result<Self> {
        match self {
            Self::Failed { code, message } => {
                Err(Error::new(code.kind(), message.chars().take(1000).collect::<String>()))
            }
            reply => Ok(reply),
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn send(&self, stream: &mut impl Write) -> io::Result<()> {
        stream.write_all(&self.encode()).and_then(|()| stream.flush())
    }

    pub fn receive(stream: &mut impl Read) -> io::Result<Self> {
        decode(&receive_bytes(stream, MAX_MESSAGE)?)
    }
}

/// Tells the other side now and then that long work is going on.
pub(crate) struct KeepAlive(Instant);

impl KeepAlive {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn tick(&mut self, stream: &mut impl Write) -> Result<()> {
        if self.0.elapsed() < KEEP_ALIVE {
            return Ok(());
        }
        self.0 = Instant::now();
        Reply::Wait.send(stream).map_err(|cause| Error::io("cannot reach the other side", cause))
    }
}

#[cfg(test)]
mod tests {
    use veilram_error::ErrorKind;

    use super::*;
    use crate::format::{Date, Found, Start};

    #[test]
    fn requests_have_the_bytes_of_version_3() {
        let get = Request::Get { name: "ab".into(), with_folders: true };
        for (request, start) in
            [(Request::Hello, "0300"), (Request::List, "0301"), (get, "030202616201")]
        {
            let mut sent = Vec::new();
            request.send(&mut sent).unwrap();
            assert_eq!(hex::encode(sent), format!("{start:0<8208}"));
        }
    }

    /// `Failed` is the same in every version, so that older readers can be told to upgrade.
    #[test]
    fn replies_have_the_bytes_of_version_3() {
        let modified = Date::new(7, 9);
        let start = |found| {
            Reply::Start(Start {
                found,
                size: 300,
                first_file: 1,
                files: 2,
                modified,
                blocks: 5,
                block_size: 64,
            })
        };
        let listing = Reply::Listing(vec![Listed { name: "a".into(), size: 300, modified }]);
        for (reply, expected) in [
            (Reply::Welcome, "01000000 00"),
            (Reply::Wait, "01000000 01"),
            (Reply::Failed { code: ErrorCode::OTHER, message: "x".into() }, "04000000 02 01 0178"),
            (listing, "12000000 03 01 0161 ac02 0700000000000000 09000000"),
            (
                start(Found::Folder),
                "20000000 04 01 2c01000000000000 01000000 02000000 0700000000000000 09000000 05 40",
            ),
            (Reply::Block, "01000000 05"),
        ] {
            assert_eq!(hex::encode(reply.encode()), expected.replace(' ', ""));
        }
        let kinds = [Found::File, Found::Folder, Found::Nothing, Found::Several];
        assert_eq!(kinds.map(|found| start(found).encode()[5]), [0, 1, 2, 3]);
    }

    #[test]
    fn an_uploads_list_is_refused_before_its_names_are_joined() {
        let list =
            encode(&vec![Listed { name: String::new(), size: 0, modified: Date::UNKNOWN }; 40_000]);
        assert_eq!(receive_files(&mut &list[..], 100).unwrap().len(), 40_000);
        assert!(receive_files(&mut &list[..], MAX_NAME).is_err());
    }

    #[test]
    fn error_codes_keep_their_numbers() {
        use ErrorKind::{Full, InvalidInput, NotFound, Other, Tampered, Unauthorized, Unreachable};
        let kinds = [Other, InvalidInput, NotFound, Unauthorized, Tampered, Unreachable, Full];
        for (code, kind) in (1..).zip(kinds) {
            assert_eq!(ErrorCode::of(kind).0, code);
            assert_eq!(ErrorCode(code).kind(), kind);
        }
        assert_eq!(ErrorCode::of(ErrorKind::AlreadyExists).0, 2);
        assert_eq!(ErrorCode(99).kind(), Other);
    }
}
