//! What a reader and the gateway say inside TLS.

use serde::{Deserialize, Serialize};

use super::error_code::ErrorCode;
use super::stored::Listed;

pub(crate) const PROTOCOL_VERSION: u8 = 2;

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
        code: ErrorCode,
        message: String,
    },
    /// All files. This also comes before the start of a folder, and is then whole too, so that its
    /// length says nothing about the folder.
    Listing(Vec<Listed>),
    /// A fetch begins. This comes again if the library is republished during the fetch.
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
    /// The number of blocks that follow, with the padding.
    pub blocks: u64,
    pub block_size: u64,
}

/// What a name stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Found {
    File,
    Folder,
    Nothing,
    /// No stored name is the same, and several differ from it only in how accents are encoded.
    Several,
}
