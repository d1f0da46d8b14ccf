//! The query log and the result log (section 5.2 of the paper), kept as one chain of entries.
//!
//! A batch of queries makes two entries: a *registration* with its keys, and then a *result* with
//! its new records. Each period has one stored log. The storage learns of each entry its kind and
//! the size of its batch.

mod entry;
mod offer;
mod outbox;
mod read;
mod state;

pub(crate) use entry::{Author, ENTRY_OVERHEAD, Entry, Frame, Frames, Kind, NO_ENTRY};
pub(crate) use offer::Offer;
pub(crate) use outbox::{Outbox, Outgoing, ReadyResult, Request, Ticket};
pub(crate) use read::{Source, periods_from, read_log, read_log_from, read_on};
pub(crate) use state::{Applied, LogPosition, LogState, PendingBatch};
