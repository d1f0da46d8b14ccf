//! The latest requests and their secret outcomes, so that a retry takes effect once and is told
//! what the first attempt did.

use std::collections::{HashMap, VecDeque};

use veilram_rep3::Replicated;

use crate::format::{OutcomesEntry, Position, Record, RecordKind, ScopedRequestId};

/// A request is kept until this many operations have followed it.
const WINDOW: usize = 1 << 20;
/// One record holds at most this many requests.
const CHUNK: usize = 1 << 14;

/// This server's two shares of an operation's flags.
pub(super) type Outcome = [u8; 2];

#[derive(Default)]
pub(crate) struct RecentRequests {
    order: VecDeque<ScopedRequestId>,
    spans: HashMap<ScopedRequestId, Span>,
    /// The outcomes of the requests in `order`, one after another.
    outcomes: VecDeque<Outcome>,
    /// How many operations came before the first in `outcomes`.
    forgotten: usize,
}

/// The operations of one request.
struct Span {
    /// How many operations the table had made before them.
    first: usize,
    count: usize,
}

impl RecentRequests {
    pub fn requests(&self) -> usize {
        self.order.len()
    }

    pub fn position(&self) -> Position {
        Position((self.forgotten + self.outcomes.len()) as u64)
    }

    /// Whether an earlier attempt may have been made and forgotten. `since` is a position from
    /// before the request's first attempt.
    pub fn may_have_forgotten(&self, id: &ScopedRequestId, since: Position) -> bool {
        since < Position(self.forgotten as u64) && !self.knows(id)
    }

    /// Returns the record that a snapshot has before [`Self::records`], which keeps the position
    /// across restarts.
    pub fn origin(&self) -> Record {
        Record::public(RecordKind::Outcomes, OutcomesEntry::origin(self.forgotten as u64))
    }

    pub fn knows(&self, id: &ScopedRequestId) -> bool {
        self.spans.contains_key(id)
    }

    /// Returns the outcomes of a request's operations, or none if the request is unknown.
    pub fn outcomes(&self, id: &ScopedRequestId) -> impl Iterator<Item = Outcome> {
        let range = self.spans.get(id).map_or(0..0, |span| {
            let first = span.first - self.forgotten;
            first..first + span.count
        });
        self.outcomes.range(range).copied()
    }

    /// Notes a request's outcomes, unless those of an earlier attempt are known.
    pub fn note(&mut self, id: ScopedRequestId, outcomes: impl ExactSizeIterator<Item = Outcome>) {
        if !self.knows(&id) {
            let first = self.forgotten + self.outcomes.len();
            self.spans.insert(id, Span { first, count: outcomes.len() });
            self.order.push_back(id);
            self.outcomes.extend(outcomes);
        }
    }

    /// Forgets the requests that have left the window. What remains depends only on the requests,
    /// and not on when this was called, so a server that has restarted agrees with the others.
    pub fn trim(&mut self) {
        while let Some(id) = self.order.front().copied() {
            let count = self.spans[&id].count;
            if self.outcomes.len() - count < WINDOW {
                break;
            }
            self.order.pop_front();
            self.spans.remove(&id);
            self.outcomes.drain(..count);
            self.forgotten += count;
        }
    }

    /// Encodes the requests from number `first` on, counted from the oldest that is kept.
    pub fn records(&self, first: usize) -> impl Iterator<Item = Record> {
        (first..self.order.len()).step_by(CHUNK).map(|first| {
            let mut public = Vec::new();
            let mut shares = [Vec::new(), Vec::new()];
            for id in self.order.range(first..).take(CHUNK) {
                let entry = OutcomesEntry { request: *id, operations: self.spans[id].count as u64 };
                public.extend(bytemuck::cast::<_, [u64; 3]>(entry));
                for outcome in self.outcomes(id) {
                    shares.iter_mut().zip(outcome).for_each(|(share, byte)| share.push(byte));
                }
            }
            let [own, next] = shares.map(|bytes| bytemuck::pod_collect_to_vec(&bytes));
            Record { kind: RecordKind::Outcomes, public, shares: Replicated { own, next } }
        })
    }

    /// Takes in a record from [`Self::origin`] or [`Self::records`]. Returns `None` if it is
    /// malformed.
    pub fn absorb(&mut self, record: &Record) -> Option<()> {
        let [mut own, mut next]: [&[u8]; 2] =
            [&record.shares.own, &record.shares.next].map(|words| bytemuck::cast_slice(words));
        for &words in record.public.as_chunks::<3>().0 {
            let entry: OutcomesEntry = bytemuck::cast(words);
            if let Some(forgotten) = entry.as_origin() {
                // An origin has to come first, and to leave room for counting on.
                if !self.order.is_empty() || forgotten >= 1 << 62 {
                    return None;
                }
                self.forgotten = forgotten as usize;
                continue;
            }
            let own = own.split_off(..entry.operations as usize)?;
            let next = next.split_off(..entry.operations as usize)?;
            self.note(entry.request, own.iter().zip(next).map(|(&own, &next)| [own, next]));
        }
        self.trim();
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_kept_for_exactly_the_window_and_through_its_records() {
        let id = |number: u128| ScopedRequestId(number.to_le_bytes());
        let mut recent = RecentRequests::default();
        recent.note(id(0), [[1, 2], [3, 4], [5, 6]].into_iter());
        recent.note(id(0), [[9, 9]].into_iter());
        (1..=20_000).for_each(|number| recent.note(id(number), [[7, 8]].into_iter()));
        recent.note(id(1 << 40), std::iter::repeat_n([0, 0], WINDOW - 20_001));

        let mut read = RecentRequests::default();
        recent.records(0).for_each(|record| read.absorb(&record).unwrap());
        assert_eq!(read.outcomes(&id(0)).collect::<Vec<_>>(), [[1, 2], [3, 4], [5, 6]]);
        read.note(id(1 << 41), [[0, 0]].into_iter());
        read.trim();
        assert!(!read.knows(&id(0)));
        assert_eq!(read.outcomes(&id(1)).collect::<Vec<_>>(), [[7, 8]]);

        let mut again = RecentRequests::default();
        [read.origin()].into_iter().chain(read.records(0)).for_each(|r| again.absorb(&r).unwrap());
        assert_eq!(again.position(), read.position());
        assert!(
            again.may_have_forgotten(&id(0), Position(0))
                && !again.may_have_forgotten(&id(1), Position(0))
        );
        assert!(!again.may_have_forgotten(&id(1 << 42), Position(3)));
    }
}
