//! What the callers of one instance want in the log, until it is known to be there.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use super::entry::Kind;
use super::state::LogState;
use crate::format::{Notice, encode};
use crate::record::{BlockKey, Record};

/// Results beyond this size wait for the next append.
const APPEND_BYTES: usize = 16 << 20;

/// Pairs a caller with the answer that it waits for.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Ticket(u64);

pub(crate) enum Request {
    /// Registers the first `at_least` of the keys, and as many more as the tick has room for.
    Queries {
        keys: Vec<BlockKey>,
        at_least: u64,
    },
    Notice(Notice),
}

/// The results of a batch. Later batches of this instance build on them before they are in the log.
pub(crate) struct ReadyResult {
    pub bytes: Arc<Vec<u8>>,
    /// Where each key's record lies in `bytes`.
    pub records: HashMap<BlockKey, Range<usize>>,
    pub live_blocks: u64,
    /// The batch is another instance's, which may yet post first. So nothing builds on this result.
    pub is_taken_over: bool,
    /// No caller waits for this result, and it may wait for other entries until then.
    pub lingers_until: Option<Instant>,
}

/// An entry on its way to the log.
pub(crate) struct Outgoing {
    pub kind: Kind,
    pub payload: Arc<Vec<u8>>,
    /// A skip has no ticket, since no caller waits for it.
    pub ticket: Option<Ticket>,
}

#[derive(Default)]
pub(crate) struct Outbox {
    last_ticket: Ticket,
    requests: VecDeque<(Ticket, Request)>,
    /// These belong to the log's oldest pending batches, in the same order.
    results: VecDeque<(Ticket, ReadyResult)>,
    discards: u64,
}

impl Outbox {
    fn new_ticket(&mut self) -> Ticket {
        self.last_ticket.0 += 1;
        self.last_ticket
    }

    pub fn add_request(&mut self, request: Request) -> Ticket {
        let ticket = self.new_ticket();
        self.requests.push_back((ticket, request));
        ticket
    }

    pub fn add_result(&mut self, result: ReadyResult) -> Ticket {
        let ticket = self.new_ticket();
        self.results.push_back((ticket, result));
        ticket
    }

    pub fn request_count(&self) -> usize {
        self.requests.len()
    }

    pub fn result_count(&self) -> usize {
        self.results.len()
    }

    /// Whether the next batch may be worked out on top of the results here.
    pub fn can_be_built_on(&self) -> bool {
        self.results.back().is_none_or(|(_, result)| !result.is_taken_over)
    }

    pub fn has_only_lingering_results(&self) -> bool {
        self.results.iter().all(|(_, result)| result.lingers_until.is_some())
    }

    /// When the oldest lingering result has to go to the log.
    pub fn lingering_until(&self) -> Option<Instant> {
        self.results.iter().find_map(|(_, result)| result.lingers_until)
    }

    /// The newest record of a key among the results.
    pub fn record(&self, key: BlockKey) -> Option<Record<'_>> {
        let mut newest_first = self.results.iter().rev();
        newest_first
            .find_map(|(_, result)| Record::parse(&result.bytes[result.records.get(&key)?.clone()]))
    }

    /// The count of live blocks after the last result, if there is one.
    pub fn live_blocks(&self) -> Option<u64> {
        self.results.back().map(|(_, result)| result.live_blocks)
    }

    /// How often results were discarded. A result that was being worked out meanwhile is void too.
    pub fn discards(&self) -> u64 {
        self.discards
    }

    /// Drops all results, and returns their tickets.
    pub fn discard_results(&mut self) -> Vec<Ticket> {
        self.discards += u64::from(!self.results.is_empty());
        self.results.drain(..).map(|(ticket, _)| ticket).collect()
    }

    /// Drops the request or the result that has reached the log.
    pub fn remove(&mut self, ticket: Ticket) {
        let result = self.results.pop_front_if(|(first, _)| *first == ticket);
        let request = self.requests.pop_front_if(|(first, _)| *first == ticket);
        assert!(result.is_some() || request.is_some(), "entries reach the log in their order");
    }

    /// Returns all the entries that could follow the log's present end. The results come first.
    pub fn outgoing(&self, log: &LogState, with_requests: bool) -> Vec<Outgoing> {
        let mut entries = Vec::new();
        let mut size = 0;
        for (ticket, result) in &self.results {
            size += result.bytes.len();
            if size > APPEND_BYTES && !entries.is_empty() {
                break;
            }
            let kind = Kind::Result { live_blocks: result.live_blocks };
            entries.push(Outgoing { kind, payload: result.bytes.clone(), ticket: Some(*ticket) });
        }
        if with_requests {
            self.add_requests(log, &mut entries);
        }
        entries
    }

    /// Numbers the requests, as far as the current tick has room for them.
    fn add_requests(&self, log: &LogState, entries: &mut Vec<Outgoing>) {
        let mut next = log.position().next_query;
        let end = log.tick_end();
        for (ticket, request) in &self.requests {
            let (kind, payload, ticket) = match request {
                _ if next == end => break,
                Request::Notice(notice) => {
                    (Kind::Notice { at: next }, encode(notice), Some(*ticket))
                }
                // An atomic update cannot span two ticks, so the rest of this one goes unused.
                Request::Queries { at_least, .. } if next + *at_least > end => {
                    let at = std::mem::replace(&mut next, end);
                    (Kind::Notice { at }, encode(&Notice::Skip), None)
                }
                Request::Queries { keys, .. } => {
                    let first = next;
                    let keys = &keys[..keys.len().min((end - next) as usize)];
                    next += keys.len() as u64;
                    let payload = keys.iter().flat_map(|key| key.to_le_bytes()).collect();
                    (Kind::Registration { first }, payload, Some(*ticket))
                }
            };
            entries.push(Outgoing { kind, payload: Arc::new(payload), ticket });
        }
    }
}
