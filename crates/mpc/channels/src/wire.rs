//! Frames to and from one peer.
//!
//! A frame is two 32-bit numbers and a body. A message gives its length and its sender's round.
//! The receiver always has room for it beforehand, so a peer never makes it allocate. The few
//! highest lengths stand for notices, which have an argument in place of the round.

use std::io::{self, ErrorKind, Read, Write};

use crate::delay::Delay;
use veilram_tls::Pipe;

pub(crate) const HEADER_BYTES: usize = 8;
pub(crate) const MAX_MESSAGE: usize = 1 << 30;
pub(crate) const REASON_BYTES: usize = 400;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Header {
    Message {
        length: u32,
        round: u32,
    },
    /// The sender computes or talks to another party, and will answer.
    Busy,
    /// The sender waits for a party that has said so.
    BusyElsewhere,
    /// The sender has long been waiting for this party.
    WaitingFor(u32),
    /// The sender has taken so many of this party's messages, and can do nothing until the next.
    Starved(u32),
    /// The sender gives up, with an error of this exit code. The reason follows.
    Abort(u32),
}

impl Header {
    fn encode(self) -> [u32; 2] {
        match self {
            Self::Message { length, round } => [length, round],
            Self::Busy => [!0, 0],
            Self::BusyElsewhere => [!1, 0],
            Self::WaitingFor(party) => [!2, party],
            Self::Abort(code) => [!3, code],
            Self::Starved(taken) => [!4, taken],
        }
    }

    fn decode([first, second]: [u32; 2]) -> Self {
        match (!first, second) {
            (0, 0) => Self::Busy,
            (1, 0) => Self::BusyElsewhere,
            (2, 0..3) => Self::WaitingFor(second),
            (3, _) => Self::Abort(second),
            (4, _) => Self::Starved(second),
            _ => Self::Message { length: first, round: second },
        }
    }
}

pub(crate) struct Wire {
    pub name: String,
    pub pipe: Pipe,
    pub delay: Option<Delay>,
    outbox: Vec<u8>,
    written: usize,
    /// Writing has failed. The cause is reported by the read that finds the peer's last words.
    pub broken: bool,
    /// The numbers of messages so far, which wrap.
    pub sent: u32,
    pub taken: u32,
    header: [u8; HEADER_BYTES],
    header_read: usize,
}

impl Wire {
    pub fn new(name: String, pipe: Pipe) -> Self {
        let (outbox, header) = (Vec::new(), [0; HEADER_BYTES]);
        Self {
            name,
            pipe,
            delay: None,
            outbox,
            written: 0,
            broken: false,
            sent: 0,
            taken: 0,
            header,
            header_read: 0,
        }
    }

    pub fn queue(&mut self, header: Header, body: &[u8]) {
        if !self.broken {
            self.outbox.extend_from_slice(bytemuck::bytes_of(&header.encode()));
            self.outbox.extend_from_slice(body);
        }
    }

    pub fn has_output(&self) -> bool {
        !self.broken && (!self.outbox.is_empty() || self.pipe.holds_output())
    }

    /// Writes what the socket takes now. Returns whether that was anything.
    pub fn push(&mut self) -> bool {
        if !self.has_output() {
            return false;
        }
        let (before, mut outcome) = (self.written, Ok(()));
        while outcome.is_ok() && self.written < self.outbox.len() {
            outcome = self.pipe.write(&self.outbox[self.written..]).map(|n| self.written += n);
        }
        let moved = self.written > before;
        if self.written > self.outbox.len() / 2 {
            self.outbox.drain(..std::mem::take(&mut self.written));
        }
        self.broken = outcome.and_then(|()| self.pipe.flush()).is_err_and(|e| !must_wait(&e));
        moved
    }

    /// Reads what has arrived, which may be nothing.
    pub fn pull(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        pull(&mut self.pipe, bytes)
    }

    /// The next header, if it has arrived. It stays the next until `pass_header`.
    pub fn peek_header(&mut self) -> io::Result<Option<Header>> {
        while self.header_read < HEADER_BYTES {
            match pull(&mut self.pipe, &mut self.header[self.header_read..])? {
                0 => return Ok(None),
                count => self.header_read += count,
            }
        }
        Ok(Some(Header::decode(bytemuck::cast(self.header))))
    }

    pub fn pass_header(&mut self) {
        self.header_read = 0;
    }
}

pub(crate) fn pull(pipe: &mut Pipe, bytes: &mut [u8]) -> io::Result<usize> {
    match pipe.read(bytes) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(cause) if must_wait(&cause) => Ok(0),
        other => other,
    }
}

pub(crate) fn must_wait(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
