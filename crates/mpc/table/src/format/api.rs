//! What clients and servers send each other over HTTPS. `docs/table-api.md` specifies it.

use serde::{Deserialize, Serialize};

use super::ids::{AttemptId, Position, RequestId};
use super::size::TableSize;

/// The TLS server name with which a client asks for the certificate that it pins.
pub(crate) const PINNED_NAME: &str = "veilram.invalid";

/// The header that holds a [`Position`] from before a request's first attempt.
pub(crate) const SINCE_HEADER: &str = "veilram-since";

/// The answer to `GET /v2/table`, in JSON.
#[derive(Deserialize, Serialize)]
pub(crate) struct Description {
    #[serde(flatten)]
    pub size: TableSize,
    pub max_operations: usize,
    pub read_only: bool,
    pub may_export: bool,
    pub position: Position,
}

/// What a client reads of an answer that is an error.
#[derive(Default, Deserialize)]
pub(crate) struct ErrorBody {
    pub error: String,
}

/// The start of the body of every `POST`. It is the same for all three servers.
#[derive(Clone, Copy)]
pub(crate) struct Attempt {
    pub request: RequestId,
    pub id: AttemptId,
}

impl Attempt {
    pub const BYTES: usize = 32;

    pub fn encode(self) -> Vec<u8> {
        [self.request.0, self.id.0].concat()
    }

    /// Returns the attempt and the rest of the body, or `None` if the body is too short.
    pub fn decode(body: &[u8]) -> Option<(Self, &[u8])> {
        let (request, rest) = body.split_first_chunk()?;
        let (id, rest) = rest.split_first_chunk()?;
        Some((Self { request: RequestId(*request), id: AttemptId(*id) }, rest))
    }
}

/// The body of the `POST` that applies a load whose rows have been staged.
#[derive(Clone, Copy)]
pub(crate) struct LoadCommit {
    pub attempt: Attempt,
    pub rows: u64,
    /// Whether the rows take the place of the table's content, instead of adding to it.
    pub replaces: bool,
}

impl LoadCommit {
    pub const BYTES: usize = Attempt::BYTES + 9;

    pub fn encode(self) -> Vec<u8> {
        [&self.attempt.encode()[..], &self.rows.to_le_bytes(), &[self.replaces.into()]].concat()
    }

    pub fn decode(body: &[u8]) -> Option<Self> {
        let (attempt, rest) = Attempt::decode(body)?;
        let (rows, &[replaces @ (0 | 1)]) = rest.split_first_chunk()? else { return None };
        Some(Self { attempt, rows: u64::from_le_bytes(*rows), replaces: replaces == 1 })
    }
}
