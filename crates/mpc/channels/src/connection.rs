//! One connection to one peer, which carries the frames that `format` describes.
//!
//! Nothing here blocks. The receiver always has room for a message before it reads one, so a peer
//! never makes it allocate.

use std::io::{self, ErrorKind, Read, Write};

use veilram_tls::Pipe;

use crate::format::{HEADER_BYTES, Header};
use crate::link::SimulatedLink;

pub(crate) struct Connection {
    /// What errors call the peer.
    pub name: String,
    pub pipe: Pipe,
    pub delay: Option<SimulatedLink>,
    /// The queued frames, of which the first `written` bytes have been written.
    outbox: Vec<u8>,
    written: usize,
    /// Whether writing has failed. The cause is reported by a later read, which may find the peer's
    /// abort.
    pub broken: bool,
    /// How many messages were sent and taken so far. Both counts wrap.
    pub sent: u32,
    pub taken: u32,
    header: [u8; HEADER_BYTES],
    header_read: usize,
}

impl Connection {
    pub fn new(name: String, pipe: Pipe) -> Self {
        Self {
            name,
            pipe,
            delay: None,
            outbox: Vec::new(),
            written: 0,
            broken: false,
            sent: 0,
            taken: 0,
            header: [0; HEADER_BYTES],
            header_read: 0,
        }
    }

    pub fn queue(&mut self, header: Header, body: &[u8]) {
        if !self.broken {
            self.outbox.extend_from_slice(bytemuck::bytes_of(&header.encode()));
            self.outbox.extend_from_slice(body);
        }
    }

    pub fn queued_bytes(&self) -> usize {
        self.outbox.len() - self.written
    }

    pub fn has_output(&self) -> bool {
        !self.broken && (!self.outbox.is_empty() || self.pipe.holds_output())
    }

    /// Writes what the socket takes now. Returns whether that was anything.
    pub fn try_write(&mut self) -> bool {
        if !self.has_output() {
            return false;
        }
        let before = self.written;
        let mut outcome = Ok(());
        while outcome.is_ok() && self.written < self.outbox.len() {
            outcome = self.pipe.write(&self.outbox[self.written..]).map(|n| self.written += n);
        }
        let moved = self.written > before;
        // Dropping the written bytes only now keeps the copying linear in a large message.
        if self.written > self.outbox.len() / 2 {
            self.outbox.drain(..std::mem::take(&mut self.written));
        }
        self.broken = outcome.and_then(|()| self.pipe.flush()).is_err_and(|e| !must_wait(&e));
        moved
    }

    /// Reads what has arrived, which may be nothing.
    pub fn try_read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        try_read(&mut self.pipe, bytes)
    }

    /// Returns the next header, if it has arrived. It stays the next until `consume_header`.
    pub fn peek_header(&mut self) -> io::Result<Option<Header>> {
        while self.header_read < HEADER_BYTES {
            match try_read(&mut self.pipe, &mut self.header[self.header_read..])? {
                0 => return Ok(None),
                count => self.header_read += count,
            }
        }
        Ok(Some(Header::decode(bytemuck::cast(self.header))))
    }

    pub fn consume_header(&mut self) {
        self.header_read = 0;
    }
}

pub(crate) fn try_read(pipe: &mut Pipe, bytes: &mut [u8]) -> io::Result<usize> {
    match pipe.read(bytes) {
        Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
        Err(cause) if must_wait(&cause) => Ok(0),
        other => other,
    }
}

pub(crate) fn must_wait(cause: &io::Error) -> bool {
    matches!(cause.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
