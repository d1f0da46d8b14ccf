//! Everything that the table stores or sends.
//!
//! These types are frozen. The names of the fields in `settings` and `api` are the keys of TOML and
//! JSON, and the order of the fields in `record` and `peer` is the order of the bytes. A change
//! therefore takes a new version and new types. `docs/table-format.md` and `docs/table-api.md`
//! specify the formats.

mod api;
mod ids;
mod operation;
pub(crate) mod peer;
mod record;
pub(crate) mod settings;
mod size;
mod version;

pub(crate) use api::{Attempt, Description, ErrorBody, LoadCommit, PINNED_NAME, SINCE_HEADER};
pub(crate) use ids::{
    AttemptId, ClientId, LoadId, Position, RequestId, ScopedRequestId, SessionId, Step, TableId,
};
pub(crate) use operation::{
    Answer, CROWDED, EXISTED, FAILED, FOUND, FULL, OVERFLOWED, Operation, READ_ONLY,
};
pub use operation::{Key, KeyHash};
pub(crate) use record::{
    CHECK_BYTES, FileHeader, MAX_WORDS, OutcomesEntry, Record, RecordKind, StateId, TableHeader,
};
pub(crate) use size::BODY_LIMIT;
pub use size::TableSize;
pub(crate) use version::ApiVersion;
