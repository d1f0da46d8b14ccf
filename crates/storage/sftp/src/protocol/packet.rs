//! Writing requests, and taking replies apart without trusting them.

use std::io::Read;

use crate::failure::{Attempt, Failure, plain_text};

/// OpenSSH sends no longer packet.
const MAX_PACKET_SIZE: usize = 256 << 10;
const MAX_HANDLE_SIZE: usize = 256;
pub(super) const PROTOCOL_VERSION: u32 = 3;

const VERSION: u8 = 2;
const STATUS: u8 = 101;
const HANDLE: u8 = 102;
const DATA: u8 = 103;
const NAME: u8 = 104;
const ATTRIBUTES: u8 = 105;
const EXTENDED_REPLY: u8 = 201;

pub(super) const HAS_SIZE: u32 = 1;
const HAS_OWNER: u32 = 2;
const HAS_MODE: u32 = 4;
const HAS_TIMES: u32 = 8;
const HAS_EXTENSIONS: u32 = 1 << 31;

#[derive(Clone, Copy)]
pub(super) enum Kind {
    Init = 1,
    Open = 3,
    Close = 4,
    Read = 5,
    Write = 6,
    Lstat = 7,
    Fstat = 8,
    Fsetstat = 10,
    OpenDir = 11,
    ReadDir = 12,
    Remove = 13,
    MkDir = 14,
    RmDir = 15,
    Stat = 17,
    Symlink = 20,
    Extended = 200,
}

/// A packet whose length and number are still to be filled in.
pub(super) struct Request(Vec<u8>);

impl Request {
    pub fn new(kind: Kind) -> Self {
        Self(vec![0, 0, 0, 0, kind as u8, 0, 0, 0, 0])
    }

    pub fn extended(name: &str) -> Self {
        Self::new(Kind::Extended).string(name)
    }

    pub fn u32(mut self, number: u32) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn u64(mut self, number: u64) -> Self {
        self.0.extend(number.to_be_bytes());
        self
    }

    pub fn string(self, bytes: impl AsRef<[u8]>) -> Self {
        let mut request = self.u32(bytes.as_ref().len() as u32);
        request.0.extend_from_slice(bytes.as_ref());
        request
    }

    pub fn numbered(mut self, number: u32) -> Vec<u8> {
        let length = self.0.len() as u32 - 4;
        self.0[..4].copy_from_slice(&length.to_be_bytes());
        self.0[5..9].copy_from_slice(&number.to_be_bytes());
        self.0
    }
}

/// What the server says of a file.
pub(crate) struct Attributes {
    pub size: u64,
    mode: u32,
}

impl Attributes {
    pub fn is_file(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub fn is_folder(&self) -> bool {
        self.mode & 0o170_000 == 0o040_000
    }
}

pub(super) struct Reply {
    kind: u8,
    /// The number of the request. In the first reply, this is the protocol's version.
    pub number: u32,
    bytes: Vec<u8>,
    position: usize,
}

impl Reply {
    /// Returns the next packet, or `None` at the end of the stream.
    pub fn receive(source: &mut impl Read) -> Attempt<Option<Self>> {
        let mut length = [0; 4];
        let Ok(()) = source.read_exact(&mut length) else { return Ok(None) };
        let length = u32::from_be_bytes(length) as usize;
        if length > MAX_PACKET_SIZE {
            return Err(Failure::garbled());
        }
        let mut reply = Self { kind: 0, number: 0, bytes: vec![0; length], position: 0 };
        let Ok(()) = source.read_exact(&mut reply.bytes) else { return Ok(None) };
        [reply.kind] = reply.array()?;
        reply.number = reply.u32()?;
        Ok(Some(reply))
    }

    fn take(&mut self, count: usize) -> Attempt<&[u8]> {
        let taken = self.bytes[self.position..].get(..count).ok_or_else(Failure::garbled)?;
        self.position += count;
        Ok(taken)
    }

    fn array<const N: usize>(&mut self) -> Attempt<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| Failure::garbled())
    }

    fn u32(&mut self) -> Attempt<u32> {
        self.array().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Attempt<u64> {
        self.array().map(u64::from_be_bytes)
    }

    fn string(&mut self) -> Attempt<&[u8]> {
        let length = self.u32()?;
        self.take(length as usize)
    }

    /// Fails unless the reply is of this kind. The end of a file counts as something absent.
    fn expect(&mut self, kind: u8) -> Attempt<()> {
        let status = if self.kind == STATUS { self.u32()? } else { 0 };
        match status {
            0 if self.kind == kind => Ok(()),
            0 => Err(Failure::garbled()),
            1 | 2 => Err(Failure::Absent),
            _ => Err(Failure::Refused(plain_text(self.string()?))),
        }
    }

    fn next_attributes(&mut self) -> Attempt<Attributes> {
        let flags = self.u32()?;
        let has = |flag| flags & flag != 0;
        let size = if has(HAS_SIZE) { self.u64()? } else { 0 };
        self.take(if has(HAS_OWNER) { 8 } else { 0 })?;
        let mode = if has(HAS_MODE) { self.u32()? } else { 0 };
        self.take(if has(HAS_TIMES) { 8 } else { 0 })?;
        for _ in 0..if has(HAS_EXTENSIONS) { self.u32()? } else { 0 } {
            self.string()?;
            self.string()?;
        }
        Ok(Attributes { size, mode })
    }

    pub fn extensions(mut self) -> Attempt<Vec<String>> {
        self.expect(VERSION)?;
        let mut names = Vec::new();
        while self.position < self.bytes.len() {
            names.push(String::from_utf8_lossy(self.string()?).into_owned());
            self.string()?;
        }
        Ok(names)
    }

    pub fn done(mut self) -> Attempt<()> {
        self.expect(STATUS)
    }

    pub fn handle(mut self) -> Attempt<Vec<u8>> {
        self.expect(HANDLE)?;
        let handle = self.string()?;
        (handle.len() <= MAX_HANDLE_SIZE).then(|| handle.to_vec()).ok_or_else(Failure::garbled)
    }

    pub fn data(mut self) -> Attempt<Vec<u8>> {
        self.expect(DATA)?;
        self.string().map(<[u8]>::to_vec)
    }

    pub fn attributes(mut self) -> Attempt<Attributes> {
        self.expect(ATTRIBUTES)?;
        self.next_attributes()
    }

    pub fn names(mut self) -> Attempt<Vec<String>> {
        self.expect(NAME)?;
        let mut names = Vec::new();
        for _ in 0..self.u32()? {
            names.push(String::from_utf8_lossy(self.string()?).into_owned());
            self.string()?;
            self.next_attributes()?;
        }
        Ok(names)
    }

    /// Reads the answer to `statvfs`.
    pub fn free_bytes(mut self) -> Attempt<u64> {
        self.expect(EXTENDED_REPLY)?;
        let [_, block_size, _, _, available] = [(); 5].map(|()| self.u64());
        Ok(block_size?.saturating_mul(available?))
    }
}
