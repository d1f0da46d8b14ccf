//! What the callers of one instance want in the log, until it is known to be there.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal::Sealed;
use super::probe::Query;
use super::state::State;
use crate::log::{Kind, Notice};
use crate::manifest::encode;
use crate::record::{BlockKey, Record};

/// Results beyond this wait for the next append.
const OFFER_BYTES: usize = 16 << 20;
/// On a link that is quicker than this, waiting for company costs more than it saves.
const SLOW_LINK: Duration = Duration::from_millis(8);

/// Pairs a caller with its answer.
pub(super) type Ticket = u64;

pub(super) enum Request {
    /// Registers the first `at_least` of the keys, and as many more as the tick has room for.
    Queries {
        keys: Vec<BlockKey>,
        at_least: u64,
    },
    Notice(Notice),
}

/// The results of a batch. Later batches of this instance build on them before they are in the log.
pub(super) struct Posted {
    pub ticket: Ticket,
    pub results: Arc<Vec<u8>>,
    /// Where each key's record lies.
    pub records: HashMap<BlockKey, std::ops::Range<usize>>,
    pub live_blocks: u64,
    /// The batch is another's, who may yet post first. So nothing builds on this.
    pub is_adopted: bool,
}

pub(super) enum Answer {
    Registered(Query),
    Logged,
    /// Another instance finished the batch first, or one that it built on.
    Overtaken,
}

/// An entry on its way to the log.
pub(super) struct Offered {
    pub kind: Kind,
    pub payload: Arc<Vec<u8>>,
    /// `None` for a skip, which nobody waits for.
    pub ticket: Option<Ticket>,
}

#[derive(Default)]
pub(super) struct Outbox {
    last_ticket: Ticket,
    pub requests: VecDeque<(Ticket, Request)>,
    /// For the oldest pending batches, in their order.
    pub posted: VecDeque<Posted>,
    pub answers: HashMap<Ticket, Answer>,
    /// How often posted results were thrown away.
    pub voids: u64,

    pub is_exchanging: bool,
    pub undecided: Option<Sealed>,
    /// The number of the last exchange that began, of the last that reached the log's end, and of
    /// the first that would do for those who wait for news.
    pub begun: u64,
    pub caught_up: u64,
    pub news_wanted: u64,
    /// Appends that were refused with no entry to show for it.
    pub fruitless: u32,
    /// The quickest append so far.
    pub round_trip: Option<Duration>,
    /// The threads that are making an access, now and when the last append ended.
    pub callers: usize,
    pub last_callers: usize,
    pub gathering_since: Option<Instant>,
}

impl Outbox {
    pub fn ticket(&mut self) -> Ticket {
        self.last_ticket += 1;
        self.last_ticket
    }

    pub fn posted(&self, key: BlockKey) -> Option<Record<'_>> {
        let mut newest_first = self.posted.iter().rev();
        newest_first
            .find_map(|posted| Record::parse(&posted.results[posted.records.get(&key)?.clone()]))
    }

    pub fn has_adopted(&self) -> bool {
        self.posted.back().is_some_and(|posted| posted.is_adopted)
    }

    /// Until when to wait for the other callers. One that just misses an append loses a whole
    /// round trip.
    pub fn gather_until(&mut self) -> Option<Instant> {
        let is_everyone = self.requests.len() + self.posted.len() >= self.last_callers;
        let trip = self.round_trip.filter(|&trip| trip > SLOW_LINK && !is_everyone)?;
        let end = *self.gathering_since.get_or_insert_with(Instant::now) + trip / 16;
        (Instant::now() < end).then_some(end)
    }
}

impl State {
    /// All that could follow the log's present end.
    pub fn offer(&self) -> Vec<Offered> {
        let (mut offer, mut size) = (Vec::new(), 0);
        for posted in &self.outbox.posted {
            size += posted.results.len();
            if size > OFFER_BYTES && !offer.is_empty() {
                break;
            }
            let kind = Kind::Result { live_blocks: posted.live_blocks };
            offer.push(Offered {
                kind,
                payload: posted.results.clone(),
                ticket: Some(posted.ticket),
            });
        }
        if self.is_held() || !self.is_ready_for(self.timeline.clock) {
            return offer;
        }
        let (mut next, end) = (self.next_query, self.timeline.tick_end());
        for (ticket, request) in &self.outbox.requests {
            let (kind, payload, ticket) = match request {
                _ if next == end => break,
                Request::Notice(notice) => {
                    (Kind::Notice { at: next }, encode(notice), Some(*ticket))
                }
                Request::Queries { at_least, .. } if next + at_least > end => {
                    let at = std::mem::replace(&mut next, end);
                    (Kind::Notice { at }, encode(&Notice::Skip), None)
                }
                Request::Queries { keys, .. } => {
                    let (first, keys) = (next, &keys[..keys.len().min((end - next) as usize)]);
                    next += keys.len() as u64;
                    let payload = keys.iter().flat_map(|key| key.to_le_bytes()).collect();
                    (Kind::Registration { first }, payload, Some(*ticket))
                }
            };
            offer.push(Offered { kind, payload: Arc::new(payload), ticket });
        }
        offer
    }
}
