//! Sending and receiving one message: two 32-bit lengths, a head in postcard, and a raw body.

use std::io::{self, ErrorKind, Read, Write};
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;
use veilram_tls::TlsStream;

use crate::format::{MAX_BODY, MAX_HEAD};

/// A message that comes at fewer bytes a second than this counts as silence.
const SLOWEST_RATE: u64 = 8 << 10;
/// Memory is allocated as the bytes arrive, so that a false length cannot claim much of it.
const FIRST_ALLOCATION: usize = 8 << 20;
/// A smaller body shares a packet with its head.
const SMALL_BODY: usize = 16 << 10;

/// Allows the time that so many bytes take at the slowest rate, on top of the allowed silence.
fn set_deadline(stream: &mut TlsStream, bytes: usize) {
    let time = stream.silence.saturating_add(Duration::from_secs(bytes as u64 / SLOWEST_RATE));
    stream.deadline = Instant::now().checked_add(time);
}

/// Sends a message, and returns its size.
pub(crate) fn send(stream: &mut TlsStream, head: &impl Serialize, body: &[u8]) -> io::Result<u64> {
    let mut front = postcard::to_extend(head, vec![0; 8]).map_err(io::Error::other)?;
    let size = front.len() + body.len();
    let lengths = [front.len() - 8, body.len()];
    front[..8].copy_from_slice(lengths.map(|length| (length as u32).to_le_bytes()).as_flattened());
    let (shared, rest) = body.split_at(if body.len() < SMALL_BODY { body.len() } else { 0 });
    front.extend_from_slice(shared);
    set_deadline(stream, size);
    stream.write_all(&front)?;
    stream.write_all(rest)?;
    stream.flush().map(|()| size as u64)
}

/// Waits up to `wait` for a message to begin, and returns its head, its body and its size. A
/// message that breaks the protocol is `InvalidInput`.
pub(crate) fn receive<T: DeserializeOwned>(
    stream: &mut TlsStream,
    wait: Duration,
) -> io::Result<(T, Vec<u8>, u64)> {
    receive_if(stream, wait, |_| true)
}

/// [`receive`], which keeps the body only if `wants_body` says so of the head.
pub(crate) fn receive_if<T: DeserializeOwned>(
    stream: &mut TlsStream,
    wait: Duration,
    wants_body: impl FnOnce(&T) -> bool,
) -> io::Result<(T, Vec<u8>, u64)> {
    let broken = |why: &str| io::Error::new(ErrorKind::InvalidInput, why);
    let mut lengths = [[0; 4]; 2];
    let silence = std::mem::replace(&mut stream.silence, wait);
    set_deadline(stream, 0);
    let began = stream.read_exact(lengths.as_flattened_mut());
    stream.silence = silence;
    let [head, body] = began.map(|()| lengths.map(|bytes| u32::from_le_bytes(bytes) as usize))?;
    if head > MAX_HEAD || body > MAX_BODY {
        return Err(broken("a message is too long"));
    }
    set_deadline(stream, head + body);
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
    let size = (8 + head + body) as u64;
    if wants_body(&parsed) {
        return Ok((parsed, read(body)?, size));
    }
    io::copy(&mut stream.take(body as u64), &mut io::sink()).map(|_| (parsed, Vec::new(), size))
}
