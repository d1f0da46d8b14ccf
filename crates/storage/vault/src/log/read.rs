//! Fetching stored logs.

use std::time::Duration;

use veilram_crypto::TAG_SIZE;
use veilram_error::Result;

use super::entry::{ENTRY_OVERHEAD, whole_entries};
use crate::context::Epoch;
use crate::format::{Cursor, Group, Object, altered};
use crate::numbers::Period;
use crate::record::BlockKey;
use crate::server::{LogReply, TAIL_BYTES};

/// A log may be this much longer than its queries make it, since notices take no query number.
const LOG_SLACK: u64 = 16 << 20;

/// Adds to `reply` the rest of its log, and the root as it is after that. Returns how many requests
/// that took.
pub(crate) fn read_on(epoch: &Epoch, at: Cursor, reply: &mut LogReply) -> Result<u64> {
    let per_query = epoch.geometry.result_size() + size_of::<BlockKey>() + 2 * ENTRY_OVERHEAD;
    let longest = epoch.geometry.period_length * per_query as u64 + LOG_SLACK;
    let Some(entries) = &mut reply.entries else { return Ok(0) };
    let mut last_length = entries.len();
    let mut requests = 0;
    while last_length as u64 >= TAIL_BYTES {
        let offset = at.offset + entries.len() as u64;
        if offset > longest {
            return Err(altered(at.log));
        }
        let more = epoch.context.server.follow(Cursor { offset, ..at }, Duration::ZERO)?;
        requests += 1;
        last_length = more.entries.as_ref().map_or(0, Vec::len);
        entries.extend(more.entries.unwrap_or_default());
        reply.root = more.root.or(reply.root.take());
    }
    Ok(requests)
}

/// Returns all that is stored of a period's log.
pub(crate) fn read_log(epoch: &Epoch, period: Period) -> Result<Vec<u8>> {
    read_from(epoch, epoch.log(period), 0)
}

fn read_from(epoch: &Epoch, log: Object, offset: u64) -> Result<Vec<u8>> {
    let at = Cursor { log, offset, root: None };
    let mut reply = epoch.context.server.follow(at, Duration::ZERO)?;
    read_on(epoch, at, &mut reply)?;
    Ok(reply.entries.unwrap_or_default())
}

/// Where logs are read from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// The storage alone, for those who have to know what it holds.
    Storage,
    /// This machine's copies, and the storage for what is new.
    Copies,
}

/// Returns a period's log, and how much of it comes from this machine's copy.
pub(crate) fn read_log_from(
    epoch: &Epoch,
    period: Period,
    source: Source,
) -> Result<(Vec<u8>, u64)> {
    if source == Source::Storage {
        return Ok((read_log(epoch, period)?, 0));
    }
    let copies = &epoch.context.disk_cache;
    let log = epoch.log(period);
    let mut bytes = copies.log(log);
    bytes.truncate(whole_entries(&bytes));
    let kept = bytes.len();
    // The copy's last tag is fetched again. It stands for the whole chain, so the storage still has the
    // same history if that is the same.
    if let Some(tag) = bytes.last_chunk::<TAG_SIZE>()
        && let Some(new) = read_from(epoch, log, (kept - TAG_SIZE) as u64)?.strip_prefix(tag)
    {
        copies.extend_log(log, kept as u64, new);
        bytes.extend_from_slice(new);
        return Ok((bytes, kept as u64));
    }
    let bytes = read_log(epoch, period)?;
    copies.forget_log(log);
    copies.extend_log(log, 0, &bytes);
    Ok((bytes, 0))
}

/// Lists the stored logs of `epoch` from period `first` on, in order.
pub(crate) fn periods_from(epoch: &Epoch, first: Period) -> Result<Vec<Period>> {
    let period = |group| match group {
        Group::Log(name, period) if name == epoch.name && period >= first => Some(period),
        _ => None,
    };
    Ok(epoch.context.server.groups()?.into_iter().filter_map(period).collect())
}
