//! What a reader and the gateway say inside TLS. Every request has one size, whatever it names.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use veilram_error::Result;

use crate::catalogue::{Found, Listed, MAX_FILES, MAX_NAME, MAX_NAME_BYTES};

const VERSION: u8 = 2;
const REQUEST_BYTES: usize = MAX_NAME + 8;
const MAX_REPLY: u64 = (MAX_NAME_BYTES + 16 * MAX_FILES) as u64;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Asks only to be let in.
    Hello,
    List,
    Get {
        name: String,
        /// Whether the name may be a folder's.
        with_folders: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    Welcome,
    /// The gateway is busy, and alive.
    Wait,
    Failed {
        code: u8,
        message: String,
    },
    /// Also comes before the start of a folder. It is always whole, so its length says nothing.
    Listing(Vec<Listed>),
    /// Comes again if the library is republished during the fetch.
    Start(Start),
    /// The block's bytes follow the message.
    Block,
}

/// What the blocks of a fetch hold. The secret fields have a fixed width on the wire.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Start {
    pub found: Found,
    /// The bytes before the padding. In a folder, each file starts a new block.
    #[serde(with = "postcard::fixint::le")]
    pub size: u64,
    /// Where the files start in the listing.
    #[serde(with = "postcard::fixint::le")]
    pub first_file: u32,
    #[serde(with = "postcard::fixint::le")]
    pub files: u32,
    /// With the padding.
    pub blocks: u64,
    pub block_size: u64,
}

pub(crate) fn malformed(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

impl Request {
    pub fn send(&self, stream: &mut impl Write) -> io::Result<()> {
        let mut bytes = [0; REQUEST_BYTES];
        postcard::to_slice(&(VERSION, self), &mut bytes).map_err(io::Error::other)?;
        stream.write_all(&bytes).and_then(|()| stream.flush())
    }

    /// The inner error is for the reader.
    pub fn receive(stream: &mut impl Read) -> io::Result<Result<Self>> {
        let mut bytes = [0; REQUEST_BYTES];
        stream.read_exact(&mut bytes)?;
        Ok(match postcard::from_bytes(&bytes) {
            Ok((VERSION, request)) => Ok(request),
            _ => Err(veilram_error::Error::other(format!(
                "the gateway speaks version {VERSION} of the protocol; upgrade the older Veilram"
            ))),
        })
    }
}

impl Reply {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = postcard::to_extend(self, vec![0; 4]).expect("a vector has room");
        let length = bytes.len() as u32 - 4;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        bytes
    }

    pub fn send(&self, stream: &mut impl Write) -> io::Result<()> {
        stream.write_all(&self.encode()).and_then(|()| stream.flush())
    }

    pub fn receive(stream: &mut impl Read) -> io::Result<Self> {
        let (mut length, mut bytes) = ([0; 4], Vec::new());
        stream.read_exact(&mut length)?;
        let length = u64::from(u32::from_le_bytes(length));
        if length > MAX_REPLY {
            return Err(malformed("a reply that is too long"));
        }
        if (stream.take(length).read_to_end(&mut bytes)? as u64) < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        postcard::from_bytes(&bytes).map_err(|_| malformed("a reply that cannot be read"))
    }
}
