//! What a reader and the gateway say inside TLS.

use serde::{Deserialize, Serialize};
use veilram_attestation::MAX_COLLATERAL;

use super::error_code::ErrorCode;
use super::stored::{Date, Listed, Rights, StoredEdition};

pub(crate) const PROTOCOL_VERSION: u8 = 3;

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
    /// After a `Welcome`, 2^`size_bits` bytes follow: a message that lists the files by their paths below
    /// `name`, their contents, and zeros.
    Put {
        name: String,
        may_replace: bool,
        size_bits: u8,
    },
    Remove {
        name: String,
        with_folders: bool,
    },
    /// Anybody may ask an attested gateway for these. With a nonce, they include a quote.
    Credentials {
        nonce: Option<[u8; 32]>,
    },
    /// After a `Welcome`, a message with a [`Provision`] follows.
    Provision,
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
    /// So many files were stored or removed, or are served after a provision.
    Done {
        files: u64,
    },
    Credentials(Box<Credentials>),
}

/// The files that a quote is checked with. The last ones may be empty.
pub(crate) type Collateral = [Vec<u8>; MAX_COLLATERAL];

/// What an attested gateway shows of itself.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Credentials {
    /// It has none before it is provisioned.
    pub endorsement: Option<Endorsement>,
    pub quote: Vec<u8>,
    pub collateral: Collateral,
}

/// The owner's word that a TLS key is that of the library's gateway.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Endorsement {
    /// In seconds since 1970.
    pub valid_until: i64,
    pub signature: Vec<u8>,
}

/// All that an attested gateway needs.
#[derive(Serialize, Deserialize)]
pub(crate) struct Provision {
    pub edition_version: u32,
    pub edition: StoredEdition,
    pub readers: Vec<([u8; 32], Rights)>,
    pub endorsement: Endorsement,
    pub collateral: Collateral,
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
    /// The date of a file. Those of a folder's files are in the listing.
    pub modified: Date,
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
