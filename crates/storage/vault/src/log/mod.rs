//! The query log and the result log (section 5.2), kept as one chain of entries a period.
//!
//! The storage learns of each entry its kind and the size of its batch.

mod entry;
mod period;
mod walk;

pub(crate) use entry::{
    Author, ENTRY_OVERHEAD, Entry, Frame, Frames, Kind, Link, NO_ENTRY, Notice, seal,
};
pub(crate) use period::{MARKER_SIZE, PeriodLog, records};
pub(crate) use walk::{Walk, periods_from, read_log, read_on};
