//! The identifiers and counters in the table's files and messages, each with a type of its own.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// Identifies a table. The servers draw it together when they create the table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct TableId(pub [u64; 2]);

/// Identifies one session of the three servers. They draw it together whenever they connect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct SessionId(pub [u64; 2]);

/// Identifies a request. The client draws it, and keeps it for every attempt.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct RequestId(pub [u8; 16]);

/// Identifies one attempt at a request. The servers match the attempt's three parts by it.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct AttemptId(pub [u8; 16]);

/// Identifies a load among those of its client.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct LoadId(pub [u8; 16]);

/// A hash of the name by which one server knows a client.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct ClientId([u8; 16]);

impl ClientId {
    pub fn of(name: &str) -> Self {
        Self(short_hash(name.as_bytes()))
    }
}

/// A request's id, bound to its client so that no other client can ask for the request's outcome.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct ScopedRequestId(pub [u8; 16]);

impl ScopedRequestId {
    /// `client` has the client's id at each of the three servers, in their order.
    pub fn new(request: RequestId, client: [ClientId; 3]) -> Self {
        Self(short_hash([request.0, client[0].0, client[1].0, client[2].0].as_flattened()))
    }
}

fn short_hash(bytes: &[u8]) -> [u8; 16] {
    veilram_crypto::checksum(bytes).as_chunks().0[0]
}

/// Counts the batches and snapshots since the table was created.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Pod,
    Zeroable,
    Deserialize,
    Serialize,
)]
#[repr(transparent)]
#[serde(transparent)]
pub(crate) struct Step(pub u64);

impl Step {
    /// The step of a new table's empty snapshot.
    pub const FIRST: Self = Self(0);

    pub fn advance(&mut self) {
        self.0 += 1;
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Counts the operations since the table was created.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Pod,
    Zeroable,
    Deserialize,
    Serialize,
)]
#[repr(transparent)]
#[serde(transparent)]
pub(crate) struct Position(pub u64);

impl Position {
    pub const MAX: Self = Self(u64::MAX);
}
