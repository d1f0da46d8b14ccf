//! Agreeing on the next batch.
//!
//! The parts of a request reach the three servers at different times, and some never do. So in each
//! round the leader proposes the attempts that it has, and every server tells the others what it
//! has of each. All three then apply the same rule to the same summaries, and so choose the same
//! batch.

use std::time::Duration;

use bytemuck::Zeroable;
use veilram_channels::Channels;
use veilram_error::Result;

use super::recent::RecentRequests;
use crate::format::peer::{PartKind, PartSummary, ServerStatus};
use crate::format::{AttemptId, ClientId, Position, ScopedRequestId, TableSize};
use crate::service::{MAX_PROPOSAL, Part, Service, Work, refusal};

/// The number of the server that proposes.
const LEADER: usize = 0;

/// A request of which all three servers have their parts.
pub(super) struct Request {
    pub part: Part,
    pub id: ScopedRequestId,
    /// Whether the client's token is read-only at any of the three servers.
    pub read_only: bool,
    /// Whether it may export at all three.
    pub may_export: bool,
    /// The earliest position that the client has named to any of them.
    since: Position,
}

impl Request {
    fn new(part: Part, summaries: [PartSummary; 3]) -> Self {
        Self {
            part,
            id: ScopedRequestId::new(summaries[0].request, summaries.map(|summary| summary.client)),
            read_only: summaries.iter().any(|summary| summary.read_only != 0),
            may_export: summaries.iter().all(|summary| summary.may_export != 0),
            since: summaries.iter().fold(Position::MAX, |least, summary| least.min(summary.since)),
        }
    }
}

/// What the servers have agreed to do: a batch of operations, and then at most one load, counts and exports.
#[derive(Default)]
pub(super) struct Round {
    pub operations: Vec<Request>,
    pub load: Option<Request>,
    pub counts: Vec<Request>,
    pub exports: Vec<Request>,
    pub statuses: Vec<ServerStatus>,
}

impl Round {
    /// Refuses the requests that may be retries of forgotten ones. All three servers remember the
    /// same requests, and so refuse the same ones.
    pub fn refuse_too_old(&mut self, recent: &RecentRequests) {
        let is_too_old =
            |request: &mut Request| recent.may_have_forgotten(&request.id, request.since);
        let load = self.load.take_if(is_too_old);
        for request in self.operations.extract_if(.., is_too_old).chain(load) {
            request.part.answer(Err(refusal::too_old()));
        }
    }
}

/// Returns how many operations a batch may have.
pub(super) fn batch_limit(size: TableSize) -> usize {
    4 * size.max_operations()
}

fn summarise(part: &Part, size: TableSize) -> PartSummary {
    let (count, kind) = match part.work {
        Work::Operations(ref words) => {
            ((words.len() / size.shape().operation_words()) as u64, PartKind::OPERATIONS)
        }
        Work::Load { rows, replaces: false, .. } => (rows, PartKind::ADDING_LOAD),
        Work::Load { rows, replaces: true, .. } => (rows, PartKind::REPLACING_LOAD),
        Work::Count => (0, PartKind::COUNT),
        Work::Export(_) => (0, PartKind::EXPORT),
    };
    let client = ClientId::of(part.caller.name.as_str());
    let (read_only, may_export) = (part.caller.read_only.into(), part.caller.may_export.into());
    PartSummary {
        request: part.request,
        client,
        count,
        kind,
        read_only,
        may_export,
        since: part.since,
    }
}

/// Runs one round. The leader waits for a request no longer than `timeout`.
pub(super) fn agree(
    net: &mut Channels,
    service: &Service,
    size: TableSize,
    status: ServerStatus,
    timeout: Duration,
) -> Result<Round> {
    // The first element only keeps the message from being empty.
    let mut proposal = vec![AttemptId::default()];
    if net.me() == LEADER {
        proposal.extend(service.inbox.propose(timeout));
        net.others().for_each(|peer| net.send(peer, &proposal));
    } else {
        proposal.resize(1 + MAX_PROPOSAL, AttemptId::default());
        let count = net.receive_at_most(LEADER, &mut proposal)?;
        proposal.truncate(count);
    }
    let attempts = &proposal[1..];
    let mut parts = service.inbox.take(attempts);
    // A token may have been revoked while its part waited.
    for part in &mut parts {
        if let Some(revoked) =
            part.take_if(|part| !service.authenticator.still_admits(&part.caller))
        {
            revoked.answer(Err(refusal::no_token()));
        }
    }

    // Each server's message is its status in four words, and then a summary for each attempt.
    let summaries = parts
        .iter()
        .map(|part| part.as_ref().map_or(PartSummary::zeroed(), |part| summarise(part, size)));
    let mut message = bytemuck::cast::<_, [u64; 4]>(status).to_vec();
    message.extend(summaries.flat_map(bytemuck::cast::<_, [u64; 7]>));
    let messages = net.gather(&message)?;
    net.flush()?;

    let statuses =
        messages.iter().map(|theirs| bytemuck::cast(theirs.as_chunks::<4>().0[0])).collect();
    let mut round = Round { statuses, ..Round::default() };
    let mut room = batch_limit(size) as u64;
    for (at, (&attempt, part)) in attempts.iter().zip(parts).enumerate() {
        let Some(part) = part else { continue };
        let summaries = [0, 1, 2]
            .map(|server| bytemuck::cast_slice::<_, PartSummary>(&messages[server][4..])[at]);
        let [first, ..] = summaries;
        let differs = |other: &PartSummary| {
            (other.request, other.count, other.kind) != (first.request, first.count, first.kind)
        };
        let is_load = first.kind != PartKind::OPERATIONS;
        if summaries.iter().any(|summary| summary.kind == PartKind::MISSING) {
            service.inbox.postpone(attempt, part);
        } else if summaries.iter().any(differs) {
            let message = "the three parts differ in their id, length or kind";
            part.answer(Err(refusal::malformed(message)));
        } else if first.kind == PartKind::COUNT {
            round.counts.push(Request::new(part, summaries));
        } else if first.kind == PartKind::EXPORT {
            match Request::new(part, summaries) {
                request if request.may_export => round.exports.push(request),
                request => request.part.answer(Err(refusal::no_export_right())),
            }
        } else if !is_load && first.count <= room {
            room -= first.count;
            round.operations.push(Request::new(part, summaries));
        } else if is_load && round.load.is_none() {
            round.load = Some(Request::new(part, summaries));
        } else {
            service.inbox.put_back(attempt, part);
        }
    }
    Ok(round)
}
