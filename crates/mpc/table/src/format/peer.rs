//! What the servers send each other around the oblivious protocol. Each type is sent as the bytes
//! that it has in memory.

use bytemuck::{Pod, Zeroable};

use super::ids::{ClientId, Position, RequestId, Step};
use super::record::TableHeader;

/// The servers compare this when a session starts, so it changes with any of these messages.
pub(crate) const PROTOCOL: &str = "table service 3";

/// What a server has on its disk. The list of its states follows in a message of its own.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct OfferHeader {
    /// The table's id, and the size that the operator has agreed to. What is unknown is zero.
    pub table: TableHeader,
    /// 1 if the server has ever stored anything, and otherwise 0.
    pub has_history: u64,
    pub confirmed: Step,
}

/// What a server says about itself in every round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ServerStatus {
    /// The capacity that its operator has agreed to.
    pub capacity: u64,
    /// 1 if its list of clients or of backups has changed, and otherwise 0.
    pub has_news: u64,
    /// 1 if it finds that the last snapshot is old, and otherwise 0.
    pub wants_snapshot: u64,
    /// 1 if the snapshot that it takes beside the requests is ready, and otherwise 0.
    pub is_renewed: u64,
}

/// What is public about one server's part of a proposed attempt. It is all zeros if the server
/// lacks the part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct PartSummary {
    pub request: RequestId,
    pub client: ClientId,
    /// The number of operations, or of a load's rows.
    pub count: u64,
    pub kind: PartKind,
    /// 1 if the client's token at this server is read-only, and otherwise 0.
    pub read_only: u16,
    /// The same for whether that token may export.
    pub may_export: u16,
    pub since: Position,
}

#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct PartKind(u32);

impl PartKind {
    pub const MISSING: Self = Self(0);
    pub const OPERATIONS: Self = Self(1);
    pub const ADDING_LOAD: Self = Self(2);
    pub const REPLACING_LOAD: Self = Self(3);
    pub const COUNT: Self = Self(4);
    pub const EXPORT: Self = Self(5);
}

/// What a server knows of one server's latest backup.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct BackupReport {
    pub count: u64,
    /// 1 if the table has gone back to backups since, and otherwise 0.
    pub is_outdated: u64,
    pub snapshot: Step,
}
