//! Agreeing on the next batch. The first server proposes attempts, and all say which they have.

use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use veilram_channels::Channels;
use veilram_error::Result;

use super::inbox::{MAX_PROPOSAL, Part, Work};
use super::ledger::Ledger;
use crate::Size;
use crate::format::Id;
use crate::http::Refusal;
use crate::server::Service;

const LEADER: usize = 0;

/// What a server has of an attempt. All zeros if nothing.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Claim {
    id: Id,
    /// A hash of the name by which this server knows the client.
    client: Id,
    /// Of operations or rows.
    count: u64,
    /// 1 for operations, 2 for a load that adds, 3 for one that replaces.
    kind: u32,
    read_only: u32,
    since: u64,
}

/// What a server says of itself in every round.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Standing {
    pub capacity: u64,
    /// Whether its clients or its latest backup have changed.
    pub has_news: u64,
}

/// A request that all three have.
pub(super) struct Request {
    pub part: Part,
    /// Its id, bound to its client, so that nobody else can ask for its outcome.
    pub id: Id,
    /// At any of the three.
    pub read_only: bool,
    since: u64,
}

#[derive(Default)]
pub(super) struct Round {
    pub operations: Vec<Request>,
    pub load: Option<Request>,
    pub standings: Vec<Standing>,
}

impl Round {
    /// All three have the same ledger, and so refuse the same requests.
    pub fn refuse_too_old(&mut self, ledger: &Ledger) {
        let is_too_old =
            |request: &mut Request| ledger.may_have_forgotten(&request.id, request.since);
        let load = self.load.take_if(is_too_old);
        for request in self.operations.extract_if(.., is_too_old).chain(load) {
            request.part.answer(Err(Refusal::too_old()));
        }
    }
}

/// The most operations in a batch.
pub(super) fn batch_limit(size: Size) -> usize {
    4 * size.max_operations()
}

fn hash(bytes: &[u8]) -> Id {
    veilram_crypto::checksum(bytes).as_chunks().0[0]
}

fn claim(part: &Part, size: Size) -> Claim {
    let (count, kind) = match part.work {
        Work::Operations(ref words) => ((words.len() / size.shape().stride()) as u64, 1),
        Work::Load { rows, replaces, .. } => (rows, 2 + u32::from(replaces)),
    };
    let client = hash(part.holder.name.as_bytes());
    let read_only = part.holder.read_only.into();
    Claim { id: part.id, client, count, kind, read_only, since: part.since }
}

/// The first server waits for a request no longer than `patience`.
pub(super) fn agree(
    net: &mut Channels,
    service: &Service,
    size: Size,
    standing: Standing,
    patience: Duration,
) -> Result<Round> {
    // The first element only keeps the message from being empty.
    let mut proposal = vec![Id::default()];
    if net.me() == LEADER {
        proposal.extend(service.inbox.propose(patience));
        net.others().for_each(|peer| net.send(peer, &proposal));
    } else {
        proposal.resize(1 + MAX_PROPOSAL, Id::default());
        let count = net.receive_at_most(LEADER, &mut proposal)?;
        proposal.truncate(count);
    }
    let (attempts, mut parts) = (&proposal[1..], service.inbox.take(&proposal[1..]));
    for part in &mut parts {
        if let Some(revoked) = part.take_if(|part| !service.gate.still_admits(&part.holder)) {
            revoked.answer(Err(Refusal::no_token()));
        }
    }
    let claims =
        parts.iter().map(|part| part.as_ref().map_or(Claim::zeroed(), |part| claim(part, size)));
    let mut message = bytemuck::cast::<_, [u64; 2]>(standing).to_vec();
    message.extend(claims.flat_map(bytemuck::cast::<_, [u64; 7]>));
    let all = net.gather(&message)?;
    net.flush()?;

    let standings = all.iter().map(|theirs| bytemuck::cast([theirs[0], theirs[1]])).collect();
    let (mut round, mut room) = (Round { standings, ..Round::default() }, batch_limit(size) as u64);
    for (at, (&attempt, part)) in attempts.iter().zip(parts).enumerate() {
        let Some(part) = part else { continue };
        let claims =
            [0, 1, 2].map(|server| bytemuck::cast_slice::<_, Claim>(&all[server][2..])[at]);
        let [first, ..] = claims;
        if claims.iter().any(|claim| claim.kind == 0) {
            service.inbox.postpone(attempt, part);
        } else if claims
            .iter()
            .any(|claim| (claim.id, claim.count, claim.kind) != (first.id, first.count, first.kind))
        {
            let message = "the three parts differ in their id, length or kind";
            part.answer(Err(Refusal::malformed(message)));
        } else {
            let read_only = claims.iter().any(|claim| claim.read_only != 0);
            let bound = [first.id, claims[0].client, claims[1].client, claims[2].client];
            let since = claims.iter().fold(u64::MAX, |least, claim| least.min(claim.since));
            let request = Request { part, id: hash(bound.as_flattened()), read_only, since };
            match first.kind {
                1 if first.count <= room => {
                    room -= first.count;
                    round.operations.push(request);
                }
                2.. if round.load.is_none() => round.load = Some(request),
                _ => service.inbox.put_back(attempt, request.part),
            }
        }
    }
    Ok(round)
}
