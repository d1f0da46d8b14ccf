//! The messages between an instance and `vault serve`: a request, and then its reply.
//!
//! A message is two 32-bit lengths, a postcard head and a raw body. A connection starts with the
//! magic, the version and the client's session, to which the server replies.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use veilram_tls::TlsStream;
use veilram_vault::server::{Checksum, Cursor, Group, Object, SessionId};

pub(crate) const MAGIC: [u8; 14] = *b"veilram serve\n";
pub(crate) const VERSION: u16 = 1;
pub(crate) const MAX_HEAD: usize = 4 << 20;
pub(crate) const MAX_BODY: usize = 128 << 20;
/// The most ranges or slots in one request.
pub(crate) const MAX_READS: usize = 64 << 10;
/// A message that comes at fewer bytes a second than this counts as silence.
const SLOWEST_RATE: u64 = 8 << 10;
/// Memory is taken as bytes come, and not on a length's word.
const FIRST_ALLOCATION: usize = 8 << 20;
/// A smaller body shares a packet with its head.
const SMALL_BODY: usize = 16 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) struct Hello {
    pub magic: [u8; 14],
    pub version: u16,
    pub session: SessionId,
}

/// Each is safe to repeat. See `VaultServer` for their meaning.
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
    /// Objects, offsets and lengths.
    Probe(Vec<(Object, u64, u32)>),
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
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// With an exit code.
    Failed {
        code: u8,
        message: String,
    },
    /// The body is what was asked for, if anything.
    Done,
    Flag(bool),
    Size(u64),
    Groups(Vec<Group>),
    /// The body is the entries.
    News {
        is_appended: bool,
        has_entries: bool,
        root: Option<Vec<u8>>,
    },
}

fn allow(stream: &mut TlsStream, bytes: usize) {
    let time = stream.silence.saturating_add(Duration::from_secs(bytes as u64 / SLOWEST_RATE));
    stream.deadline = Instant::now().checked_add(time);
}

/// Returns the message's size.
pub(crate) fn send(stream: &mut TlsStream, head: &impl Serialize, body: &[u8]) -> io::Result<u64> {
    let mut front = postcard::to_extend(head, vec![0; 8]).map_err(io::Error::other)?;
    let (size, lengths) = (front.len() + body.len(), [front.len() - 8, body.len()]);
    front[..8].copy_from_slice(lengths.map(|length| (length as u32).to_le_bytes()).as_flattened());
    let (shared, rest) = body.split_at(if body.len() < SMALL_BODY { body.len() } else { 0 });
    front.extend_from_slice(shared);
    allow(stream, size);
    stream.write_all(&front)?;
    stream.write_all(rest)?;
    stream.flush().map(|()| size as u64)
}

/// The head, the body and the message's size. What breaks the protocol is `InvalidInput`.
pub(crate) fn receive<T: DeserializeOwned>(
    stream: &mut TlsStream,
    wait: Duration,
) -> io::Result<(T, Vec<u8>, u64)> {
    let broken = |why: &str| io::Error::new(ErrorKind::InvalidInput, why);
    let (mut lengths, silence) = ([[0; 4]; 2], std::mem::replace(&mut stream.silence, wait));
    allow(stream, 0);
    let began = stream.read_exact(lengths.as_flattened_mut());
    stream.silence = silence;
    let [head, body] = began.map(|()| lengths.map(|bytes| u32::from_le_bytes(bytes) as usize))?;
    if head > MAX_HEAD || body > MAX_BODY {
        return Err(broken("a message is too long"));
    }
    allow(stream, head + body);
    let mut read = |length: usize| {
        let mut bytes = Vec::new();
        while bytes.len() < length {
            let start = bytes.len();
            bytes.resize(length.min(FIRST_ALLOCATION.max(2 * start)), 0);
            stream.read_exact(&mut bytes[start..])?;
        }
        io::Result::Ok(bytes)
    };
    let parsed =
        postcard::from_bytes(&read(head)?).map_err(|_| broken("a message is malformed"))?;
    Ok((parsed, read(body)?, (8 + head + body) as u64))
}
